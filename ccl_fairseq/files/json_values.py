"""Reading JSON from a user's file."""

import itertools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..errors import CCLError, quoted
from .lines import read_whole

_BETWEEN_VALUES = re.compile(r"[\s,\[\]\ufeff]*")


class _SpelledFloat(float):
    """A float that keeps its spelling, since 4.50 as an answer is not 4.5."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _dict_refusing_conflicting_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values = dict(pairs)
    for key, value in pairs if len(values) < len(pairs) else ():
        if value is not values[key] and value != values[key]:
            raise CCLError(f"it has the key {quoted(key)} twice, with different values")
    return values


# Not strict, so that a tab typed in a text stays a tab.
_DECODER = json.JSONDecoder(object_pairs_hook=_dict_refusing_conflicting_keys, parse_float=_SpelledFloat, strict=False)


def read_json_values(path: Path) -> Iterator[Any]:
    """Yield the items of a JSON array, or the values that follow each other in a file, as JSON lines do."""
    text, position = read_whole(path), 0
    for number in itertools.count(1):
        position = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            break
        try:
            value, position = _DECODER.raw_decode(text, position)
        except json.JSONDecodeError as error:
            fault = f"it is not JSON ({error.msg}: line {error.lineno}, column {error.colno})"
            raise CCLError(f"{path}, record {number}: {fault}.") from None
        except (ValueError, RecursionError) as error:  # also Python's own limits on digits and nesting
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
    """Return the JSON object that a line consists of, or None if the line is anything else."""
    try:
        value = _DECODER.decode(line.strip())
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def as_text(value: Any) -> str | None:
    """Return a JSON string, or a JSON number as it was typed. Return None for any other value."""
    if isinstance(value, _SpelledFloat):
        return value.spelling
    return str(value) if type(value) in (str, int) else None


def is_number(value: Any) -> bool:
    """Return whether a JSON value is a finite number that a float can hold."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e300
