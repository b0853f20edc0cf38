"""Reading CSV and TSV files, as spreadsheets save them and as people type them."""

import csv
import itertools
import re
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from ..errors import CCLError, note
from ..limits import MAX_COLUMNS, MAX_LINES_ABOVE_HEADER, MAX_ROW_CHARACTERS, MAX_TEXT_CHARACTERS
from .field_names import bare
from .lines import has_mac_line_ends, read_blocks, read_lines

DELIMITERS = "\t,;|"
_QUOTES_ADVICE = "; if its quotation marks are part of the text, pass --literal-quotes"
# A spreadsheet would run such a cell as a formula, unless an apostrophe comes first.
FORMULA = re.compile(r"'*\s*[=+\-@]")
_DELIMITER_HINT = re.compile(r'"?sep=.?"?[\t,;| ]*', re.IGNORECASE)  # Excel's first line
# A quotation mark with spaces between it and its cell's edge.
_PADDED_MARK = {each: re.compile(rf'"(?:(?<=\s")(?<![^{each}\s]\s")|\s+(?![^{each}]))') for each in DELIMITERS}
_DOUBLED_MARK = re.compile(r'"(?<![^\t\r\n]")[^"\t]*""')  # in a cell that starts with a mark
_INNER_MARK = re.compile(r'"(?:(?<=[^\s"]")|(?<=[^\s"] ")) *[^\s"]')  # with text on both sides
# What spreadsheets in various languages show for a failed formula: #N/A, #NV, #NAME?, #DIV/0!, #¡VALOR!, Err:502.
_ERROR_CELL = re.compile(r"\s*(?:#(?:\w[/.]\w\.?|NV|YOK|BRAK|[¡¿]?(?:\w+/0|[^\W\d]{2,}\.?)[!?])|Err:\d{3})\s*")

Row = tuple[int, list[str]]  # the line that it starts on, and its cells
TopRows = Mapping[str, list[list[str]]]  # a table's first rows, under each delimiter that it may have
_HeaderTest = Callable[[list[str], list[list[str]]], bool]  # of a row's cells, and the filled rows above it


class TableFile(NamedTuple):
    """A table whose header has been found."""

    path: Path
    delimiter: str
    header: list[str]  # as the user spelled it
    header_line: int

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

    def rows(self, *, literal_quotes: bool | None = None) -> Iterator[Row]:
        """Yield the rows below the header as `fitted` does, but refuse one that lacks a column."""
        path, delimiter, width = self.path, self.delimiter, len(self.header)
        nameless = [index for index, name in enumerate(self.header) if not name]
        rows = read_rows(path, delimiter, self.header_line, width=width, literal_quotes=literal_quotes)
        for line, cells in self.fitted(rows, may_end_early=False):
            # A stray quotation mark would make one cell of the rows up to the next one.
            if any(part.count(delimiter) >= width - 1 for cell in cells for part in cell.split("\n")[1:]):
                raise CCLError(
                    f"{path}, line {line}, has a quoted cell whose next line looks like a row; "
                    f"remove the line break{_QUOTES_ADVICE * (literal_quotes is False)}."
                )
            for index in (index for index in nameless if cells[index].strip()):
                note(f"{path}: column {index + 1} has no name, and is not used.")
            yield line, cells

    def fitted(self, rows: Iterable[Row], *, may_end_early: bool = True) -> Iterator[Row]:
        """Yield the rows below the header, each with a cell for each column, and without repeats of the header."""
        header, width = self.header, len(self.header)
        for line, cells in itertools.dropwhile(lambda row: row[0] <= self.header_line, rows):
            if len(cells) != width:
                if "".join(cells[width:]).strip() or (len(cells) < width and not may_end_early):
                    raise CCLError(
                        f"{self.path}, line {line}, has {len(cells)} cells and the table has {width} columns; "
                        f"give each row every column, and put a cell that holds {self.delimiter!r} in quotation marks."
                    )
                cells = (cells + [""] * width)[:width]  # editors trim the tab before an empty last cell
            is_like_header = normalize("NFC", cells[0].strip()) == header[0]
            if not is_like_header or [normalize("NFC", cell.strip()) for cell in cells] != header:
                yield line, cells


def is_table(path: Path) -> bool:
    return path.is_file() and path.name.lower().removesuffix(".gz").endswith((".tsv", ".csv", ".tab", ".txt"))


