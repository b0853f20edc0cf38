"""Finding which of a file's columns, keys or language tags holds which language."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from babel.core import Locale, get_global
from babel.localedata import locale_identifiers

from ...errors import CCLError, note, note_unused, quoted
from ...files.field_names import bare, words_of
from ..languages import english_names
from ..options import Layout

Direction = tuple[str, str]  # the source's language and the target's
Record = tuple[int, tuple[str, ...], Sequence[Any]]  # a line's number, the names of its fields, and their values
Unit = tuple[int, dict[str, Any]]  # a line's number, and its text in each language

# The words that name the source's field and the target's.
_ROLES = tuple(
    set(words_of(words))
    for words in (
        "source src input original sentence1 Quelle Quelltext Ausgangstext origen origine fuente оригинал 原文",
        "target tgt trg output translation translated reference sentence2 Ziel Zieltext Übersetzung cible traduction "
        "destino traducción traduzione tradução перевод 译文 訳文",
    )
)
_ROLE_WORDS = _ROLES[0] | _ROLES[1]
_FILLERS = {"text", "texts", "sentence", "sentences", "segment", "segments", "phrase", "phrases", "string"}
_FILLERS |= {"texte", "texto", "satz"}
# The names of fields that give a row's source language, its target language, both, or one of the two.
_LANGUAGE_FIELD = re.compile(
    r"(?P<source>(?:source|src|from)(?:lang|language|locale)(?:code|id)?|lang(?:uage)?(?:1|source|src))"
    r"|(?P<target>(?:target|tgt|trg|to)(?:lang|language|locale)(?:code|id)?|lang(?:uage)?(?:2|target|tgt|trg))"
    r"|(?P<both>lp|direction|lang(?:uage)?pair)|(?P<either>lang|language|locale)"
)
# en, en-US, eng_Latn, es-419, sr@latin, and the EU's PL-01.
_CODE = re.compile(
    r"([a-z]{2,3})((?:[-_](?:[a-z]{2}|[a-z]{4}|\d{3}))*)(?:[-_]\d\d|[-_]\d{4}|-x-.+|@\w+)?", re.IGNORECASE
)


@dataclass(frozen=True)
class Sides:
    """The directions that a user asked for, and the means to find their languages among a file's fields."""

    directions: tuple[Direction, ...]
    layout: Layout

    def __str__(self) -> str:
        return " or ".join(map(" and ".join, self.directions))

    def suffice(self, langs: Collection[str]) -> bool:
        """Return whether these languages include both sides of a direction."""
        return any(source in langs and target in langs for source, target in self.directions)

    def positions(self, names: Sequence[str], owner: object) -> dict[str, int]:
        """Return the index of the name that stands for each language, for those languages that one stands for."""
        found = self._match_fields(names, owner, in_any_language=False)
        if not self.suffice(found) and may_be_header(names):  # the names in every language take a moment to load
            return self._match_fields(names, owner, in_any_language=True)
        return found

    def is_header(self, names: Sequence[str], owner: object) -> bool:
        """Return whether these column names locate both sides of a pair, directly or through language columns."""
        if self._language_fields(tuple(names)) and self._text_fields(names, owner):
            return True
        return self.suffice(self.positions(names, owner))

    def units(self, records: Iterable[Record], path: Path, kind: str) -> Iterator[Unit]:
        """Yield each record's values by language. `kind` is the format's word for a field, such as "column"."""
        language_fields = functools.cache(self._language_fields)
        known: dict[tuple[tuple[str, ...], tuple[str, ...]], dict[str, int]] = {}
        skipped: Counter[str] = Counter()
        for line, names, values in records:
            fields = language_fields(names)
            tags = tuple(str(values[index] or "").strip() for index in fields) if fields else ()
            if (found := known.get((names, tags))) is None:
                found = known[names, tags] = self._positions_in_row(names, tags, f"{path}, line {line},")
            if any(tags) and not self.suffice(found):
                skipped[" to ".join(tags)] += 1
            else:
                yield line, {lang: values[index] for lang, index in found.items()}
        present = dict.fromkeys(name for names, _ in known for name in names if name)
        if known and not any(map(self.suffice, known.values())):
            shown = ", ".join(map(quoted, list(skipped or present)[:8]))
            raise CCLError(
                f"{path} has no {'rows' if skipped else f'{kind}s'} for {self}, but {shown}; correct -s and -t"
                + ("." if skipped else ", or name two with --columns SOURCE,TARGET.")
            )
        used = {names[at] for (names, _), found in known.items() for at in (*found.values(), *language_fields(names))}
        note_unused(path, kind, (name for name in present if name not in used))
        if skipped:
            shown = ", ".join(map(quoted, list(skipped)[:8]))
            note(f"{path}: rows in other languages, such as {shown}, are not used ({skipped.total():,} in all).")

    def _language_fields(self, names: tuple[str, ...]) -> dict[int, str]:
        """Return the fields that name each row's own languages, with the group of `_LANGUAGE_FIELD` that each fits."""
        langs = itertools.chain(*self.directions)
        named = {lang for lang in langs if any(_language_fit(name, lang, False) for name in names)}
        if self.suffice(named | _ROLE_WORDS):  # the names say it all, or -s src -t tgt asks for no language
            return {}
        matches = (_LANGUAGE_FIELD.fullmatch(bare(name)) for name in names)
        return {index: str(found.lastgroup) for index, found in enumerate(matches) if found}

    def _text_fields(self, names: Sequence[str], owner: object) -> dict[str, int]:
        """Return the indices of the fields that are named as "source" and "target", and not by a language."""
        found = replace(self, directions=(("source", "target"),))._match_fields(names, owner, in_any_language=False)
        return {role: index for role, index in found.items() if not language_named(names[index])}

    def _positions_in_row(self, names: tuple[str, ...], tags: tuple[str, ...], owner: str) -> dict[str, int]:
        """Return `positions` for a row whose language fields hold these tags, which then name its text fields."""
        langs = {role: tag for role, tag in zip(self._language_fields(names).values(), tags, strict=True) if tag}
        both = re.split(r"\s*(?:->|[-→>|2])\s*", langs.get("both", ""))
        if len(both) == 2 and all(map(_CODE.fullmatch, both)):
            langs = {"source": both[0], "target": both[1]} | langs
        if _CODE.fullmatch(either := langs.get("either", "")) or language_named(either):
            is_source = any(_language_fit(either, source, True) for source, _ in self.directions)
            langs.setdefault("source" if is_source else "target", either)
        texts = self._text_fields(names, owner) if langs else {}
        renamed = {index: langs[role] for role, index in texts.items() if langs.get(role, "auto") != "auto"}
        if not renamed:
            return self.positions(names, owner)
        if self.layout.columns and len(texts) == 2:
            names = tuple({index: role for role, index in texts.items()}.get(at, "") for at in range(len(names)))
        if len(set(renamed.values())) < len(renamed):  # from a language into itself
            return {}
        labels = [renamed.get(index, name) for index, name in enumerate(names)]
        return Sides(self.directions, Layout()).positions(labels, owner)

    def _match_fields(self, names: Sequence[str], owner: object, in_any_language: bool) -> dict[str, int]:
        found = {}
        for lang in dict.fromkeys(lang for direction in self.directions for lang in direction):
            fits = [self._fit(name, lang, in_any_language) for name in names]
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

    def _fit(self, name: str, lang: str, in_any_language: bool) -> int:
        """Rate how surely a name stands for a language, from 0 for not at all."""
        role = next((side for side in (0, 1) if all(each[side] == lang for each in self.directions)), None)
        if self.layout.columns and role is not None:
            wanted = self.layout.columns[role]
            return (name.strip() == wanted) + (bare(name) == bare(wanted) != "")
        words = set(words_of(name)) - _FILLERS
        is_role = role is not None and len(words) == 1 and words <= _ROLES[role]
        return _language_fit(name, lang, in_any_language) or int(is_role)


