"""Reading a user's text file, plain or gzipped. Every reader of text goes through here."""

import codecs
import functools
import gzip
import io
import sys
import unicodedata
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

from ..errors import CCLError, note
from ..limits import MAX_TEXT_CHARACTERS, MAX_WHOLE_FILE_BYTES

STANDARD_INPUT = Path("-")

_BLOCK = 1 << 20
_other_encoding: ContextVar[str | None] = ContextVar("encoding", default=None)


@contextmanager
def other_encoding(name: str | None) -> Iterator[None]:
    """Read the files that are not UTF-8 in this encoding during the block. None is for a command without --encoding."""
    token = _other_encoding.set(name)
    try:
        yield
    finally:
        _other_encoding.reset(token)


def read_lines(
    path: Path, *, compose: bool = True, longest: int = MAX_TEXT_CHARACTERS, any_line_end: bool = False
) -> Iterator[str]:
    """Yield a file's lines without line ends or byte-order marks, with their accents composed (NFC) if `compose`.

    Only a line feed ends a line, since real corpora have stray carriage returns inside sentences.
    `any_line_end` is for files whose lines pair with nothing, such as logs with progress bars.
    """
    name, number, line = _path_name(path), 0, ""
    with _open_text(path, None if any_line_end else "\n") as file:
        for number, raw in enumerate(iter(functools.partial(file.readline, longest + len("\ufeff\r\n")), ""), 1):
            if "\0" in raw or not raw.isascii():
                _refuse_undecodable(raw, name, number, file.encoding)
            line = raw.removeprefix("\ufeff").rstrip("\r\n")
            if len(line) > longest or (len(raw) > longest + 1 and not raw.endswith("\n")):
                if number == 1 and "\r" in line:
                    break
                raise CCLError(f"{name}, line {number}, has over {longest:,} characters, the limit; split it.")
            if "\r" in line:
                note(f"{name} has carriage returns inside lines; they end no line.")
            yield unicodedata.normalize("NFC", line) if compose else line
    if number == 1 and "\r" in line.strip():
        raise CCLError(f"{name} ends its lines with carriage returns alone; save it with LF or CRLF.")


def has_mac_line_ends(path: Path) -> bool:
    """Return whether a carriage return ends the first line, as in Excel's "CSV (Macintosh)".

    That is beyond doubt only where the first line is no sentence: a header, a number or a file's name.
    """
    if not path.is_file():
        return False
    with _open_text(path, "\n") as file:
        return "\r" in file.readline(MAX_TEXT_CHARACTERS).strip()


def read_entries(path: Path) -> Iterator[str]:
    """Yield the value on each line, without a spreadsheet's quotation marks. Blank lines at the end are left out."""
    blanks = 0
    for line in read_lines(path, any_line_end=has_mac_line_ends(path)):
        if entry := line.strip():
            yield from [""] * blanks
            yield entry[1:-1] if entry[0] == entry[-1] == '"' and entry.count('"') == 2 else line
        blanks = 0 if entry else blanks + 1


def read_blocks(path: Path, declared: str = "utf-8") -> Iterator[str]:
    """Yield a file's text in large blocks, with line feeds for line ends. `declared` is the encoding that it names."""
    line = 1
    with _open_text(path, None, declared) as file:
        for number, block in enumerate(iter(functools.partial(file.read, _BLOCK), "")):
            _refuse_undecodable(block, _path_name(path), line, file.encoding)
            line += block.count("\n")
            yield block if number else block.removeprefix("\ufeff")


def read_whole(path: Path, declared: str = "utf-8") -> str:
    """Return a file's whole text, and refuse a file that is too large for that."""
    blocks, size = [], path.stat().st_size if path.is_file() else 0
    for block in read_blocks(path, declared):
        blocks.append(block)
        if max(size, (len(blocks) - 1) * _BLOCK) > MAX_WHOLE_FILE_BYTES:
            raise CCLError(f"{_path_name(path)} has over {MAX_WHOLE_FILE_BYTES:,} bytes, the limit; give a part of it.")
    return "".join(blocks)


@contextmanager
def open_bytes(path: Path) -> Iterator[Any]:
    """Open a file or standard input for reading bytes, unpacking a .gz file. A failure to read raises CCLError."""
    try:
        if path == STANDARD_INPUT:
            yield sys.stdin.buffer
            return
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            yield file
    except (OSError, EOFError, zlib.error, UnicodeError, LookupError) as error:
        raise CCLError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


@contextmanager
def _open_text(path: Path, newline: str | None, declared: str = "utf-8") -> Iterator[io.TextIOWrapper]:
    """Open a file as UTF-16 if it has that byte-order mark, as UTF-8 if it is that, and else in the named encoding."""
    encoding = declared if (given := _other_encoding.get()) in (None, "utf-8") else given
    with open_bytes(path) as binary:
        if hasattr(binary, "peek") and binary.peek(2).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            encoding = "utf-16"
        elif encoding != "utf-8" and path.is_file() and _is_utf8(path, path.stat().st_mtime_ns):
            encoding = "utf-8"  # --encoding is for all of a command's files, and must not garble those in UTF-8
        text = io.TextIOWrapper(binary, encoding, "surrogateescape", newline)
        try:
            yield text
        finally:
            text.detach()


@functools.lru_cache(64)
def _is_utf8(path: Path, _modified: int) -> bool:
    """Return whether a file is UTF-8 text. ISO-2022-JP is valid as that too, but has escapes."""
    try:
        with other_encoding(None):
            return not any("\x1b$" in block for block in read_blocks(path))
    except CCLError:
        return False


def _refuse_undecodable(text: str, name: str, first_line: int, encoding: str) -> None:
    """Refuse a text that holds a NUL, or a byte that could not be decoded."""
    try:
        text.encode()  # fails at the surrogates that stand for such bytes
        position, fault = text.find("\0"), "holds a NUL byte, as UTF-16 does"
    except UnicodeEncodeError as error:
        position, fault = error.start, f"is not {encoding.upper()} text"
    if position >= 0:
        number = first_line + text.count("\n", 0, position)
        flag = ", or name its encoding with --encoding, such as windows-1252 or utf-16-le"
        raise CCLError(f"{name}, line {number}, {fault}; save the file as UTF-8{flag * bool(_other_encoding.get())}.")


def _path_name(path: Path) -> str:
    return "Standard input" if path == STANDARD_INPUT else str(path)