def find_table(path: Path, needed: Collection[str]) -> TableFile | None:
    """Return the table whose header is the first line that has the needed columns, or None if none near the top has."""
    table = find_header(path, top_rows(path), lambda cells, _: {*map(bare, needed)} <= {*map(bare, set(cells))})
    if table is None:
        return None
    if len(table.header) > MAX_COLUMNS:
        raise CCLError(f"{path}, line {table.header_line}, has over {MAX_COLUMNS:,} columns, the limit; remove some.")
    if twice := [name for name, count in Counter(table.columns).items() if name and count > 1]:
        raise CCLError(f"{path} has two columns called {twice[0]}; rename one.")
    return None if None in map(table.position, needed) else table


def find_header(path: Path, tops: TopRows, is_header: _HeaderTest) -> TableFile | None:
    """Return the table whose header is the first of the top rows that passes the test, or None."""
    for index, readings in enumerate(zip(*tops.values(), strict=True)):
        for delimiter, cells in zip(tops, readings, strict=True):
            if is_header(cells, above := list(filter(None, tops[delimiter][:index]))):
                if above:
                    note(f"{path}: the header is line {index + 1}, and what is above it is not used.")
                return TableFile(path, delimiter, cells, index + 1)
    return None


def top_rows(path: Path) -> TopRows:
    """Return the cells of the lines among which a table's header may be, under each delimiter."""
    if path.exists() and not path.is_file():
        raise CCLError(f"{path} is not a file; a table is read several times, so it cannot be a pipe.")
    lines = list(itertools.islice(_table_lines(path, compose=True), MAX_LINES_ABOVE_HEADER + 1))
    csv.field_size_limit(MAX_ROW_CHARACTERS)
    return {delimiter: [trimmed(_split_line_into_cells(line, delimiter)) for line in lines] for delimiter in DELIMITERS}


def _split_line_into_cells(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([_strip_quoted_cells(line, delimiter)], delimiter=delimiter))
    # Between tabs, a sentence may open a quotation that it does not close.
    return line.split("\t") if delimiter == "\t" and any("\t" in cell.strip() for cell in cells) else cells


def trimmed(cells: Iterable[str]) -> list[str]:
    """Return a row's cells without the spaces around them, and without the empty ones at its end."""
    stripped = [cell.strip() for cell in cells]
    while stripped and not stripped[-1]:
        stripped.pop()
    return stripped


def _table_lines(path: Path, compose: bool) -> Iterator[str]:
    """Yield a table's lines, with Excel's "sep=;" line blanked and stray carriage returns as spaces."""
    lines = read_lines(path, compose=compose, longest=MAX_ROW_CHARACTERS, any_line_end=has_mac_line_ends(path))
    for number, line in enumerate(lines):
        yield "" if number <= MAX_LINES_ABOVE_HEADER and _DELIMITER_HINT.fullmatch(line) else line.replace("\r", " ")


def read_rows(
    path: Path,
    delimiter: str,
    first_line: int = 1,
    *,
    width: int = 0,
    compose: bool = True,
    literal_quotes: bool | None = None,
) -> Iterator[Row]:
    """Yield the rows that are not blank. `width` is the number of columns, if known.

    Between tabs, quotation marks that a spreadsheet cannot have written are text. Between other delimiters they are
    an error. `literal_quotes` makes all of them text, and is None in a command without that flag.
    """
    lines, number = itertools.islice(_table_lines(path, compose), first_line - 1, None), first_line
    marks_are_text = literal_quotes or (delimiter == "\t" and _has_unquoted_marks(path))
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
                advice = _QUOTES_ADVICE * (literal_quotes is False)
                raise CCLError(
                    f"{path}, line {number}, is not quoted as a spreadsheet would, or too long ({error}){advice}."
                ) from None
        yield number, taken[0].split("\t")
        number += 1
        put_back.extendleft(reversed(taken[1:]))
        taken.clear()


def _has_unquoted_marks(path: Path) -> bool:
    """Return whether a TSV file has quotation marks inside cells, and never doubles one as a spreadsheet does."""
    is_found = False
    for block in read_blocks(path):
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


def blank_error_values(cells: list[str]) -> list[str]:
    """Return the cells with each of a spreadsheet's error values, such as #N/A, made empty."""
    if "#" not in (text := "".join(cells)) and "Err:" not in text:
        return cells
    return ["" if (cell.isupper() or "Err:" in cell) and _ERROR_CELL.fullmatch(cell) else cell for cell in cells]


def text_cell(text: str) -> str:
    """Return a user's text as a cell to write: on one line, and marked as text if it looks like a formula."""
    text = " ".join(text.replace("\0", " ").split())
    return "'" + text if FORMULA.match(text) else text
