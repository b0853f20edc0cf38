"""JSON from a user's file, within the limits."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import CCLError, quoted
from ..limits import MAX_JSON_BYTES, MAX_NESTING
from .lines import read_whole

_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")
_TOO_DEEP = f"it is nested over {MAX_NESTING} deep, the limit"


class _Decimal(float):
    """Keeps its spelling, since 4.50 as an answer is not 4.5."""

    spelling: str


def _decimal(spelling: str) -> _Decimal:
    number = _Decimal(spelling)
    number.spelling = spelling
    return number


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs if len(values) < len(pairs) else ():
        if value is not values[key] and value != values[key]:
            raise CCLError(f"it has the key {quoted(key)} twice, with different values")
    return values


_DECODER = json.JSONDecoder(object_pairs_hook=_object, parse_float=_decimal, strict=False)  # a typed tab stays a tab


def read_json_values(path: Path) -> Iterator[Any]:
    """The items of an array, or values that follow each other. One at a time, so that a fault has a number."""
    text, position = read_whole(path, MAX_JSON_BYTES), 0
    for number in itertools.count(1):
        position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            break
        try:
            value, position = _decode(text, position)
        except json.JSONDecodeError as error:
            fault = f"it is not JSON ({error.msg}: line {error.lineno}, column {error.colno})"
            raise CCLError(f"{path}, record {number}: {fault}.") from None
        except CCLError as error:
            line = text.count("\n", 0, position) + 1
            raise CCLError(f"{path}, record {number}: {error} (line {line}).") from None
        yield value
    if re.match(r"\s*\[", text) and not text.rstrip().endswith("]"):
        raise CCLError(f"{path} ends before its array does, so records may be missing; give the whole file.")


def read_json_object(path: Path) -> dict[str, Any]:
    values = list(itertools.islice(read_json_values(path), 2))
    if len(values) != 1 or not isinstance(values[0], dict):
        raise CCLError(f"{path} should hold one JSON object.")
    return values[0]


def object_in_line(line: str) -> dict[str, Any] | None:
    """None if the line is anything but one JSON object within the limits."""
    try:
        value, end = _decode(line.strip(), 0)
    except ValueError:
        return None
    return value if isinstance(value, dict) and end == len(line.strip()) else None


def as_text(value: Any) -> str | None:
    """A text, or a number as it was typed. None for any other value."""
    if isinstance(value, _Decimal):
        return value.spelling
    return str(value) if type(value) in (str, int) else None


def is_number(value: Any) -> bool:
    """A finite one that a float can hold."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300


def _decode(text: str, start: int) -> tuple[Any, int]:
    try:
        value, end = _DECODER.raw_decode(text, start)
    except RecursionError:
        raise CCLError(_TOO_DEEP) from None
    except (json.JSONDecodeError, CCLError):
        raise
    except ValueError:  # Python's own limit
        raise CCLError("it holds a number of thousands of digits") from None
    if text.count("[", start, end) + text.count("{", start, end) > MAX_NESTING and _is_too_deep(value):
        raise CCLError(_TOO_DEEP)
    return value, end


def _is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(MAX_NESTING):
        inside = (each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list))
        level = list(itertools.chain.from_iterable(inside))
    return any(isinstance(each, dict | list) for each in level)
