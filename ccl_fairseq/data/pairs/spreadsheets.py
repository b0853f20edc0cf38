"""Reading pairs from a TSV, CSV or xlsx file, with a header or without."""

import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from ...errors import CCLError, note, note_unused, quoted
from ...files.lines import open_bytes
from ...files.tables import DELIMITERS, QUOTES_ADVICE, Row, blank_error_value, cells_in, first_lines, read_rows
from ...limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_WHOLE_FILE_BYTES
from ..options import Layout
from .sides import Record, Sides, Unit, language_named, may_be_header

_COLUMNS_ADVICE = "name the source's and the target's with --columns, as in --columns 1,2"


class _Shape(NamedTuple):
    """Where a table's pairs are."""

    header_line: int  # 0 if there is no header
    header: list[str]  # a name for each column
    columns: dict[str, int] | None = None  # by language, where the header does not say


def table_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each row of a TSV or CSV file."""
    layout = sides.layout
    lines = first_lines(path, layout.encoding)
    if not "".join(lines).strip():
        raise CCLError(f"{path} holds no text.")
    headers = []
    for delimiter in DELIMITERS:
        # In a table of tabs, a sentence may list "English, German, French".
        top = [[line] if delimiter != "\t" and "\t" in line.strip() else _cells(line, delimiter) for line in lines]
        if found := _find_header(path, top, sides):
            headers.append((found, delimiter, top))
            if found.header_line == 1:
                break
    if headers:
        shape, delimiter, top = min(headers, key=lambda each: each[0].header_line)
        _check_above_header(path, top, shape, title_may_split=delimiter != "\t")
    else:
        delimiter, width = _guess_delimiter(path, lines)
        shape = _shape_without_header(path, [_cells(line, delimiter) for line in lines], width, sides)
    rows = read_rows(
        path,
        delimiter,
        shape.header_line + 1,
        width=len(shape.header),
        compose=False,
        literal_quotes=layout.literal_quotes,
        advice=QUOTES_ADVICE,
        encoding=layout.encoding,
    )
    return _units(rows, shape, path, sides)


def workbook_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each row of every visible xlsx sheet with a fitting header, or else of the first sheet."""
    sheets = _read_sheets(path)
    tops = {title: rows[: MAX_LINES_ABOVE_HEADER + 1] for title, rows in sheets.items() if any(rows)}
    shapes = {title: shape for title, top in tops.items() if (shape := _find_header(path, top, sides))}
    for title, shape in shapes.items():
        _check_above_header(path, tops[title], shape, title_may_split=False)
    if tops and not shapes:
        title, top = next(iter(tops.items()))
        shapes[title] = _shape_without_header(path, top, max(map(len, top)), sides)
    note_unused(path, "sheet", (title for title in tops if title not in shapes))
    for title, shape in shapes.items():
        rows = [(line, cells) for line, cells in enumerate(sheets[title], 1) if cells and line > shape.header_line]
        if any(len(cells) > len(shape.header) for _, cells in rows):
            note(f"{path}: the cells to the right of column {len(shape.header)} are not used.")
        yield from _units(((line, cells[: len(shape.header)]) for line, cells in rows), shape, path, sides)


