"""Reading pairs from files whose structure labels each text: JSON, TMX, XLIFF and gettext."""

import gettext
import html
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ...errors import CCLError, note, quoted
from ...files.json_values import as_text, read_json_values
from ...files.lines import open_bytes, read_blocks, read_whole
from ...limits import MAX_TEXT_CHARACTERS
from .sides import Record, Sides, Unit, language_named

_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_XML_LANG = "{http://www.w3.org/XML/1998/namespace}lang"
_XML_ENCODING = rb"""\A\s*<\?xml[^>]*encoding=["'](?!utf|unicode)([\w-]+)"""
_GETTEXT_ENCODING = rb"charset=(?!CHARSET|utf|ascii)([\w-]+)\\n"
# XML forbids control characters, and Trados writes them all the same. Two are Word's non-breaking and optional hyphens.
_CONTROLS = {code: " " for code in range(32) if chr(code) not in "\t\n\r"} | {0x1E: "-", 0x1F: ""}
_CONTROL_BYTES = bytes.maketrans(bytes(_CONTROLS), "".join(each or " " for each in _CONTROLS.values()).encode())
# References to those, to U+FFFE and U+FFFF, and to the surrogates in which .NET and Java write an emoji.
_FORBIDDEN = r"&#(?:x0*(?:1?[\da-f]|d[89a-f][\da-f]{2}|fff[ef])|0{0,9}(?:[12]?\d|3[01]|5[5-7]\d{3}|6553[45]));"
_FORBIDDEN_REFERENCES = re.compile(f"{_FORBIDDEN}(?:{_FORBIDDEN})*", re.IGNORECASE)
# Inline elements that stand for the original document's markup: one half of a pair of tags, or a code by itself.
_PAIRED_CODES, _LONE_CODES = {"bpt", "ept", "it", "bx", "ex", "sc", "ec"}, {"ph", "ut", "x"}
_BREAK = re.compile(  # in HTML, Word, strings and RTF
    r"</?(?:\w+:)?(?:br|tab|p|div|li|td|th|tr|h[1-6r]|img)\b|\\(?:n|t|line|tab|par)\b|^(?:x-)?(?:lb|pb|tab)$",
    re.IGNORECASE,
)
_MARKUP = re.compile(r"<[^<>]*>|^\s*(?:\{?\\.*|\})\s*$")  # a tag, or an RTF code
_GAP = "\0"  # marks an unknown code, which is a space if it stands between two words
_GAP_BETWEEN_WORDS = re.compile(rf"(?<=[\w.,;:!?]){_GAP}+(?=\w)")
_MARKED_SEGMENT = ".//{*}mrk[@mtype='seg']"
UNTRANSLATED_STATES = {"new", "needs-translation", "initial", "fuzzy-match"}
# How ccl translate marks its own translations, in XLIFF 1.2 and in XLIFF 2.
UNREVIEWED = (
    {"state": "needs-review-translation", "state-qualifier": "mt-suggestion"},
    {"state": "translated", "subState": "ccl:needs-review"},
)


def json_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each JSON object. A record's number stands for its line."""

    def records() -> Iterator[Record]:
        for number, record in enumerate(read_json_values(path), 1):
            if not isinstance(record, dict):
                raise CCLError(f'{path}, record {number}, is not an object such as {{"en": "...", "de": "..."}}.')
            if isinstance(record.get("translation"), dict):  # as in Hugging Face's corpora
                record = record["translation"]
            yield number, tuple(record), list(record.values())

    for number, values in sides.units(records(), path, "key"):
        texts = {lang: "" if value is None else as_text(value) for lang, value in values.items()}
        for lang, text in texts.items():
            if text is None or _NOT_TEXT.search(text):
                fault = "is not one text" if text is None else "holds a NUL or half of a surrogate pair"
                raise CCLError(f"{path}, record {number}, has a {lang!r} that {fault}; correct or remove the record.")
        yield number, texts


