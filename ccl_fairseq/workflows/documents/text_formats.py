"""Subtitles, gettext and HTML. Translations are spliced into the file's own text, so all else stays as written."""

import contextlib
import itertools
import re
from html.parser import HTMLParser

from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural
from polib import escape, unescape

from ...data.pairs.sides import Direction
from ...data.pairs.structured import parse_gettext
from ...errors import CCLError, note, quoted
from .passages import LAYOUT, Token, Translate, check_language, tokenize, translate_tokens

_TIMES = r"[ \t]*[-\d:.,]+[ \t]*-->.*"
# A cue's text ends at a blank line, or where the next cue starts without one.
_CUE = re.compile(rf"^({_TIMES}\n(?:[ \t]+\n)?)((?:(?!(?:\d+[ \t]*\n)?{_TIMES})[ \t]*\S.*\n?)*)", re.MULTILINE)
_DASH, _TAG = r"[-\u2010-\u2015♪]", r"(?:<[^<>\n]*>|\{\\[^{}\n]*\})"
_SPEAKER = r"[A-Z]{2,}(?: [A-Z\d]+)?:(?= .*[a-z])"
# A line of a cue goes on in the next, unless it ends a sentence or another speaker starts there.
_CUE_MARKUP = re.compile(
    rf"(?P<wrap>(?<![!?。\]♪])(?<![a-z]{{3}}\.)\n(?!{_TAG}*(?:{_DASH}|\[|<v\b|[A-Z][A-Z ]+:)|\Z))"
    rf"|(?P<stop>\n|<v\b[^<>\n]*>|</v>|(?<![^\n>}}])(?:(?:{_DASH}+ *)?{_SPEAKER}|{_DASH}+ *))"
    rf"|(?P<closes></\w+>)|(?P<opens><[A-Za-z][^<>\n]*>)|<\d[\d:.]*>|\{{\\[^{{}}\n]*\}}"
)
_STRINGS = r'(?:\s*".*")+\s*'
_EMPTY_ENTRY = re.compile(
    rf"^(?P<comments>(?:#(?!~).*\n)*)(?P<source>(?:msgctxt{_STRINGS})?msgid(?P<singular>{_STRINGS})"
    rf'(?:msgid_plural(?P<plural>{_STRINGS}))?)(?:\s*msgstr(?:\[\d+\])?(?:\s*"")+)+(?!\s*(?:"|msgstr))',
    re.MULTILINE,
)
_PLACE_FOR_FLAG = re.compile(r"^#,(?:\s*fuzzy\b,?)?|^(?=#\|)|\Z", re.MULTILINE)
# &Open and E_xit have an access key, and R&D has none.
_ACCESS_KEY = re.compile(r"((?:[^&_\s]+ ){0,4}(?:[A-Z][a-z]*(?=.[a-z]))?)([&_])([A-Za-z][^&_;]{0,40})")

_INLINE_CODE = {"code", "kbd", "samp", "tt", "var"}
_INLINE = {"a", "abbr", "b", "bdi", "big", "cite", "del", "dfn", "em", "font", "i", "img", "ins", "mark", "nobr", "q"}
_INLINE |= {"label", "s", "small", "span", "strike", "strong", "sub", "sup", "time", "u", "wbr", *_INLINE_CODE}
_NOT_PROSE = {"math", "pre", "script", "style", "svg", "textarea", *_INLINE_CODE}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
_END_OF_MENU_ITEM = re.compile(r"</(a|label)>(?=(?:[\s|/·•»-]|&\w+;)*<\1\b)", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""(?<![\w:-])([\w:-]+)(\s*=\s*)("[^"]*"|'[^']*')""")
_SHOWN = {"alt", "aria-label", "placeholder", "title"}
_SHOWN_BY_KIND = {
    "meta description": {"content"},
    **{f"input {kind}": {"value"} for kind in ("submit", "reset", "button")},
}


def translate_subtitles(text: str, translate: Translate, _direction: Direction) -> str:
    """Translate each cue of an SRT or WebVTT file."""
    is_vtt, cues = text.lstrip().startswith("WEBVTT"), [cue[2] for cue in _CUE.finditer(text)]
    if not cues and not is_vtt:
        raise CCLError("it has no line of times such as 00:00:01,000 --> 00:00:03,500")
    found = iter(translate_tokens((tokenize(cue, _CUE_MARKUP) for cue in cues), translate, escaped=is_vtt))
    return _CUE.sub(lambda cue: cue[1] + next(found), text)


