"""Pairs in a TSV or CSV file, with a header or without."""

import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

from ...errors import CCLError, note, note_unused, quoted
from ...files.tables import DELIMITERS, cells_in, first_lines, note_lines_above, read_rows, without_hint
from ..options import Layout
from .sides import Sides, Unit, language_named

_COLUMNS_ADVICE = "name the source's and the target's with --columns, as in --columns 1,2"
_QUOTES_ADVICE = "; if its quotation marks are part of the text, pass --literal-quotes"
_SPREADSHEETS_QUOTES = re.compile(r'"[^"]*(""[^"]*)+"')


class _Shape(NamedTuple):
    delimiter: str
    columns: dict[str, int]  # by language
    width: int
    header: list[str] | None = None
    header_line: int = 0


def table_units(path: Path, sides: Sides) -> Iterator[Unit]:
    top = without_hint(first_lines(path))
    if not "".join(top).strip():
        raise CCLError(f"{path} holds no text.")
    shape = _with_header(path, top, sides) or _without_header(path, top, sides)
    if shape.header:
        _check_no_pair_is_above(path, top, shape)
        note_lines_above(path, top, shape.header_line)
        used = shape.columns.values()
        note_unused(path, "column", (name for index, name in enumerate(shape.header) if name and index not in used))
    literal = sides.layout.literal_quotes or (shape.delimiter == "\t" and _has_literal_quotes(path, shape))
    start = shape.header_line + 1
    rows = read_rows(path, shape.delimiter, start, compose=False, literal_quotes=literal, advice=_QUOTES_ADVICE)
    for line, cells in rows:
        if _swallows_rows(cells, shape):
            raise CCLError(f"{path}, line {line}, has a quoted cell that runs on into the next row{_QUOTES_ADVICE}.")
        if "".join(cells[shape.width :]).strip():
            raise CCLError(
                f"{path}, line {line}, has {len(cells)} cells and the table has {shape.width} columns; "
                f"put a sentence that holds {shape.delimiter!r} in quotation marks."
            )
        cells += [""] * (shape.width - len(cells))  # editors trim the tab before an empty last cell
        if not shape.header or [normalize("NFC", cell.strip()) for cell in cells[: shape.width]] != shape.header:
            yield line, {lang: cells[index] for lang, index in shape.columns.items()}


def _check_no_pair_is_above(path: Path, top: list[str], shape: _Shape) -> None:
    """A glossary without a header may have the row "English, Deutsch". A title of one line may have a comma."""
    above = [cells_in(line, shape.delimiter) for line in top[: shape.header_line - 1] if line.strip()]
    pairs = [cells for cells in above if len(cells) == shape.width and all(cells)]
    if len(pairs) == len(above) > (shape.delimiter != "\t"):
        raise CCLError(
            f"{path}, line {shape.header_line}, looks like a header, but has pairs above it; "
            f"move it to the top if it is one, or else {_COLUMNS_ADVICE}."
        )


def _with_header(path: Path, top: list[str], sides: Sides) -> _Shape | None:
    if _numbered_columns(sides.layout):
        return None
    for number, line in enumerate(top, 1):
        for delimiter in filter(line.__contains__, DELIMITERS):
            header = cells_in(line, delimiter)
            try:
                columns = sides.among(header, path)
            except CCLError:
                if any(top[: number - 1]):  # a glossary may have the row "German, Deutsch"
                    continue
                raise
            # In a table of tabs, a sentence may list "English, German, French".
            if sides.suffice(columns) and (delimiter == "\t" or "\t" not in line.strip()):
                return _Shape(delimiter, columns, len(header), header, number)
    return None