def tmx_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each unit of a translation memory."""

    def records() -> Iterator[Record]:
        for unit in _xml_elements(path, "{*}tu"):
            texts: dict[str, str] = {}
            for segment in unit.iter(unit.tag.removesuffix("tu") + "seg"):  # in the unit's own namespace
                variant = segment.getparent()
                text = _segment_text(segment, path, {}) if len(segment) else segment.text or ""
                tag = variant.get(_XML_LANG) or variant.get("lang", "")
                if texts.setdefault(tag, text) != text:
                    note(f"{path}: where a unit has several texts in {quoted(tag)}, only the first is used.")
            yield unit.sourceline, tuple(texts), list(texts.values())

    return sides.units(records(), path, "language")


def xliff_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each translated unit of XLIFF 1.2, or segment of XLIFF 2."""

    def records() -> Iterator[Record]:
        for unit in _xml_elements(path, "{*}trans-unit", "{*}unit"):
            settings = {key: value for each in [unit, *unit.iterancestors()][::-1] for key, value in each.items()}
            if settings.get("translate") == "no" or settings.get("restype") == "x-gettext-domain-header":
                continue
            source_lang = settings.get("source-language") or settings.get("srcLang") or "source"
            codes = {data.get("id"): data.text or "" for data in unit.iterfind("{*}originalData/{*}data")}
            for segment in unit.findall("{*}segment") or [unit]:
                source, target = segment.find("{*}source"), segment.find("{*}target")
                marks = {**segment.attrib, **({} if target is None else target.attrib)}
                is_unreviewed = any(each.items() <= marks.items() for each in UNREVIEWED)
                if is_unreviewed or UNTRANSLATED_STATES & {marks.get("state"), marks.get("state-qualifier")}:
                    target = None
                target_lang = marks.get(_XML_LANG) or settings.get("target-language") or settings.get("trgLang")
                for pair in marked_segments(segment.find("{*}seg-source"), target) or [(source, target)]:
                    texts = ["" if each is None else _segment_text(each, path, codes) for each in pair]
                    yield segment.sourceline, (source_lang, target_lang or "target"), texts

    return sides.units(_skip_untranslated(records(), path), path, "language")


def marked_segments(source: Any, target: Any) -> list[tuple[Any, Any]]:
    """Pair the sentences that Trados or memoQ marked in a unit of XLIFF 1.2. A missing translation is None."""
    if source is None or target is None:
        return []
    sources, targets = ({mrk.get("mid"): mrk for mrk in each.iterfind(_MARKED_SEGMENT)} for each in (source, target))
    return [(mrk, targets.get(mid)) for mid, mrk in sources.items() if targets]


def gettext_units(path: Path, sides: Sides) -> Iterator[Unit]:
    """Yield the texts of each translated entry of a .po file. An entry with plural forms gives two pairs."""
    text = read_whole(path, _declared_encoding(path, _GETTEXT_ENCODING))
    try:
        catalogue, singular, plural = parse_gettext(text)
    except (OSError, ValueError, ArithmeticError) as error:
        raise CCLError(f"{path} is not a gettext file ({error}); check it with msgfmt.") from None
    target_lang = catalogue.metadata.get("Language", "").strip() or "target"
    # A catalogue seldom names its source language, which by custom is English.
    is_english = language_named(target_lang) != "en" and "en" in map(language_named, itertools.chain(*sides.directions))
    names = (catalogue.metadata.get("X-Source-Language") or ("en" if is_english else "source"), target_lang)

    def records() -> Iterator[Record]:
        for entry in (entry for entry in catalogue if not entry.obsolete):
            forms = entry.msgstr_plural
            pairs = [(entry.msgid, forms.get(singular, "")), (entry.msgid_plural, forms.get(plural, ""))]
            for source, target in pairs if entry.msgid_plural else [(entry.msgid, entry.msgstr)]:
                yield max(1, entry.linenum - 1), names, [source, "" if entry.fuzzy else target]

    return sides.units(_skip_untranslated(records(), path), path, "language")


def parse_gettext(text: str) -> tuple[Any, int, int]:
    """Return polib's catalogue, and the numbers of the plural forms that its language uses for 1 and for 5."""
    import polib

    # The first line keeps polib from taking the text for a path. It also ends lines where str.splitlines does.
    catalogue = polib.pofile("\n" + "\n".join(" ".join(line.splitlines()) for line in text.split("\n")))
    rule = re.search(r"\bplural *=([^;]*\bn\b[^;]*| *0)", catalogue.metadata.get("Plural-Forms", ""))
    form_for = gettext.c2py(rule[1] if rule else "n != 1")  # it accepts only arithmetic on n
    return catalogue, form_for(1), form_for(5)