def translate_gettext(text: str, translate: Translate, direction: Direction) -> str:
    """Translate the empty entries of a .po or .pot file, and mark them as fuzzy."""
    with contextlib.suppress(ValueError, UnknownLocaleError):  # a template leaves this to its translator
        text = text.replace("nplurals=INTEGER; plural=EXPRESSION;", str(get_plural(direction[1])), 1)
    catalogue, one, many = parse_gettext(text)
    check_language(catalogue.metadata.get("Language"), direction[1])
    for half in catalogue:
        if not half.obsolete and any(texts := half.msgstr_plural.values()) and not all(texts):
            note(f"{quoted(half.msgid)} has only some of its plural forms, and is kept; empty all to translate it.")
    forms = range(int([*re.findall(r"nplurals *= *(\d)", catalogue.metadata.get("Plural-Forms", "")), 2][0]))
    written = [each or "" for entry in _EMPTY_ENTRY.finditer(text) for each in entry.group("singular", "plural")]
    messages = [unescape("".join(re.findall(r'"(.*)"', strings))) for strings in written]
    marks = set(re.findall(r'[ "]([&_])[A-Za-z]', text))  # where no word starts with one, File_name has no key
    keys = [key if key and key[2] in marks else None for key in map(_ACCESS_KEY.fullmatch, messages)]
    plain = (key[1] + key[3] if key else message for message, key in zip(messages, keys, strict=True))
    found = translate_tokens((tokenize(message, re.compile(LAYOUT)) for message in plain), translate, escaped=False)
    keyed = (
        re.sub(r"(?<!\S)(?=[^\W\d_])", key[2] if key else "", each, count=1)
        for each, key in zip(found, keys, strict=True)
    )

    def fill(entry: re.Match[str]) -> str:
        singular, plural = map(escape, itertools.islice(keyed, 2))
        lines = "\n".join(f'msgstr[{form}] "{singular if form == one != many else plural}"' for form in forms)
        flagged = _PLACE_FOR_FLAG.sub(lambda at: "#, fuzzy," if at[0] else "#, fuzzy\n", entry["comments"], count=1)
        flagged = flagged.replace("fuzzy,\n", "fuzzy\n")
        return flagged + entry["source"] + (lines if plural else f'msgstr "{singular}"') if singular else entry[0]

    return _EMPTY_ENTRY.sub(fill, text)


def translate_html(pages: list[str], translate: Translate) -> list[str]:
    """Translate the prose of HTML pages or fragments, and the attributes that readers see."""
    parsed = [_Page(page) for page in pages]
    tags = {tag: names for page in parsed for tag, names in page.tags.items()}
    shown = [(tag, each) for tag in tags for each in _ATTRIBUTE.finditer(tag) if each[1].lower() in tags[tag]]
    values = translate_tokens(([("text", each[3][1:-1])] for _, each in shown), translate, escaped=True)
    filled: dict[str, str] = {}
    for (tag, each), value in reversed(list(zip(shown, values, strict=True))):
        now, written = filled.get(tag, tag), value.replace('"', "&quot;")
        filled[tag] = f'{now[: each.start(3)]}"{written}"{now[each.end() :]}'
    texts = (
        [(role, filled.get(each, each) if each in page.tags else each) for role, each in page.tokens] for page in parsed
    )
    return translate_tokens(texts, translate, escaped=True)


class _Page(HTMLParser):
    """A page's `tokens`, which joined are the page again, and the attributes to translate in its start `tags`."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.tags: dict[str, set[str]] = {}
        self._lines = [0, *(found.end() for found in re.finditer("\n", page))]
        self._starts = [("stop", 0)]
        self._open = [("", False)]  # the open elements, and whether each one's content stays as it is
        self.feed(page)
        self.close()
        spans = itertools.pairwise([*self._starts, ("", len(page))])
        self.tokens: list[Token] = []
        gaps = {found.end() for found in _END_OF_MENU_ITEM.finditer(page)}
        for (role, start), (_, end) in spans:
            self.tokens += [("stop", "")] * (start in gaps)
            self.tokens.append(("stop" if start in gaps and role == "text" else role, page[start:end]))

    def _start_token(self, role: str, tag: str = "span", stays: bool = False) -> None:
        role = "stop" if tag not in _INLINE else "word" if stays else role
        if not role == self._starts[-1][0] == "word":
            self._starts.append((role, self._lines[self.getpos()[0] - 1] + self.getpos()[1]))

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag == self._open[-1][0] and tag in ("p", "li", "dd", "dt", "td", "th", "option"):  # these need no end tag
            self._open.pop()
        asked = "no" if "notranslate" in (dict(attrs).get("class") or "").split() else dict(attrs).get("translate")
        stays = asked != "yes" and (asked == "no" or tag in _NOT_PROSE or self._open[-1][1])
        self._start_token("silent" if tag in _VOID else "opens", tag, stays)
        self._open += [(tag, stays)] * (tag not in _VOID)
        kind = f"{tag} {dict(attrs).get('type' if tag == 'input' else 'name')}"
        shown = _SHOWN | _SHOWN_BY_KIND.get(kind, set())
        self.tags |= {} if stays else {self.get_starttag_text() or "": shown}

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        depth = len(self._open)
        self.handle_starttag(tag, attrs)
        del self._open[depth:]

    def handle_endtag(self, tag: str) -> None:
        depth = next((at for at in range(len(self._open) - 1, 0, -1) if self._open[at][0] == tag), 0)
        self._start_token("closes" if depth else "silent", tag, self._open[depth][1])
        del self._open[depth or len(self._open) :]

    def handle_data(self, data: str) -> None:
        self._start_token("text", stays=self._open[-1][1])

    def handle_comment(self, data: str) -> None:
        self._start_token("silent", stays=self._open[-1][1])

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]
