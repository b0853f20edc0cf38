"""Reading CSV and TSV files, as spreadsheets save them and as people type them."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CCLError, note
from ..limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_ROW_CHARACTERS, MAX_TEXT_CHARACTERS
from .field_names import bare
from .lines import has_mac_line_ends, read_blocks, read_lines

DELIMITERS = "\t,;|"
QUOTES_ADVICE = "; if its quotation marks are part of the text, pass --literal-quotes"
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*\s*[=+\-@]")
_DELIMITER_HINT = re.compile(r'"?sep=.?"?[\t,;| ]*', re.IGNORECASE)  # Excel's first line
# A quotation mark with spaces between it and its cell's edge.
_PADDED_MARK = {each: re.compile(rf'"(?:(?<=\s")(?<![^{each}\s]\s")|\s+(?![^{each}]))') for each in DELIMITERS}
_DOUBLED_MARK = re.compile(r'"(?<![^\t\r\n]")[^"\t]*""')  # in a cell that starts with a mark
_INNER_MARK = re.compile(r'"(?:(?<=[^\s"]")|(?<=[^\s"] ")) *[^\s"]')  # with text on both sides
# What spreadsheets in various languages show for a failed formula: #N/A, #NV, #NAME?, #DIV/0!, #¡VALOR!, Err:502.
_ERROR_VALUE = re.compile(r"#(?:\w[/.]\w\.?|NV|YOK|BRAK|[¡¿]?(?:\w+/0|[^\W\d]{2,}\.?)[!?])|Err:\d{3}")

Row = tuple[int, list[str]]  # the line that it starts on, and its cells


@dataclass(frozen=True)
class TableFile:
    """A CSV or TSV file whose header has been found."""

    path: Path
    delimiter: str
    header: list[str]  # as the user spelled it
    header_line: int
    encoding: str | None = None

    @property
    def columns(self) -> list[str]:
        return [name.lower() for name in self.header]

    def position(self, name: str) -> int | None:
        """Return the index of the column of that name, or else of one that differs only in spaces and punctuation."""
        if name.lower() in self.columns:
            return self.columns.index(name.lower())
        alike = [index for index, column in enumerate(self.header) if bare(name) and bare(column) == bare(name)]
        if len(alike) > 1:
            raise CCLError(f"{self.path} has two columns called {name}; rename one.")
        return alike[0] if alike else None

    def rows(self, *, literal_quotes: bool = False, advice: str = "") -> Iterator[Row]:
        """Yield the rows below the header, each with a cell for each column, without blank rows or repeated headers."""
        path, delimiter, width = self.path, self.delimiter, len(self.header)
        nameless = [index for index, name in enumerate(self.header) if not name]
        rows = read_rows(
            path,
            delimiter,
            self.header_line,
            width=width,
            literal_quotes=literal_quotes,
            advice=advice,
            encoding=self.encoding,
        )
        for line, cells in itertools.islice(rows, 1, None):
            # A stray quotation mark would make one cell of the rows up to the next one.
            if any(part.count(delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
                raise CCLError(
                    f"{path}, line {line}, has a quoted cell whose next line looks like a row; "
                    f"remove the line break{advice}."
                )
            if len(cells) < width or "".join(cells[width:]).strip():
                raise CCLError(
                    f"{path}, line {line}, has {len(cells)} cells and the header has {width}; "
                    f"give each row every column, and quote a cell that holds {delimiter!r}."
                )
            for index in (index for index in nameless if cells[index].strip()):
                note(f"{path}: column {index + 1} has no name, and is not used.")
            if cells[0].strip() != self.header[0] or [cell.strip() for cell in cells[:width]] != self.header:
                yield line, cells[:width]


def find_table(path: Path, needed: Collection[str], encoding: str | None = None) -> TableFile | None:
    """Return the table whose header is the first line that has the needed columns, or None if none near the top has."""
    top = first_lines(path, encoding)
    for (number, line), delimiter in itertools.product(enumerate(top, 1), DELIMITERS):
        header = cells_in(line, delimiter)
        if not {*map(bare, needed)} <= {*map(bare, set(header))}:
            continue
        table = TableFile(path, delimiter, header, number, encoding)
        if len(header) > MAX_COLUMNS:
            raise CCLError(f"{path}, line {number}, has over {MAX_COLUMNS:,} columns, the limit; remove some.")
        if twice := [name for name, count in Counter(table.columns).items() if name and count > 1]:
            raise CCLError(f"{path} has two columns called {twice[0]}; rename one.")
        if any(above.strip(f'{DELIMITERS} "') for above in top[: number - 1]):
            note(f"{path}: the header is line {number}, and what is above it is not used.")
        if all(table.position(name) is not None for name in needed):
            return table
    return None


def first_lines(path: Path, encoding: str | None = None) -> list[str]:
    """Return the lines among which a table's header may be."""
    if path.exists() and not path.is_file():
        raise CCLError(f"{path} is not a file; a table is read several times, so it cannot be a pipe.")
    return list(itertools.islice(_table_lines(path, True, encoding), MAX_LINES_ABOVE_HEADER + 1))