def _skip_untranslated(records: Iterable[Record], path: Path) -> Iterator[Record]:
    skipped = 0
    for record in records:
        if record[2][1].strip():
            yield record
        else:
            skipped += 1
    if skipped:
        note(f"{path}: entries that are untranslated or fuzzy are not used ({skipped:,} in all).")


def _declared_encoding(path: Path, pattern: bytes) -> str:
    """Return the encoding that the pattern finds near a file's start, or UTF-8."""
    with open_bytes(path) as file:
        declared = re.search(pattern, file.read(10_000), re.IGNORECASE)
    return declared[1].decode() if declared else "utf-8"


def _allowed_text(references: re.Match[str]) -> str:
    """Return what stands for a run of character references that XML forbids."""
    codes = (int(code[1:], 16) if code[0] in "xX" else int(code) for code in re.findall(r"\w+", references[0]))
    text = "".join(map(chr, codes)).encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    return text.translate(_CONTROLS | {10: "&#10;", 13: "&#13;", 0xFFFE: "", 0xFFFF: ""})


def _xml_elements(path: Path, *tags: str) -> Iterator[Any]:
    """Yield each element with one of the tags, and then drop it from memory. No entity is expanded."""
    from lxml import etree

    parser = etree.XMLPullParser(
        tag=tags, encoding="utf-8", resolve_entities=False, collect_ids=False, remove_comments=True, remove_pis=True
    )
    rest = None
    try:
        for block in itertools.chain(read_blocks(path, _declared_encoding(path, _XML_ENCODING)), [""]):
            text = block.lstrip() if rest is None else rest + block
            cut = text.rfind("<", -MAX_TEXT_CHARACTERS) if block else -1  # references may go on in the next block
            text, rest = (text, "") if cut < 0 else (text[:cut], text[cut:])
            parser.feed(_FORBIDDEN_REFERENCES.sub(_allowed_text, text).encode().translate(_CONTROL_BYTES, b"\x1f"))
            for fault in parser.feed_error_log.filter_from_fatals():  # lxml raises none for an undefined entity
                raise etree.XMLSyntaxError(f"{fault.message}, line {fault.line}", fault.type, fault.line, fault.column)
            if not block:
                parser.close()
            elements = [element for _, element in parser.read_events()]
            yield from elements
            read = [elements[-1], *elements[-1].iterancestors()] if elements else []
            del elements  # lxml frees a node at once only if Python holds none of its parts
            for child, parent in itertools.pairwise(read):
                del parent[: parent.index(child)]
    except etree.XMLSyntaxError as error:
        raise CCLError(
            f"{path} is not well-formed XML ({error.msg}); correct that place, or export it again."
        ) from None


def _segment_text(segment: Any, path: Path, codes: dict[str, str]) -> str:
    """Return a segment's text with its placeholders, without formatting, and with a space for each break."""
    return _GAP_BETWEEN_WORDS.sub(" ", "".join(_segment_parts(segment, path, codes))).replace(_GAP, "")


def _segment_parts(element: Any, path: Path, codes: dict[str, str]) -> Iterator[str]:
    """Yield the pieces of an element's text in order. `codes` holds XLIFF 2's original codes by their ids."""
    yield element.text or ""
    for child in element:
        if not isinstance(child.tag, str):
            raise CCLError(
                f"{path}, line {element.sourceline}, has the entity {quoted(child.name)}; write the character itself."
            )
        name = child.tag.rpartition("}")[2]
        if name in _PAIRED_CODES | _LONE_CODES:
            code = "".join([child.text or "", *(each.tail or "" for each in child)])
            code = code or codes.get(child.get("dataRef")) or child.get("equiv-text") or child.get("equiv") or ""
            kind = child.get("ctype") or child.get("subType", "").removeprefix("xlf:") or child.get("type", "")
            if _BREAK.search(code) or _BREAK.search(kind):
                yield " "
            elif name in _LONE_CODES:
                yield html.unescape(_MARKUP.sub("", code)) or _GAP * (not code or code.endswith("/>"))
        elif name == "cp":  # XLIFF 2's control character
            yield " "
        elif child.get("mtype") != "x-sdl-deleted":
            yield from _segment_parts(child, path, codes)
        yield child.tail or ""
