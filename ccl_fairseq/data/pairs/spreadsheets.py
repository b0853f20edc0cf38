"""Reading pairs from a TSV, CSV or xlsx file, with a header or without."""

import datetime
import io
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import CCLError, note, note_unused, quoted
from ...files.lines import open_bytes
from ...files.tables import Row, TableFile, TopRows, blank_error_values, find_header, read_rows, top_rows, trimmed
from ...limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_WHOLE_FILE_BYTES
from ..options import Layout
from .sides import Sides, Unit, language_named, may_be_header

_COLUMNS_ADVICE = "name the source's and the target's with --columns, as in --columns 1,2"

_Languages = dict[int, str]  # of the columns to read, by index


def table_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each row of a TSV or CSV file."""
    tops, columns = top_rows(path), None
    if not any(tops["\t"]):
        raise CCLError(f"{path} holds no text.")
    if (table := _find_header(path, tops, sides)) is None:
        table, columns = _guess_table(path, tops, *_guess_delimiter(path, tops), sides)
    first_line = table.header_line + (not any(table.header))  # a header is read too, since it may have several lines
    width, quotes = len(table.header), sides.layout.literal_quotes
    rows = read_rows(path, table.delimiter, first_line, width=width, compose=False, literal_quotes=quotes)
    return _texts_by_row(table, rows, columns, sides)


def workbook_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each row of every visible xlsx sheet with a fitting header, or else of the first sheet."""
    sheets, columns = _read_sheets(path), None
    tops = {title: {"\t": rows[: MAX_LINES_ABOVE_HEADER + 1]} for title, rows in sheets.items() if any(rows)}
    tables = {title: table for title, top in tops.items() if (table := _find_header(path, top, sides))}
    if tops and not tables:
        title, top = next(iter(tops.items()))
        tables[title], columns = _guess_table(path, top, "\t", max(map(len, top["\t"])), sides)
    note_unused(path, "sheet", (title for title in tops if title not in tables))
    for title, table in tables.items():
        if any(len(cells) > len(table.header) for cells in sheets[title][table.header_line :]):
            note(f"{path}: the cells to the right of column {len(table.header)} are not used.")
        rows = ((line, cells[: len(table.header)]) for line, cells in enumerate(sheets[title], 1) if cells)
        yield from _texts_by_row(table, rows, columns, sides)


def _texts_by_row(table: TableFile, rows: Iterable[Row], columns: _Languages | None, sides: Sides) -> Iterator[Unit]:
    """Yield each row's texts by language. `columns` gives their languages, where the header does not."""
    names = tuple(table.header)
    if columns:
        note_unused(table.path, "column", (name for index, name in enumerate(names) if name and index not in columns))
        names, sides = tuple(columns.get(index, "") for index in range(len(names))), Sides(sides.directions, Layout())
    records = ((line, names, blank_error_values(cells)) for line, cells in table.fitted(rows))
    return sides.units(records, table.path, "column")


def _find_header(path: Path, tops: TopRows, sides: Sides) -> TableFile | None:
    """Return the table whose header names both sides. Refuse a header below pairs, as in a glossary of languages."""

    def is_header(cells: list[str], above: list[list[str]]) -> bool:
        try:  # in a table of tabs, a sentence may list "English, German, French"
            return len(cells) > 1 and "\t" not in "".join(cells) and sides.is_header(cells, path)
        except CCLError:
            if above:  # a glossary may have the row "German, Deutsch"
                return False
            raise

    if _indices_in_columns_flag(sides.layout) or not (table := find_header(path, tops, is_header)):
        return None
    above = [cells for cells in tops[table.delimiter][: table.header_line - 1] if cells]
    is_title = len(above) <= (table.delimiter != "\t")  # one line may well hold a comma
    if not is_title and all(len(cells) == len(table.header) and all(cells) for cells in above):
        raise CCLError(
            f"{path}, line {table.header_line}, looks like a header, but has pairs above it; "
            f"move it to the top if it is one, or else {_COLUMNS_ADVICE}."
        )
    return table


def _guess_table(path: Path, tops: TopRows, delimiter: str, width: int, sides: Sides) -> tuple[TableFile, _Languages]:
    """Return a table whose header does not give both sides, and the language of each column to read.

    It has no header, or one that names only a side, or one that --columns overrides.
    """
    rows = {number: cells for number, cells in enumerate(tops[delimiter], 1) if len(cells) > 1}
    if not rows:
        raise CCLError(f"{path} has one column; give each row a source and a target.")
    number, first = next(iter(rows.items()))
    shown = f"{path} starts with {', '.join(map(quoted, first[:6]))}"
    numbered = _indices_in_columns_flag(sides.layout)
    if len(sides.directions) > 1:
        raise CCLError(f"{shown}; for several language pairs, give it a header that names {sides}.")
    if sides.layout.columns and not numbered:
        raise CCLError(f"{shown}, and has no columns called {' and '.join(sides.layout.columns)}; correct --columns.")
    filled = sorted({index for cells in rows.values() for index, cell in enumerate(cells[:width]) if cell})
    if numbered and max(numbered) >= width:
        raise CCLError(f"{path} has {width} columns, so --columns cannot name column {max(numbered) + 1}.")
    if not numbered and len(filled) != 2:
        raise CCLError(f"{shown}, and has {len(filled)} columns and no header that names {sides}; {_COLUMNS_ADVICE}.")

    (source, target), (left, right) = sides.directions[0], numbered or filled
    first, columns = (first + [""] * width)[:width], {left: source, right: target}
    named = Sides(sides.directions, Layout()).positions(first, path)
    are_languages = all(language_named(first[index], may_be_header(first)) for index in columns)
    if not numbered and (are_languages or any(columns.get(index) != lang for lang, index in named.items())):
        raise CCLError(f"{shown}, which is no header for {sides}; correct -s and -t, or {_COLUMNS_ADVICE}.")
    if any(tops[delimiter][: number - 1]):
        note(f"{path}: what is above line {number} has one column, so it is taken for a title and not used.")
    if named or are_languages:
        note(
            f"{path}: line {number} is taken for a header, so the column {quoted(first[left])} is read as {source}, "
            f"and {quoted(first[right])} as {target}."
        )
        return TableFile(path, delimiter, first, number), columns
    if not numbered:
        note(f"{path} has no header, so it is read as {source} and then {target}, from {quoted(first[left])} on.")
    return TableFile(path, delimiter, [""] * width, number - 1), columns


def _indices_in_columns_flag(layout: Layout) -> list[int]:
    given = layout.columns or ()
    return [int(name) - 1 for name in given] if all(re.fullmatch("[1-9][0-9]{0,3}", name) for name in given) else []


def _guess_delimiter(path: Path, tops: TopRows) -> tuple[str, int]:
    """Return the delimiter that gives most lines the same width, and that width. A tie goes to the rarer in prose."""
    delimiters = "\t|;," if ".csv" in path.name.lower() else "\t"
    shapes = Counter((each, len(cells)) for each in delimiters for cells in tops[each] if len(cells) > 1)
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
                    cells = (unescape(_cell_text(cell)).replace("\0", "") for cell in row[:MAX_COLUMNS])
                    sheets.setdefault(sheet.title, []).append(trimmed(cells))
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
