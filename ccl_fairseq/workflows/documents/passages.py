"""Turning text with markup into lines for the `Translator`, and putting the markup back into their translations."""

import html
import itertools
import re
from collections.abc import Callable, Iterable, Iterator

from ...data.pairs.sides import language_named
from ...errors import CCLError, quoted

Translate = Callable[[list[str]], list[str]]
# A role, and the file's own characters. Besides "text" there is markup that "opens" or "closes", that stands for a
# "word", or that is "silent". A passage ends at a "stop", and a sentence goes on after a "wrap".
Token = tuple[str, str]

# In plain text, a line that starts in lower case goes on with the last. Other line ends, tabs and columns stop it.
LAYOUT = r"(?P<wrap>(?<=[\w,]) ?\n[ \t]*(?=[a-z\xe0-\xff\u03ac-\u03ce\u0430-\u045f]))|(?P<stop>\s{3,}|[\n\t\r])"
_STAND_IN = re.compile(r"(</?ccl\d+/?>|\{ccl\d+\})")


def tokenize(text: str, markup: re.Pattern[str]) -> Iterator[Token]:
    """Cut a text at its markup, whose roles are the names of the pattern's groups."""
    start = 0
    for found in markup.finditer(text):
        yield from [("text", text[start : found.start()]), (found.lastgroup or "silent", found[0])]
        start = found.end()
    yield "text", text[start:]


def translate_tokens(texts: Iterable[Iterable[Token]], translate: Translate, *, escaped: bool) -> list[str]:
    """Return each text's translation, with all its markup. `escaped` says whether the text spells & and < as in XML."""
    runs = (itertools.groupby(text, lambda token: token[0] == "stop") for text in texts)
    rows = [[_Passage(list(tokens), escaped) for _, tokens in row] for row in runs]
    found = iter(translate([passage.line for row in rows for passage in row if passage.line]))
    return ["".join(each.restore(next(found)) if each.line else each.written for each in row) for row in rows]


def without_markup(line: str) -> str:
    """Return a line as it is shown to a person."""
    return _STAND_IN.sub(lambda tag: "\u2026" * tag[0].startswith("{"), line)


def check_language(named: str | None, lang: str) -> None:
    """Refuse a document that names another source or target language than the model's."""
    if len({language_named(named or ""), language_named(lang)} - {None}) > 1:
        raise CCLError(f"it names {quoted(named or '')} where the model has {lang}")


class _Passage:
    """The tokens between two stops, as a line in which numbered tags and placeholders stand for the markup."""

    def __init__(self, tokens: list[Token], escaped: bool) -> None:
        self.written, self._escaped = "".join(written for _, written in tokens), escaped
        self._markup: dict[str, str] = {}
        self._wraps: list[tuple[int, str]] = []
        # Tags around the whole passage are left out of the line, so that a memory finds it.
        words = [at for at, (role, text) in enumerate(tokens) if role == "word" or (role == "text" and text.strip())]
        is_plain = words and not any(role in ("opens", "closes") for role, _ in tokens[words[0] : words[-1]])
        start, end = (words[0], words[-1] + 1) if is_plain else (0, len(tokens))
        before, after = ("".join(written for _, written in edge) for edge in (tokens[:start], tokens[end:]))
        line, opened = "", []
        for role, written in tokens[start:end]:
            if role in ("text", "wrap"):
                self._wraps += [(len(line), written)] * (role == "wrap")
                line += html.unescape(written) if escaped else written
                continue
            name = f"ccl{len(self._markup)}"
            opened += [name] * (role == "opens")
            tag = f"</{opened.pop()}>" if role == "closes" and opened else f"<{name}/>"
            tag = {"opens": f"<{name}>", "word": f"{{{name}}}"}.get(role, tag)
            self._markup[tag] = written
            line += tag
        self._edges = before + line[: len(line) - len(line.lstrip())], line[len(line.rstrip()) :] + after
        self.line = " ".join(line.split()) if any(map(str.isalpha, without_markup(line))) else ""

    def restore(self, translation: str) -> str:
        """Return a translation as the file spells it, with its lines wrapped about where the source's were."""
        text = translation or self.line
        for place, wrap in self._wraps:
            between_tags = self.line[place - 1 : place + 2] == "> <" and "> <" in text  # as when each line has its <i>
            if spaces := [
                each.start() for each in re.finditer("(?<=>) <" if between_tags else r"(?<=\S) (?=\S)", text)
            ]:
                at = min(spaces, key=lambda space: abs(space / len(text) - place / len(self.line)))
                text = text[:at] + wrap + text[at + 1 :]
        parts = ((part, html.escape(part, quote=False) if self._escaped else part) for part in _STAND_IN.split(text))
        return "".join(self._markup.get(*part) for part in parts).join(self._edges)