def may_be_header(names: Sequence[str]) -> bool:
    """Return whether at least two cells are short enough for names, and no cell ends as a sentence does."""
    are_sentences = any(name.endswith((*".!?。",)) and " " in name for name in names)
    return not are_sentences and sum(0 < len(name.split()) < 4 for name in names) > 1


def _language_fit(name: str, lang: str, in_any_language: bool) -> int:
    """Return 3 if a name is the language's code as given, 2 if it is another name of that language, and else 0."""
    if bare(name) == bare(lang):
        return 3
    language = language_named(name, in_any_language)
    if not language or language != language_named(lang):
        return 0
    # zh-CN is not zh-TW, nor sr_Latn sr_Cyrl. A subtag's length tells a region from a script.
    codes = (_CODE.fullmatch(each.strip().lower()) for each in (name, lang))
    ours, theirs = ({len(tag): tag for tag in re.findall(r"[^-_]+", code[2])} if code else {} for code in codes)
    return 2 * all(ours[kind] == theirs[kind] for kind in ours.keys() & theirs.keys())


@functools.lru_cache(4096)
def language_named(name: str, in_any_language: bool = False) -> str | None:
    """Return "de" for de-AT, deu, text_de, German or "Target (de)", and for Allemand if `in_any_language`."""
    if len(name) > 40:
        return None
    known = _languages_by_code_or_english_name()
    if (code := _CODE.fullmatch(name.strip())) and code[1].lower() in known:
        return known[code[1].lower()]
    words = [word for word in words_of(name) if word not in _FILLERS | _ROLE_WORDS]
    keys = ("".join(words), bare(name.partition("(")[0]), bare(name.partition("(")[2]) if "(" in name else "")
    language = known.get(keys[0]) or known.get(keys[1])
    if language or not in_any_language:
        return language
    return next(filter(None, map(_languages_by_any_name().get, keys)), None)


@functools.cache
def _languages_by_code_or_english_name() -> dict[str, str]:
    english = english_names()
    aliases = {alias: code.partition("_")[0] for alias, code in get_global("language_aliases").items()}
    aliases.pop("src", None)  # an old code of Sardinian
    return {bare(name): code for code, name in english.items()} | aliases | {code: code for code in english}


@functools.cache
def _languages_by_any_name() -> dict[str, str]:
    """Map the `bare` name of each language, in each language that Unicode's CLDR has, to its code."""
    codes: dict[str, str] = {}
    for locale in sorted(each for each in locale_identifiers() if "_" not in each or each == "zh_Hant"):
        names = Locale.parse(locale).languages
        codes |= {name: code.partition("_")[0] for code, name in names.items() if len(code.partition("_")[0]) == 2}
        codes |= {names[locale]: locale} if locale in names else {}
    return {key: code for name, code in codes.items() if (key := bare(name))}
