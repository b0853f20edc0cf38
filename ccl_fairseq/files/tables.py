"""CSV and TSV files, as spreadsheets save them and as people type them."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CCLError, note
from ..limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_ROW_CHARACTERS, MAX_TEXT_CHARACTERS
from .lines import has_mac_line_ends, read_lines
from .names import bare

DELIMITERS = "\t,;|"
_DELIMITER_HINT = re.compile(r'"?sep=.?"?[\t,;| ]*', re.IGNORECASE)  # Excel's first line
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*\s*[=+\-@]")

Row = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class Table:
    path: Path
    delimiter: str
    header: list[str]  # as the user spelled it
    header_line: int

    @property
    def columns(self) -> list[str]:
        return [name.lower() for name in self.header]

    def position(self, name: str) -> int | None:
        """Of the column that is spelled so, or else of one that differs only in its case, spaces and punctuation."""
        if name.lower() in self.columns:
            return self.columns.index(name.lower())
        alike = [index for index, column in enumerate(self.header) if bare(name) and bare(column) == bare(name)]
        if len(alike) > 1:
            raise CCLError(f"{self.path} has two columns called {name}; rename one.")
        return alike[0] if alike else None

    def rows(self, *, literal_quotes: bool = False, quotes_advice: str = "") -> Iterator[Row]:
        """Each has a cell for each column. Blank rows are left out, and so is the header where it is repeated."""
        width, or_else = len(self.header), f"; {quotes_advice}" if quotes_advice else ""
        nameless = [index for index, name in enumerate(self.header) if not name]
        rows = read_rows(self.path, self.delimiter, self.header_line, literal_quotes=literal_quotes, advice=or_else)
        for line, cells in itertools.islice(rows, 1, None):
            # A stray quotation mark would make one cell of the rows up to the next one.
            if any(part.count(self.delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
                raise CCLError(
                    f"{self.path}, line {line}, has a quoted cell whose next line looks like a row; "
                    f"remove the line break{or_else}."
                )
            if len(cells) < width or "".join(cells[width:]).strip():
                raise CCLError(
                    f"{self.path}, line {line}, has {len(cells)} cells and the header has {width}; "
                    f"give each row every column, and quote a cell that holds {self.delimiter!r}."
                )
            for index in (index for index in nameless if cells[index].strip()):
                note(f"{self.path}: column {index + 1} has no name, and is not used.")
            if cells[0].strip() != self.header[0] or [cell.strip() for cell in cells[:width]] != self.header:
                yield line, cells[:width]


def find_table(path: Path, needed: Collection[str]) -> Table | None:
    """Its header is the first line that has the needed columns under some delimiter. None if none near the top has."""
    top = first_lines(path)
    for (number, line), delimiter in itertools.product(enumerate(top, 1), DELIMITERS):
        header = cells_in(line, delimiter)
        if not {*map(bare, needed)} <= {*map(bare, set(header))}:
            continue
        table = Table(path, delimiter, header, number)
        if len(header) > MAX_COLUMNS:
            raise CCLError(f"{path}, line {number}, has over {MAX_COLUMNS:,} columns, the limit; remove some.")
        if twice := [name for name, count in Counter(table.columns).items() if name and count > 1]:
            raise CCLError(f"{path} has two columns called {twice[0]}; rename one.")
        note_lines_above(path, top, number)
        if all(table.position(name) is not None for name in needed):
            return table
    return None


def cells_in(line: str, delimiter: str) -> list[str]:
    """Of a line taken alone: stripped, and without the empty ones at its end."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    unpadded = _unpadded(line.replace("\r", " "), delimiter)
    cells = [cell.strip() for cell in next(csv.reader([unpadded], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def without_hint(top: list[str]) -> list[str]:
    return ["" if _DELIMITER_HINT.fullmatch(line) else line for line in top]


def note_lines_above(path: Path, top: list[str], header_line: int) -> None:
    if any(above.strip(f'{DELIMITERS} "') for above in without_hint(top[: header_line - 1])):
        note(f"{path}: the header is line {header_line}, and what is above it is not used.")


def read_header(path: Path, needed: Collection[str]) -> tuple[str, list[str]] | None:
    """A table's delimiter and its columns in lower case, or None if under no delimiter it has the needed ones."""
    table = find_table(path, needed)
    return None if table is None else (table.delimiter, table.columns)


def first_lines(path: Path) -> list[str]:
    """Those where a table's header may be."""
    if path.exists() and not path.is_file():
        raise CCLError(f"{path} is not a file; a table is read several times, so it cannot be a pipe.")
    return list(itertools.islice(_lines(path), MAX_LINES_ABOVE_HEADER + 1))


def read_rows(
    path: Path,
    delimiter: str,
    first_line: int = 1,
    *,
    compose: bool = True,
    literal_quotes: bool = False,
    advice: str = "",
) -> Iterator[Row]:
    """Those that are not blank. `advice` ends the message about a stray quotation mark."""
    start = first_line

    def lines() -> Iterator[str]:
        numbered = enumerate(_lines(path, compose), 1)
        for number, line in itertools.islice(numbered, first_line - 1, None):
            line = line.replace("\r", " ")
            if number == 1 and _DELIMITER_HINT.fullmatch(line):
                line = ""
            yield (_unpadded(line, delimiter) if number == start and not literal_quotes else line) + "\n"

    csv.field_size_limit(MAX_TEXT_CHARACTERS)
    quoting: Any = csv.QUOTE_NONE if literal_quotes else csv.QUOTE_MINIMAL
    reader = csv.reader(lines(), delimiter=delimiter, quoting=quoting, strict=True)
    try:
        for cells in reader:
            if "".join(cells).strip():
                yield start, cells
            start = first_line + reader.line_num
    except csv.Error as error:
        fault = f"is not quoted as a spreadsheet would ({error})"
        if "field limit" in str(error):
            fault = f"has a cell of over {MAX_TEXT_CHARACTERS:,} characters, the limit, or an unclosed quotation mark"
        raise CCLError(f"{path}, line {start}, {fault}{advice}.") from None


def text_cell(text: str) -> str:
    """A user's text, for a table that we write."""
    text = " ".join(text.replace("\0", " ").split())  # a row is one line, for sort and cut
    return "'" + text if FORMULA.match(text) else text


def _lines(path: Path, compose: bool = True) -> Iterator[str]:
    return read_lines(path, compose=compose, longest=MAX_ROW_CHARACTERS, any_line_end=has_mac_line_ends(path))


def _unpadded(line: str, delimiter: str) -> str:
    """Without the spaces around quoted cells: csv takes a quotation mark after a space for text."""
    if '"' not in line:
        return line
    between, spaces = re.escape(delimiter), f"[^\\S{re.escape(delimiter)}]*"
    return re.sub(rf'(?<![^{between}]){spaces}("[^"]*(?:""[^"]*)*(?:"|$)){spaces}(?![^{between}])', r"\1", line)