def _units(rows: Iterable[Row], shape: _Shape, path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield each row's texts by language, without repeated headers, and with error values as empty cells."""
    header, names, width = shape.header, tuple(shape.header), len(shape.header)
    if shape.columns:
        chosen = {index: lang for lang, index in shape.columns.items()}
        note_unused(path, "column", (name for index, name in enumerate(header) if name and index not in chosen))
        names, sides = tuple(chosen.get(index, "") for index in range(width)), Sides(sides.directions, Layout())

    def records() -> Iterator[Record]:
        for line, cells in rows:
            if len(cells) != width:
                if "".join(cells[width:]).strip():
                    raise CCLError(
                        f"{path}, line {line}, has {len(cells)} cells and the table has {width} columns; "
                        "put a sentence that holds the separator in quotation marks."
                    )
                cells = (cells + [""] * width)[:width]  # editors trim the tab before an empty last cell
            if "#" in (text := "".join(cells)) or "Err:" in text:
                cells = [blank_error_value(cell) for cell in cells]
            if (
                not shape.header_line
                or normalize("NFC", cells[0].strip()) != header[0]
                or [normalize("NFC", cell.strip()) for cell in cells] != header
            ):
                yield line, names, cells

    return sides.units(records(), path, "column")


def _find_header(path: Path, top: list[list[str]], sides: Sides) -> _Shape | None:
    """Return the first of the top rows that names both sides, or None."""
    for number, cells in enumerate([] if _numbered_columns(sides.layout) else top, 1):
        try:
            if len(cells) > 1 and sides.is_header(cells, path):
                return _Shape(number, cells)
        except CCLError:
            if not any(top[: number - 1]):  # further down, a glossary may have the row "German, Deutsch"
                raise
    return None


def _check_above_header(path: Path, top: list[list[str]], shape: _Shape, title_may_split: bool) -> None:
    """Refuse a header that has pairs above it, as a glossary's row "English, Deutsch" has, and note any other lines."""
    above = [cells for cells in top[: shape.header_line - 1] if cells]
    if len(above) > title_may_split and all(len(cells) == len(shape.header) and all(cells) for cells in above):
        raise CCLError(
            f"{path}, line {shape.header_line}, looks like a header, but has pairs above it; "
            f"move it to the top if it is one, or else {_COLUMNS_ADVICE}."
        )
    if above:
        note(f"{path}: the header is line {shape.header_line}, and what is above it is not used.")


def _shape_without_header(path: Path, top: list[list[str]], width: int, sides: Sides) -> _Shape:
    """Return the shape of a table that has no header, or one that names only a side, or that --columns overrides."""
    rows = {number: cells for number, cells in enumerate(top, 1) if len(cells) > 1}
    if not rows:
        raise CCLError(f"{path} has one column; give each row a source and a target.")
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

    first = (first + [""] * width)[:width]
    named = Sides(sides.directions, Layout()).positions(first, path)
    are_languages = all(language_named(first[index], may_be_header(first)) for index in columns.values())
    if not numbered and (are_languages or not named.items() <= columns.items()):
        raise CCLError(f"{shown}, which is no header for {sides}; correct -s and -t, or {_COLUMNS_ADVICE}.")
    (source, left), (target, right) = columns.items()
    if named or are_languages:
        note(
            f"{path}: line {number} is taken for a header, so the column {quoted(first[left])} is read as {source}, "
            f"and {quoted(first[right])} as {target}."
        )
        return _Shape(number, first, columns)
    if not numbered:
        note(f"{path} has no header, so it is read as {source} and then {target}, from {quoted(first[left])} on.")
    return _Shape(0, [""] * width, columns)


def _numbered_columns(layout: Layout) -> list[int]:
    """Return the indices that --columns gives, or none if it gives names."""
    given = layout.columns or ()
    return [int(name) - 1 for name in given] if all(re.fullmatch("[1-9][0-9]{0,3}", name) for name in given) else []


def _cells(line: str, delimiter: str) -> list[str]:
    """Return one line's cells. Between tabs, a sentence may open a quotation that it does not close."""
    cells = cells_in(line, delimiter)
    return line.rstrip().split("\t") if delimiter == "\t" and any("\t" in cell for cell in cells) else cells


def _guess_delimiter(path: Path, lines: list[str]) -> tuple[str, int]:
    """Return the delimiter that gives most lines the same width, and that width. A tie goes to the rarer in prose."""
    delimiters = "\t|;," if ".csv" in path.name.lower() else "\t"
    shapes = Counter((each, width) for each in delimiters for line in lines if (width := len(_cells(line, each))) > 1)
    if not shapes:
        raise CCLError(
            f"{path} has one column; give each line a source, a tab and a target, "
            "or call two parallel files PREFIX.SOURCE and PREFIX.TARGET and give the PREFIX."
        )
    return shapes.most_common(1)[0][0]


def _read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """Return each visible sheet's rows as text, without the empty cells at their ends."""
    import openpyxl
    from openpyxl.utils.escape import unescape

    with open_bytes(path) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of styles and extensions
        contents, sheets = io.BytesIO(file.read()), dict[str, list[list[str]]]()
        try:
            if sum(member.file_size for member in zipfile.ZipFile(contents).infolist()) > MAX_WHOLE_FILE_BYTES:
                raise ValueError(f"it unpacks to over {MAX_WHOLE_FILE_BYTES:,} bytes, the limit")
            for sheet in openpyxl.load_workbook(contents, read_only=True, data_only=True).worksheets:
                sheet.reset_dimensions()  # some programs write wrong ones
                for row in sheet.rows if sheet.sheet_state == "visible" else ():
                    cells = [unescape(_cell_text(cell)).replace("\0", "") for cell in row[:MAX_COLUMNS]]
                    filled = max((index for index, cell in enumerate(cells, 1) if cell.strip()), default=0)
                    sheets.setdefault(sheet.title, []).append([cell.strip() for cell in cells[:filled]])
        except Exception as error:  # openpyxl has no error type of its own for a damaged file
            raise CCLError(f"{path} cannot be read as a workbook ({error}); save it again, with no password.") from None
    return sheets


def _cell_text(cell: Any) -> str:
    """Return an xlsx cell as text: a number with its format's decimals and leading zeros, and a date as ISO 8601."""
    value = cell.value
    if value is None or cell.data_type == "e":
        return ""
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, int | float):
        if form := re.fullmatch(r"(#,##)?(0+)(\.0+)?(%?)", cell.number_format):
            comma, places = "," * bool(form[1]), len(form[3] or ".") - 1
            return f"{value * (100 if form[4] else 1):0{len(form[2] + (form[3] or ''))}{comma}.{places}f}{form[4]}"
        return f"{value:.15g}"
    return str(value).removesuffix(" 00:00:00") if isinstance(value, datetime.datetime) else str(value)
