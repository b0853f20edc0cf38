"""Reading a user's table of captions, one of whose columns names their photographs."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path

from ...errors import CCLError, note, note_unused, quoted
from ...files.tables import TableFile, blank_error_values, is_table, read_rows, top_rows
from ..options import Layout
from ..pairs.sides import Direction, Sides
from ..provenance import digest_of_files
from ..speech.clip import find_named_file
from .image_lists import IMAGE_SUFFIXES, Caption

_is_file = os.path.isfile  # Path's raises an error if a name is too long


def photograph_id(path: Path) -> str:
    """Return the name of a photograph's features. It goes by content, so files may move, or share a name."""
    try:
        return _digest(path, path.stat().st_mtime_ns)
    except OSError as error:
        raise CCLError(f"The photograph {path} cannot be read: {error.strerror}.") from None


@functools.cache
def _digest(path: Path, _modified: int) -> str:
    return digest_of_files([path])


def find_caption_table(path: Path) -> tuple[TableFile, int] | None:
    """Return a table and the index of its column of photographs, or None. Any header is the row above the first."""
    found = []
    for delimiter, rows in top_rows(path).items() if is_table(path) else ():
        filled = {line: cells for line, cells in enumerate(rows, 1) if cells[1:]}
        for index in range(width := max(map(len, filled.values()), default=0)):
            names = {line: name for line, row in filled.items() for name in row[index:][:1] if _names_photograph(name)}
            if 2 * len(names) >= len(filled):
                above = max((line for line in filled if line < min(names) and filled[line][index:]), default=0)
                existing = sum(_is_file(find_named_file(path.parent, name)) for name in names.values())
                found.append((existing, TableFile(path, delimiter, filled.get(above, [""] * width), above), index))
    return max(found, key=lambda each: each[0])[1:] if found else None  # a wrong delimiter cuts the names wrongly


def _names_photograph(cell: str) -> bool:
    return cell.lower().endswith(IMAGE_SUFFIXES) and not any(sign in cell for sign in ("://", "\t"))


def read_captions(
    path: Path, direction: Direction, literal_quotes: bool = False, needs_translations: bool = True
) -> Iterator[tuple[int, Caption, str]]:
    """Yield each row's line, caption and translation. Names of photographs start at the table's folder."""
    if not (found := find_caption_table(path)):
        raise CCLError(f"{path} is no TSV or CSV table with a column of photographs, which each sentence needs.")
    table, of_photographs = found
    others = [index for index in range(len(table.header)) if index != of_photographs]
    named = Sides((direction,), Layout()).positions(table.header, path) if any(table.header) else {}
    unnamed = [index for index in others if index not in named.values()]
    columns = [named.get(lang, -1) for lang in direction[: 1 + needs_translations]]
    if -1 in columns:
        if not columns.count(-1) <= len(unnamed) <= 2 - len(named):
            raise CCLError(f"{path} does not say which texts to read; give it a header with {' and '.join(direction)}.")
        columns = [unnamed.pop(0) if index < 0 else index for index in columns]
        note(
            f"{path}: "
            + ", ".join(f"column {n + 1} is read as {lang}" for n, lang in zip(columns, direction, strict=False))
            + "."
        )
    note_unused(path, "column", filter(None, (table.header[index] for index in others if index not in columns)))
    start, width = max(1, table.header_line), len(table.header)
    for line, cells in table.fitted(
        read_rows(path, table.delimiter, start, width=width, literal_quotes=literal_quotes)
    ):
        name, text, *translation = blank_error_values([cells[index] for index in (of_photographs, *columns)])
        if not _is_file(photograph := find_named_file(path.parent, name.strip())):
            remedy = "; for a model of text alone, name its two columns with --columns" * needs_translations
            raise CCLError(f"{path}, line {line}, has the photograph {quoted(name)}, which is no file{remedy}.")
        yield line, Caption(text, photograph), "".join(translation)
