"""Numbers as people and spreadsheets write them: 1.5, 1,5, 1,234.5 and 1.234,5."""

import re
from collections.abc import Iterable

from ..errors import CCLError

_OTHER_MARK = {".": ",", ",": "."}
# A mark before exactly three digits is a decimal mark in one country, and groups thousands in another.
_TWO_READINGS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}([.,'\u2019\s])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


def as_number(text: str | None) -> float | None:
    """Return the text as a float, or None if it is absent or `float` cannot read it."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return None


class Numerals:
    """A parser for the numbers of one file. Those that have one reading settle those that have two, such as 1,234."""

    def __init__(self, texts: Iterable[str]) -> None:
        parsed = (_parse_unambiguous(text) for text in map(_normalise_sign, texts) if not _TWO_READINGS.fullmatch(text))
        marks = {(decimal, grouping) for number, decimal, grouping in parsed if number is not None}
        self._decimal_marks, self._grouping_marks = ({each[side] for each in marks} - {""} for side in (0, 1))

    def read(self, text: str, place: str, *, is_count: bool = False) -> float | None:
        """Return the text's number, or None if it is none. Raise CCLError, naming `place`, if it is ambiguous."""
        text = _normalise_sign(text)
        if not (found := _TWO_READINGS.fullmatch(text)):
            return _parse_unambiguous(text)[0]
        mark = found[1]
        as_decimal, as_thousands = float(text.replace(",", ".")), float(text.replace(mark, ""))
        # A point is a decimal point unless the file shows otherwise. A comma has to be shown to be one.
        is_decimal = mark in self._decimal_marks or (mark == "." and not self._decimal_marks)
        groups = mark in self._grouping_marks
        if is_decimal and not (groups or is_count) and (mark == "." or "." not in self._decimal_marks):
            return as_decimal
        if is_count or (groups and not is_decimal):
            return as_thousands
        raise CCLError(
            f"{place} has {text}, which may be {as_decimal:g} or {as_thousands:.0f}; "
            "write the file's numbers with a decimal point, and with no mark between thousands."
        )


def _normalise_sign(text: str) -> str:
    return text.strip().replace("\u2212", "-")


def _parse_unambiguous(text: str) -> tuple[float | None, str, str]:
    """Return an unambiguous number with its decimal mark and grouping mark, each empty if it shows none."""
    if (number := as_number(text)) is not None:
        return number, "." * ("." in text), ""
    if found := _GROUPED.fullmatch(text):
        grouping, decimal = found[1], found[2] or _OTHER_MARK.get(found[1], "")
        return float(text.replace(grouping, "").replace(",", ".")), decimal, grouping
    return as_number(text.replace(",", ".")), ",", ""