def _table_lines(path: Path, compose: bool, encoding: str | None) -> Iterator[str]:
    """Yield a table's lines, with Excel's "sep=;" line blanked and stray carriage returns as spaces."""
    is_mac = has_mac_line_ends(path, encoding)
    lines = read_lines(path, compose=compose, longest=MAX_ROW_CHARACTERS, any_line_end=is_mac, encoding=encoding)
    for number, line in enumerate(lines):
        yield "" if number <= MAX_LINES_ABOVE_HEADER and _DELIMITER_HINT.fullmatch(line) else line.replace("\r", " ")


def cells_in(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of one line, without the empty ones at its end."""
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    cells = [cell.strip() for cell in next(csv.reader([_strip_quoted_cells(line, delimiter)], delimiter=delimiter))]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def read_rows(
    path: Path,
    delimiter: str,
    first_line: int = 1,
    *,
    width: int = 0,
    compose: bool = True,
    literal_quotes: bool = False,
    advice: str = "",
    encoding: str | None = None,
) -> Iterator[Row]:
    """Yield the rows that are not blank. `width` is the number of columns, if known.

    Between tabs, quotation marks that a spreadsheet cannot have written are text. Between other delimiters they are
    an error, whose message ends with `advice`.
    """
    lines, number = itertools.islice(_table_lines(path, compose, encoding), first_line - 1, None), first_line
    marks_are_text = literal_quotes or (delimiter == "\t" and _has_unquoted_marks(path, encoding))
    taken, put_back = list[str](), deque[str]()  # the lines of the present row, and those to read again

    def feed() -> Iterator[str]:
        while (line := put_back.popleft() if put_back else next(lines, None)) is not None:
            taken.append(line)
            yield (line if len(taken) > 1 else _strip_quoted_cells(line, delimiter)) + "\n"

    csv.field_size_limit(MAX_TEXT_CHARACTERS)
    quoting: Any = csv.QUOTE_NONE if literal_quotes else csv.QUOTE_MINIMAL
    while True:
        reader = csv.reader(feed(), delimiter=delimiter, quoting=quoting, strict=True)
        try:
            for cells in reader:
                if (len(taken) > 1 or len(cells) < width) and _swallows_cells(cells, delimiter, width):
                    raise csv.Error("a quoted cell runs on into the next one")
                if "".join(cells).strip():
                    yield number, taken[0].split(delimiter) if marks_are_text and len(taken) == 1 else cells
                number += len(taken)
                taken.clear()
            return
        except csv.Error as error:
            if delimiter != "\t" or '"' not in taken[0]:
                raise CCLError(
                    f"{path}, line {number}, is not quoted as a spreadsheet would, or too long ({error}){advice}."
                ) from None
        yield number, taken[0].split("\t")
        number += 1
        put_back.extendleft(reversed(taken[1:]))
        taken.clear()


def _has_unquoted_marks(path: Path, encoding: str | None) -> bool:
    """Return whether a TSV file has quotation marks inside cells, and never doubles one as a spreadsheet does."""
    is_found = False
    for block in read_blocks(path, encoding):
        if _DOUBLED_MARK.search(block):
            return False
        is_found = is_found or bool(_INNER_MARK.search(block))
    return is_found


def _swallows_cells(cells: list[str], delimiter: str, width: int) -> bool:
    """Return whether a cell seems to hold others, as one does that starts with a stray quotation mark."""
    if len(cells) < width:
        return any(delimiter in cell or ("\n" in cell and delimiter != "\t") for cell in cells)
    if delimiter == "\t":
        return any("\t" in cell and "\n" in cell for cell in cells) or bool(width and any(cells[width:]))
    # A sentence of two lines may well have commas in both, so that alone is no sign.
    inner_lines = (cell.split("\n")[1:-1] for cell in cells if width)
    return any(lines and all(delimiter in line for line in lines) for lines in inner_lines)


def _strip_quoted_cells(line: str, delimiter: str) -> str:
    """Remove the spaces around a line's quoted cells, since csv takes a quotation mark after a space for text."""
    if '"' not in line or not _PADDED_MARK[delimiter].search(line):
        return line
    between, spaces = re.escape(delimiter), f"[^\\S{re.escape(delimiter)}]*"
    return re.sub(rf'(?<![^{between}]){spaces}("[^"]*(?:""[^"]*)*(?:"|$)){spaces}(?![^{between}])', r"\1", line)


def blank_error_value(cell: str) -> str:
    """Return a cell's text, or "" if it is a spreadsheet's error value, such as #N/A."""
    is_error = _ERROR_VALUE.fullmatch(cell.strip()) and (cell.isupper() or "Err:" in cell)
    return "" if is_error else cell


def text_cell(text: str) -> str:
    """Return a user's text as a cell to write: on one line, and marked as text if it looks like a formula."""
    text = " ".join(text.replace("\0", " ").split())
    return "'" + text if FORMULA.match(text) else text