def _without_header(path: Path, top: list[str], sides: Sides) -> _Shape:
    """Or with one that names only a side, or that --columns passes over."""
    delimiter, width = _delimiter(path, top)
    rows = {number: cells for number, line in enumerate(top, 1) if len(cells := _cells(line, delimiter)) > 1}
    number, first = next(iter(rows.items()))
    shown = f"{path} starts with {', '.join(map(quoted, first[:6]))}"
    numbered = _numbered_columns(sides.layout)
    if len(sides.directions) > 1:
        raise CCLError(f"{shown}; for several language pairs, give it a header that names {sides}.")
    if sides.layout.columns and not numbered:
        raise CCLError(f"{shown}, and has no columns called {' and '.join(sides.layout.columns)}; correct --columns.")
    filled = sorted({index for cells in rows.values() for index, cell in enumerate(cells[:width]) if cell})
    if numbered and max(numbered) >= width:
        raise CCLError(f"{path} has {width} columns, so --columns cannot name column {max(numbered) + 1}.")
    if not numbered and len(filled) != 2:
        raise CCLError(f"{shown}, and has {len(filled)} columns and no header that names {sides}; {_COLUMNS_ADVICE}.")
    columns = dict(zip(sides.directions[0], numbered or filled, strict=True))

    first += [""] * (width - len(first))
    named = Sides(sides.directions, Layout()).among(first, path)
    are_languages = all(language_named(first[index]) for index in columns.values())
    if not numbered and (are_languages or not named.items() <= columns.items()):
        raise CCLError(f"{shown}, which is no header for {sides}; correct -s and -t, or {_COLUMNS_ADVICE}.")
    (source, left), (target, right) = columns.items()
    if named or are_languages:
        note(
            f"{path}: line {number} is taken for a header, so the column {quoted(first[left])} is read as {source}, "
            f"and {quoted(first[right])} as {target}."
        )
        return _Shape(delimiter, columns, width, first, number)
    if not numbered:
        note(f"{path} has no header, so it is read as {source} and then {target}, from {quoted(first[left])} on.")
    return _Shape(delimiter, columns, width)


def _cells(line: str, delimiter: str) -> list[str]:
    """Between tabs, a sentence may open a quotation that it does not close."""
    cells = cells_in(line, delimiter)
    return line.rstrip().split("\t") if delimiter == "\t" and any("\t" in cell for cell in cells) else cells


def _numbered_columns(layout: Layout) -> list[int]:
    given = layout.columns or ()
    return [int(name) - 1 for name in given] if all(re.fullmatch("[1-9][0-9]{0,3}", name) for name in given) else []


def _delimiter(path: Path, top: list[str]) -> tuple[str, int]:
    """The one that gives most lines the same width, and that width. Of equals, the rarest in sentences."""
    best, most = None, 0
    for delimiter in "\t|;," if ".csv" in path.name.lower() else "\t":
        widths = Counter(width for line in top if (width := len(_cells(line, delimiter))) > 1)
        for width, count in widths.most_common(1):
            if count > most:
                best, most = (delimiter, width), count
    if best is None:
        raise CCLError(
            f"{path} has one column; give each line a source, a tab and a target, "
            "or call two parallel files PREFIX.SOURCE and PREFIX.TARGET and give the PREFIX."
        )
    return best


def _has_literal_quotes(path: Path, shape: _Shape) -> bool:
    """A spreadsheet wraps each cell that holds a quotation mark. A script that joins cells with tabs wraps none."""
    start = shape.header_line + 1
    has_marks = has_bare = has_doubled = False
    for _, cells in read_rows(path, "\t", start, literal_quotes=True):
        for cell in (cell.strip() for cell in cells if '"' in cell):
            has_marks = True
            has_bare |= '"' not in (cell[0], cell[-1]) or (cell[0] != '"' and cell.count('"') == 2)
            has_doubled |= bool(_SPREADSHEETS_QUOTES.fullmatch(cell))
    if not has_marks or (has_bare and not has_doubled):
        return True
    try:
        is_literal = any(_swallows_rows(cells, shape) for _, cells in read_rows(path, "\t", start))
    except CCLError:
        is_literal = True
    if is_literal and has_doubled:
        note(f"{path} is not quoted throughout as a spreadsheet would, so all its quotation marks are read as text.")
    return is_literal


def _swallows_rows(cells: list[str], shape: _Shape) -> bool:
    """A stray quotation mark makes one cell of everything up to the next one."""
    if shape.delimiter == "\t":
        return any("\t" in cell and "\n" in cell for cell in cells)
    # A sentence of two lines may well have commas in both, so that alone is no sign.
    for lines in (cell.split("\n") for cell in cells if "\n" in cell):
        if len(cells) < shape.width or (lines[2:] and all(shape.delimiter in line for line in lines[1:-1])):
            return True
    return False
