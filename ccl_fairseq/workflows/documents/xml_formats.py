"""XLIFF and Word, whose trees are changed in place."""

import html
import io
import re
import zipfile
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

from lxml import etree

from ...data.pairs.sides import Direction
from ...data.pairs.structured import UNREVIEWED, UNTRANSLATED_STATES, marked_segments
from ...errors import CCLError
from ...limits import MAX_DOCUMENT_BYTES
from .passages import LAYOUT, Token, Translate, check_language, tokenize, translate_tokens

# A code may hold the original document's own markup, which is no text.
_CODE = r"<(?:\w+:)?(?P<{0}>{1})\b[^>]*(?:/>|>.*?</(?:\w+:)?(?P={0})>)"
_XLIFF_MARKUP = re.compile(
    rf'(?P<word>{_CODE.format("a", "ph|x|cp")}|<(?:\w+:)?mrk\b[^>]*(?:"protected"|translate="no").*?mrk>)'
    rf"|(?P<opens>{_CODE.format('b', 'bpt|bx|sc|sm')}|<(?:\w+:)?(?:g|pc|mrk)\b[^>]*(?<!/)>)"
    rf"|(?P<closes>{_CODE.format('c', 'ept|ex|ec|em')}|</[^>]*>)"
    rf"|(?P<silent>{_CODE.format('d', 'it')}|<[^>]*>)|{LAYOUT}",
    re.DOTALL,
)
_PROLOGUE = re.compile(r"\A(?:\s|<\?.*?\?>|<!--.*?-->|<![^[>]*(?:\[.*?\]\s*)?>)*", re.DOTALL)
_WORD_PARTS = re.compile(r"word/(document|header|footer|footnotes|endnotes)\d*\.xml")
_KEEP_SPACES = ("{http://www.w3.org/XML/1998/namespace}space", "preserve")


def translate_xliff(text: str, translate: Translate, direction: Direction) -> str:
    """Translate the untranslated units of XLIFF 1.2 or 2, and mark them as needing review."""
    root = _parse(text.strip().encode(), "utf-8")
    if etree.QName(root).localname != "xliff":
        raise CCLError("it is not XLIFF")
    is_second = root.get("version", "").startswith("2")
    holders, key = ([root], "trgLang") if is_second else (root.findall("{*}file"), "target-language")
    for holder in holders:
        check_language(holder.get("srcLang") or holder.get("source-language"), direction[0])
        check_language(holder.get(key), direction[1])
        holder.set(key, holder.get(key) or direction[1].replace("_", "-"))
    units = root.findall(".//{*}segment" if is_second else ".//{*}trans-unit")
    pairs = [pair for unit in units for pair in _untranslated(unit, is_second)]
    sources = [_split_tags(source) for source, _ in pairs]
    found = translate_tokens((tokenize(content, _XLIFF_MARKUP) for _, content, _ in sources), translate, escaped=True)
    for (_, element), (start, _, end), content in zip(pairs, sources, found, strict=True):
        parsed = _parse(f"{start}{content}{end}".encode())
        element.text, element[:] = parsed.text, parsed[:]
    return _PROLOGUE.findall(text)[0] + etree.tostring(root, encoding="unicode") + text[len(text.rstrip()) :]


def _untranslated(unit: Any, is_second: bool) -> list[tuple[Any, Any]]:
    """Return the sources in a unit that need translating, each with the element that will hold its translation."""
    settings = {key: value for each in [unit, *unit.iterancestors()][::-1] for key, value in each.items()}
    sources = [each for each in unit.iterchildren("{*}source", "{*}seg-source") if _split_tags(each)[1]]
    if not sources or settings.get("translate") == "no" or settings.get("restype") == "x-gettext-domain-header":
        return []
    if (target := unit.find("{*}target")) is None:
        sources[-1].addnext(target := unit.makeelement(_named_like(unit, "target")))
        target.tail, sources[-1].tail = sources[-1].tail, unit.text
    is_new = target.get("state", unit.get("state")) in UNTRANSLATED_STATES  # it may then hold a copy of the source
    pairs = [
        (source, each)
        for source, each in marked_segments(sources[-1], target) or [(sources[-1], target)]
        if each is not None and _split_tags(each)[1].strip() in ("", is_new and _split_tags(source)[1].strip())
    ]
    (unit if is_second else target).attrib.update(UNREVIEWED[is_second] if pairs else {})
    return pairs


def _split_tags(element: Any) -> tuple[str, str, str]:
    """Return an element's start tag, its content and its end tag, as XML."""
    written = etree.tostring(element, encoding="unicode", with_tail=False)
    written = re.sub(r"<!\[CDATA\[(.*?)\]\]>", lambda text: html.escape(text[1]), written, flags=re.DOTALL)
    start, end = written.index(">") + 1, max(written.index(">") + 1, written.rindex("<"))
    return written[:start], written[start:end], written[end:]


