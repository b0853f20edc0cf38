"""Reading users' text, and writing outputs whole or not at all."""

import csv
import gzip
import os
import shutil
import sys
import tempfile
import unicodedata
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from .errors import CCLError

STANDARD_INPUT = Path("-")


def read_lines(path: Path, *, compose: bool = True) -> Iterator[str]:
    """Stream a UTF-8 file, plain or .gz, as NFC lines with no line end or byte-order mark.

    Every reader of users' text goes through here. Only a line feed ends a line.
    """
    opener = gzip.open if path.suffix == ".gz" else open
    name = "Standard input" if path == STANDARD_INPUT else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if path == STANDARD_INPUT else opener(path, "rb") as file:
            for number, raw in enumerate(file, 1):
                line = _decode(raw, name, number)
                yield unicodedata.normalize("NFC", line) if compose else line
    except (OSError, EOFError, zlib.error) as error:
        raise CCLError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def read_entries(path: Path) -> Iterator[str]:
    """For a file with a value on each line: blank lines at its end are left out, and any other comes empty."""
    blanks = 0
    for line in read_lines(path):
        if line.strip():
            yield from [""] * blanks
            yield line
            blanks = 0
        else:
            blanks += 1


def read_header(path: Path, needed: Collection[str]) -> tuple[str, list[str]] | None:
    """A table's delimiter and its columns in lower case, or None if under no delimiter it has the needed ones."""
    if path.exists() and not path.is_file():
        raise CCLError(f"{path} is not a file; a table is read several times, so it cannot be a pipe.")
    first = next(read_lines(path), "")
    for delimiter in "\t,;":
        header = [name.strip().lower() for name in next(csv.reader([first], delimiter=delimiter))]
        if set(needed) <= set(header):
            if twice := [name for name in header if name and header.count(name) > 1]:
                raise CCLError(f"{path} has two columns called {twice[0]}; rename one.")
            return delimiter, header
    return None


def as_number(text: str | None) -> float | None:
    """None if the text is absent, or is no number."""
    try:
        return None if text is None else float(text)
    except ValueError:
        return None


def _decode(raw: bytes, name: str, number: int) -> str:
    try:
        line = raw.decode().removeprefix("\ufeff").rstrip("\r\n")
    except UnicodeDecodeError:
        raise CCLError(f"{name}, line {number}, is not UTF-8 text; save the file as UTF-8.") from None
    if "\0" in line:
        raise CCLError(f"{name}, line {number}, holds a NUL byte, as UTF-16 does; save the file as UTF-8.")
    if number == 1 and "\r" in line and not raw.endswith(b"\n"):
        raise CCLError(f"{name} ends its lines with carriage returns alone; save it with LF or CRLF.")
    return line


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a name to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder that takes the place of `path` if the block succeeds."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=f".{path.name}.", dir=path.parent))
    try:
        draft = scratch / "new"
        draft.mkdir()
        yield draft
        if path.exists():
            path.rename(scratch / "old")
        draft.rename(path)
    finally:
        shutil.rmtree(scratch)
