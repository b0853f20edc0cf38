"""Which of a file's columns, keys or language tags holds which language."""

import functools
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from ...errors import CCLError, quoted
from ...files.names import bare, words_of
from ..options import Layout

Direction = tuple[str, str]  # the source's language and the target's
Unit = tuple[int, dict[str, str]]  # a line's number, and its text in each language

_ROLES = (
    {"source", "src", "input", "original", "sentence1"},
    {"target", "tgt", "trg", "output", "translation", "translated", "reference", "sentence2"},
)
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "segments", "phrase", "phrases", "string"}
_CODE = re.compile(r"([a-z]{2,3})(?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*", re.IGNORECASE)  # en, en-US, eng_Latn


@dataclass(frozen=True)
class Sides:
    directions: tuple[Direction, ...]
    layout: Layout

    def __str__(self) -> str:
        return " or ".join(map(" and ".join, self.directions))

    def among(self, names: Sequence[str], owner: object) -> dict[str, int]:
        """Each language that one of the names stands for, and that name's position."""
        found = {}
        for lang in dict.fromkeys(lang for direction in self.directions for lang in direction):
            fits = [self._fit(name, lang) for name in names]
            best = [index for index, fit in enumerate(fits) if fit and fit == max(fits)]
            if best[1:]:
                raise CCLError(
                    f"{owner} has both {quoted(names[best[0]])} and {quoted(names[best[1]])} for {lang}; "
                    "name the two that you mean with --columns SOURCE,TARGET."
                )
            if best:
                found[lang] = best[0]
        # A name such as en may be the best for both en-US and en-GB.
        return found if len(set(found.values())) == len(found) else {}

    def suffice(self, langs: Collection[str]) -> bool:
        return any(source in langs and target in langs for source, target in self.directions)

    def _fit(self, name: str, lang: str) -> int:
        role = self.directions[0].index(lang) if len(self.directions) == 1 else None
        if self.layout.columns and role is not None:
            wanted = self.layout.columns[role]
            return (name.strip() == wanted) + (bare(name) == bare(wanted) != "")
        if bare(name) == bare(lang):
            return 3
        if (language := language_named(name)) and language == language_named(lang):
            return 0 if _are_other_variants(name, lang) else 2
        words = set(words_of(name)) - _FILLERS
        return int(role is not None and len(words) == 1 and words <= _ROLES[role])


def _are_other_variants(name: str, lang: str) -> bool:
    """As zh-CN and zh-TW are, or sr_Latn and sr_Cyrl."""
    if not all(_CODE.fullmatch(each.strip()) for each in (name, lang)):
        return False
    ours, theirs = ({len(tag): tag for tag in re.split("[-_]", each.strip().lower())[1:]} for each in (name, lang))
    return any(ours[kind] != theirs[kind] for kind in ours.keys() & theirs.keys())


@functools.lru_cache(4096)
def language_named(name: str) -> str | None:
    """The same for de, de-AT, deu, text_de, German, Deutsch and "Target (de)". None for what names no language."""
    if len(name) > 40:
        return None
    known = _languages()
    if (code := _CODE.fullmatch(name.strip())) and code[1].lower() in known:
        return known[code[1].lower()]
    words = [word for word in words_of(name) if word not in _FILLERS.union(*_ROLES)]
    unbracketed = bare(name.partition("(")[0])
    return known.get("".join(words)) or known.get(unbracketed)


@functools.cache
def _languages() -> dict[str, str]:
    """From each code and English name, and the native names of the commonest languages, to a code."""
    from babel.core import Locale, get_global

    english = {code: name for code, name in Locale("en").languages.items() if "_" not in code}
    aliases = {alias: code.partition("_")[0] for alias, code in get_global("language_aliases").items()}
    native = {Locale(code).languages[code]: code for code in ("de", "es", "fr", "it", "nl", "pl", "pt", "ru", "zh")}
    names = {bare(name): code for name, code in (*zip(english.values(), english, strict=True), *native.items())}
    return names | aliases | {code: code for code in english}
