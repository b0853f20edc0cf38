"""A user's UTF-8 file, plain or .gz, as text. Every reader goes through here."""

import functools
import gzip
import io
import re
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

from ..errors import CCLError, note
from ..limits import GZIP_BYTES_AT_ANY_RATIO, MAX_GZIP_RATIO, MAX_TEXT_CHARACTERS

STANDARD_INPUT = Path("-")

_BLOCK_BYTES = 1 << 20
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")  # the range stands for bytes that are not UTF-8


def read_lines(
    path: Path, *, compose: bool = True, longest: int = MAX_TEXT_CHARACTERS, any_line_end: bool = False
) -> Iterator[str]:
    """Stream NFC lines with no line end or byte-order mark.

    Only a line feed ends a line, since real corpora have stray carriage returns inside sentences.
    `any_line_end` is for files whose lines pair with nothing, such as logs with progress bars.
    """
    name = _name(path)
    written = returns = first_with_return = 0
    with _opened(path, None if any_line_end else "\n") as file:
        for number, raw in enumerate(iter(functools.partial(file.readline, longest + len("\ufeff\r\n")), ""), 1):
            _check_text(raw, name, number)
            line = raw.removeprefix("\ufeff").rstrip("\r\n")
            if "\r" in line and (inside := line.strip().count("\r")):
                returns, first_with_return = returns + inside, first_with_return or number
            if len(line) > longest or (len(raw) > longest + 1 and not raw.endswith("\n")):
                _check_line_ends(name, returns, written + 1, first_with_return)
                raise CCLError(
                    f"{name}, line {number}, has over {longest:,} characters, the limit; split or remove it."
                )
            written += bool(line.strip())
            yield unicodedata.normalize("NFC", line) if compose else line
    _check_line_ends(name, returns, written, first_with_return)
    if returns:
        note(f"{name}, line {first_with_return}, holds a carriage return ({returns:,} in all), which ends no line.")


def has_mac_line_ends(path: Path) -> bool:
    """Whether a carriage return ends the first line, as in Excel's "CSV (Macintosh)".

    That is beyond doubt only where the first line is no sentence: a header, a number or a file's name.
    """
    if not path.is_file():
        return False
    with _opened(path, "\n") as file:
        return "\r" in file.readline(MAX_TEXT_CHARACTERS).strip()


def read_entries(path: Path) -> Iterator[str]:
    """For a file with a value on each line, perhaps quoted as a spreadsheet's one column.

    Blank lines at its end are left out, and any other comes empty.
    """
    blanks = 0
    for line in read_lines(path, any_line_end=has_mac_line_ends(path)):
        if entry := line.strip():
            yield from [""] * blanks
            yield entry[1:-1] if entry[0] == entry[-1] == '"' and entry.count('"') == 2 else line
            blanks = 0
        else:
            blanks += 1


def read_whole(path: Path, most_bytes: int) -> str:
    """For a format that is not made of lines. Each line end becomes a line feed, and accents stay as they are."""
    name, blocks, line, size = _name(path), [], 1, 0
    known_size = path.stat().st_size if path.is_file() else 0
    with _opened(path, None) as file:
        while block := file.read(_BLOCK_BYTES):
            _check_text(block, name, line)
            line, size = line + block.count("\n"), size + len(block.encode())
            if max(size, known_size) > most_bytes:
                raise CCLError(f"{name} has over {most_bytes:,} bytes, the limit; give a part of it.")
            blocks.append(block)
    return "".join(blocks).removeprefix("\ufeff")


def read_blocks(path: Path) -> Iterator[bytes]:
    """For XML, which names its own encoding."""
    with _opened(path, None) as file:
        while block := cast(BinaryIO, file.buffer).read(_BLOCK_BYTES):
            yield block


def _name(path: Path) -> str:
    return "Standard input" if path == STANDARD_INPUT else str(path)


@contextmanager
def _opened(path: Path, newline: str | None) -> Iterator[io.TextIOWrapper]:
    try:
        binary: Any
        if path == STANDARD_INPUT:
            binary = sys.stdin.buffer
        elif path.suffix.lower() == ".gz":
            if path.is_file():
                _check_gzip_ratio(path, path.stat().st_mtime_ns)
            binary = gzip.open(path)  # noqa: SIM115, since its wrapper closes it
        else:
            binary = path.open("rb")
        text = io.TextIOWrapper(binary, "utf-8", "surrogateescape", newline)
        try:
            yield text
        finally:
            text.detach() if path == STANDARD_INPUT else text.close()
    except (OSError, EOFError, zlib.error) as error:
        raise CCLError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


@functools.lru_cache(64)
def _check_gzip_ratio(path: Path, _modified: int) -> None:
    """Ahead of the reading, which takes far longer over the same bytes."""
    line = 1
    with path.open("rb") as packed, gzip.open(packed) as file:
        while block := file.read(_BLOCK_BYTES):
            line += block.count(b"\n")
            if file.tell() > max(GZIP_BYTES_AT_ANY_RATIO, MAX_GZIP_RATIO * packed.tell()):
                raise CCLError(
                    f"By line {line}, {path} unpacks to over {MAX_GZIP_RATIO} times its size, the limit; "
                    "if it is the right file, unpack it first."
                )


def _check_text(text: str, name: str, first_line: int) -> None:
    if ("\0" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
        number = first_line + text.count("\n", 0, found.start())
        fault = "holds a NUL byte, as UTF-16 does" if found[0] == "\0" else "is not UTF-8 text"
        raise CCLError(f"{name}, line {number}, {fault}; save the file as UTF-8.")


def _check_line_ends(name: str, returns: int, lines: int, first: int) -> None:
    if returns and returns >= lines:
        raise CCLError(
            f"{name} ends its lines with carriage returns alone, first in line {first}; save it with LF or CRLF."
        )
