"""Subtitles, gettext and HTML. Translations are spliced into the file's own text, so all else stays as written."""

import contextlib
import itertools
import re
from html.parser import HTMLParser

from babel.core import UnknownLocaleError
from babel.messages.plurals import get_plural
from polib import escape, unescape

from ...data.pairs.structured import parse_gettext
from ...errors import CCLError
from .passages import LAYOUT, Token, Translate, check_target, tokenize, translate_tokens

_TIMES = r"[ \t]*[-\d:.,]+[ \t]*-->.*"
# A cue's text ends at a blank line, or where the next cue starts without one.
_CUE = re.compile(rf"^({_TIMES}\n(?:[ \t]+\n)?)((?:(?!(?:\d+[ \t]*\n)?{_TIMES})[ \t]*\S.*\n?)*)", re.MULTILINE)
_DASH, _TAG = r"[-\u2010-\u2015♪]", r"(?:<[^<>\n]*>|\{\\[^{}\n]*\})"
# A line of a cue goes on in the next, unless it ends a sentence or another speaker starts there.
_CUE_MARKUP = re.compile(
    rf"(?P<wrap>(?<![!?。\]♪])(?<![a-z]{{3}}\.)\n(?!{_TAG}*(?:{_DASH}|\[|<v\b|[A-Z][A-Z ]+:)|\Z))"
    rf"|(?P<stop>\n|<v\b[^<>\n]*>|</v>|(?<![^\n>}}]){_DASH}+ *)"
    rf"|(?P<closes></\w+>)|(?P<opens><[A-Za-z][^<>\n]*>)|<\d[\d:.]*>|\{{\\[^{{}}\n]*\}}"
)
_STRINGS = r'(?:\s*".*")+\s*'
_EMPTY_ENTRY = re.compile(
    rf"^(?P<comments>(?:#(?!~).*\n)*)(?P<source>(?:msgctxt{_STRINGS})?msgid(?P<singular>{_STRINGS})"
    rf'(?:msgid_plural(?P<plural>{_STRINGS}))?)(?:\s*msgstr(?:\[\d+\])?(?:\s*"")+)+(?!\s*(?:"|msgstr))',
    re.MULTILINE,
)
_PLACE_FOR_FLAG = re.compile(r"^#,(?:\s*fuzzy\b,?)?|^(?=#\|)|\Z", re.MULTILINE)
_ACCESS_KEY = re.compile(r"((?:[^&_\s]+ ){0,4}(?:[A-Z][a-z]*)?)([&_])([A-Za-z][^&_;]{0,40})")  # &Open, E_xit

_INLINE_CODE = {"code", "kbd", "samp", "tt", "var"}
_INLINE = {"a", "abbr", "b", "bdi", "big", "cite", "del", "dfn", "em", "font", "i", "img", "ins", "mark", "nobr", "q"}
_INLINE |= {"s", "small", "span", "strike", "strong", "sub", "sup", "time", "u", "wbr", *_INLINE_CODE}
_NOT_PROSE = {"math", "pre", "script", "style", "svg", "textarea", *_INLINE_CODE}
_VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source", "track", "wbr"}
# The value of any other attribute is matched too, so that nothing inside it is taken for one of these.
_SHOWN_ATTRIBUTE = re.compile(r"""(\s(?i:alt|aria-label|placeholder|title)\s*=\s*)?(?:"([^"]*)"|'([^']*)')""")


def translate_subtitles(text: str, translate: Translate, _target: str) -> str:
    """Translate each cue of an SRT or WebVTT file."""
    is_vtt, cues = text.lstrip().startswith("WEBVTT"), [cue[2] for cue in _CUE.finditer(text)]
    if not cues and not is_vtt:
        raise CCLError("it has no line of times such as 00:00:01,000 --> 00:00:03,500")
    found = iter(translate_tokens((tokenize(cue, _CUE_MARKUP) for cue in cues), translate, escaped=is_vtt))
    return _CUE.sub(lambda cue: cue[1] + next(found), text)


def translate_gettext(text: str, translate: Translate, target: str) -> str:
    """Translate the empty entries of a .po or .pot file, and mark them as fuzzy."""
    with contextlib.suppress(ValueError, UnknownLocaleError):  # a template leaves this to its translator
        text = text.replace("nplurals=INTEGER; plural=EXPRESSION;", str(get_plural(target)), 1)
    catalogue, one, many = parse_gettext(text)
    check_target(catalogue.metadata.get("Language"), target)
    forms = range(int([*re.findall(r"nplurals *= *(\d)", catalogue.metadata.get("Plural-Forms", "")), 2][0]))
    written = [each or "" for entry in _EMPTY_ENTRY.finditer(text) for each in entry.group("singular", "plural")]
    messages = [unescape("".join(re.findall(r'"(.*)"', strings))) for strings in written]
    keys = list(map(_ACCESS_KEY.fullmatch, messages))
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
    attributes = (each for page in parsed for tag in page.tags for each in _SHOWN_ATTRIBUTE.findall(tag))
    shown = sorted({one or other for name, one, other in attributes if name})
    values = translate_tokens(([("text", each)] for each in shown), translate, escaped=True)
    found = {old: new.replace('"', "&quot;") for old, new in zip(shown, values, strict=True)}

    def fill(attribute: re.Match[str]) -> str:
        name, one, other = attribute.groups("")
        return f'{name}"{found[one or other]}"' if name else attribute[0]

    texts = (
        [
            (role, _SHOWN_ATTRIBUTE.sub(fill, written) if written in page.tags else written)
            for role, written in page.tokens
        ]
        for page in parsed
    )
    return translate_tokens(texts, translate, escaped=True)


class _Page(HTMLParser):
    """A page's `tokens`, which joined are the page again, and the start `tags` whose attributes may be translated."""

    def __init__(self, page: str) -> None:
        super().__init__()
        self.tags: set[str] = set()
        self._lines = [0, *(found.end() for found in re.finditer("\n", page))]
        self._starts = [("stop", 0)]
        self._open = [("", False)]  # the open elements, and whether each one's content stays as it is
        self.feed(page)
        self.close()
        spans = itertools.pairwise([*self._starts, ("", len(page))])
        self.tokens: list[Token] = [(role, page[start:end]) for (role, start), (_, end) in spans]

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
        self.tags |= set() if stays else {self.get_starttag_text() or ""}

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