def translate_word(data: bytes, translate: Translate) -> bytes:
    """Translate the body, tables, text boxes, headers, footers and notes of a .docx file."""
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(entry.file_size for entry in archive.infolist()) > MAX_DOCUMENT_BYTES:
            raise CCLError(f"it unpacks to over {MAX_DOCUMENT_BYTES:,} bytes, the limit")
        files = {name: archive.read(name) for name in archive.namelist()}
    roots = {name: _parse(content) for name, content in files.items() if _WORD_PARTS.fullmatch(name)}
    if not roots:
        raise CCLError("it holds no Word document")
    paragraphs = [paragraph for root in roots.values() for paragraph in _find_paragraphs(root)]
    found = translate_tokens((each.tokens for each in paragraphs), translate, escaped=True)
    for paragraph, content in zip(paragraphs, found, strict=True):
        paragraph.fill(_parse(f"<p>{content}</p>".encode()))
    files |= {name: etree.tostring(root, encoding="UTF-8", standalone=True) for name, root in roots.items()}
    with zipfile.ZipFile(packed := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, file in files.items():
            archive.writestr(name, file)
    return packed.getvalue()


def _find_paragraphs(root: Any) -> Iterator["_Paragraph"]:
    """Yield each paragraph, and each link or the like whose text its paragraph cannot take as one phrase."""
    etree.strip_elements(root, "{*}proofErr", "{*}lastRenderedPageBreak", "{*}softHyphen")  # they cut words in two
    for run in list(root.iter(_named_like(root, "r"))):
        for part in [each for each in run if not each.tag.endswith("}rPr")][:0:-1]:
            run.addnext(_run_like(run, part))
    # Word cuts text into runs wherever it was edited, so neighbours that look alike are joined.
    for run in list(root.iter(_named_like(root, "r"))):
        if _look(run) and _look(run) == _look(earlier := run.getprevious()):
            earlier[-1].text = (earlier[-1].text or "") + (run[-1].text or "")
            earlier[-1].set(*_KEEP_SPACES)
            run.getparent().remove(run)
    taken = set[Any]()
    for element in root.iter("*"):
        if any(_look(run) and run[-1] not in taken for run in element):
            yield (paragraph := _Paragraph(element))
            taken.update(paragraph.texts.values())


class _Paragraph:
    """A Word paragraph's `tokens`, in which a tag stands for each child that is not text of the usual format."""

    def __init__(self, element: Any) -> None:
        characters = Counter[str]()
        for run in filter(_look, element):
            characters[_look(run)] += len(run[-1].text or "")
        self._element, self._usual = element, max(filter(_look, element), key=lambda run: characters[_look(run)])
        self._children: dict[str, list[Any]] = {}
        self.texts: dict[str, Any] = {}
        self.tokens: list[Token] = []
        depth = 0
        for child in element:  # a field is several runs, which stay together
            self._children.setdefault(f"t{len(self._children) - (depth > 0)}", []).append(child)
            kinds = [mark.get(_named_like(mark, "fldCharType")) for mark in child.iterfind("{*}fldChar")]
            depth = max(0, depth + kinds.count("begin") - kinds.count("end"))
        for tag, children in self._children.items():
            names = {each.tag.rpartition("}")[2] for child in children for each in child.iter("*")}
            texts = [text for child in children for text in child.iter(_named_like(element, "t"))]
            if names & {"pPr", "br", "cr", "tab", "ptab"} and "drawing" not in names:
                self.tokens.append(("stop", f"<{tag}/>"))
            elif len(texts) != 1 or "p" in names:
                self.tokens.append(("word" if names & {"t", "sym"} and "p" not in names else "silent", f"<{tag}/>"))
            elif _look(children[0]) == _look(self._usual) or (_look(children[0]) and texts[0].text == " "):
                self.tokens.append(("text", html.escape(texts[0].text or "")))
            else:
                self.texts[tag] = texts[0]
                self.tokens += [
                    ("opens", f"<{tag}>"),
                    ("text", html.escape(texts[0].text or "")),
                    ("closes", f"</{tag}>"),
                ]

    def fill(self, translation: Any) -> None:
        """Replace the paragraph's content by the tree of its translated tokens."""
        self._element[:] = self._plain_run(translation.text)
        for node in translation:
            for tag in (each.tag for each in node.iter()):
                self._element.extend(self._children[tag])
                if tag in self.texts:
                    self.texts[tag].text = "".join(node.itertext()) if tag == node.tag else ""
                    self.texts[tag].set(*_KEEP_SPACES)
            self._element.extend(self._plain_run(node.tail))

    def _plain_run(self, text: str | None) -> list[Any]:
        part = self._usual.makeelement(self._usual[-1].tag, dict([_KEEP_SPACES]))
        part.text = text
        return [_run_like(self._usual, part)] if text else []


def _look(run: Any) -> str:
    """Return a key that is equal for runs of text that look alike, and empty for anything else."""
    if run is None or not len(run) or not re.search(r"wordprocessingml.*main\}t$", str(run[-1].tag)):
        return ""
    return repr([(each.tag, each.items()) for each in run.iterfind("{*}rPr/*") if not each.tag.endswith("}lang")])


def _run_like(run: Any, part: Any) -> Any:
    new = run.makeelement(run.tag)
    new.extend([*map(deepcopy, run.iterfind("{*}rPr")), part])
    return new


def _parse(data: bytes, encoding: str | None = None) -> Any:
    """Return the root of an XML file. No entity is expanded."""
    return etree.fromstring(data, etree.XMLParser(encoding=encoding, resolve_entities=False, strip_cdata=False))


def _named_like(element: Any, name: str) -> str:
    """Return a name in an element's namespace."""
    return etree.QName(etree.QName(element).namespace, name).text
