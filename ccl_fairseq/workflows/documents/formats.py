"""Choosing a document's format by its ending, and reading and writing its bytes."""

import codecs
import re
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path

from lxml import etree

from ...data.pairs.sides import Direction, language_named
from ...errors import CCLError
from ...files.lines import open_bytes, read_whole
from ...limits import MAX_DOCUMENT_BYTES
from ..translate.doubts import Translation
from .passages import Translate, without_markup
from .text_formats import translate_gettext, translate_html, translate_subtitles
from .xml_formats import translate_word, translate_xliff

_FORMATS = {
    ".srt": "SRT",
    ".vtt": "WebVTT",
    ".docx": "Word",
    **dict.fromkeys([".po", ".pot"], "gettext"),
    **dict.fromkeys([".html", ".htm", ".xhtml"], "HTML"),
    **dict.fromkeys([".xliff", ".xlf", ".sdlxliff", ".mqxliff", ".mxliff"], "XLIFF"),
}
# Where a file names its own encoding.
_DECLARATIONS = {
    "gettext": r'(^"Content-Type:.*charset=)([\w-]+)',
    "HTML": r"""(<meta[^<>]*charset=["']?|\A<\?xml[^<>]*encoding=["'])([\w-]+)""",
    "XLIFF": r"""(\A\s*<\?xml[^<>]*encoding=["'])([\w-]+)""",
}
_BYTE_ORDER_MARKS = (codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# What the parsers raise for a broken file. polib's is an OSError.
_FAULTS = (ValueError, OSError, ArithmeticError, RuntimeError, etree.LxmlError, zipfile.BadZipFile, zlib.error)


def format_of(path: Path) -> str | None:
    """Return the name of the format that a file's ending stands for, or None for plain text."""
    return _FORMATS.get(path.suffix.lower())


def translate_document(
    path: Path, translate: Callable[[list[str]], list[Translation]], direction: Direction
) -> tuple[bytes, list[str], list[Translation]]:
    """Return a file's translation, and the passages in it with their own translations."""
    sources, found = list[str](), list[Translation]()

    def translate_and_keep(lines: list[str]) -> list[str]:
        new = translate(lines)
        sources.extend(map(without_markup, lines))
        found.extend(each._replace(text=without_markup(each.text)) for each in new)
        return [each.text for each in new]

    source, target = direction
    code = target if target[:1].islower() else language_named(target) or target  # T5 says "German"
    return _translate_file(path, translate_and_keep, (source or "", code)), sources, found


def _translate_file(path: Path, translate: Translate, direction: Direction) -> bytes:
    """Return a file's translation, in UTF-8 and with the source's line ends."""
    with open_bytes(path) as file:
        data, kind = file.read(MAX_DOCUMENT_BYTES + 1), format_of(path)
    if len(data) > MAX_DOCUMENT_BYTES:
        raise CCLError(f"{path} has over {MAX_DOCUMENT_BYTES:,} bytes, the limit; split it.")
    declaration = re.compile(_DECLARATIONS.get(kind or "", "(?!)()()"), re.IGNORECASE | re.MULTILINE)
    declared = declaration.search(data[:100_000].decode("latin-1"))
    encoding = re.sub(r"(?i)^(utf.*|charset|.*ascii)$", "utf-8", declared[2] if declared else "utf-8")
    # Browsers read ISO 8859-1 as this superset of it, and authors rely on that.
    text = "" if kind == "Word" else read_whole(path, re.sub(r"(?i)^iso-8859-1$", "cp1252", encoding))
    text = declaration.sub(lambda old: old[0] if old[2].lower() == "utf-8" else f"{old[1]}UTF-8", text)
    try:
        if kind == "Word":
            return translate_word(data, translate)
        if kind == "HTML":
            (text,) = translate_html([text], translate)
        elif kind:
            by_format = {"gettext": translate_gettext, "XLIFF": translate_xliff}
            text = by_format.get(kind, translate_subtitles)(text, translate, direction)
        else:
            text = "\n".join(translate(text.split("\n")))
    except _FAULTS as error:
        raise CCLError(f"Cannot translate {path} as {kind or 'text'}: {str(error).rstrip('.')}.") from None
    text = text.replace("\n", "\r\n") if re.search(rb"\r\0?\n", data) else text
    if kind == "HTML" and not declared and data.isascii():  # a browser would not take it for UTF-8
        return text.encode("ascii", "xmlcharrefreplace")
    return text.encode("utf-8-sig" if data.startswith(_BYTE_ORDER_MARKS) else "utf-8")
