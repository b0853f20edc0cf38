"""Which of a model's codes a user means: de, deu, de_DE and deu_Latn are one language."""

import functools
import re
from collections.abc import Collection
from difflib import SequenceMatcher

from babel.core import Locale, get_global

from ...evaluation.scores.metrics import parse_pair

_BEFORE_TARGET = re.compile(r"-(?=[a-z]{2,3}(?:$|[-_]))")
_NEAREST = 5


def split_pair(pair: str) -> tuple[str, str]:
    """As `parse_pair` does, but each side keeps its script or region."""
    parse_pair(pair)
    source, target = _BEFORE_TARGET.split(pair if _BEFORE_TARGET.search(pair) else pair.lower(), maxsplit=1)
    return source, target


@functools.cache
def english_names() -> dict[str, str]:
    return {code: name for code, name in Locale("en").languages.items() if "_" not in code}


@functools.cache
def language_of(code: str) -> str:
    """The shortest ISO code, of any other or of the English name."""
    if named := [iso for iso, name in english_names().items() if name == code]:
        return named[0]
    language = _parts(code)[0]
    alias = get_global("language_aliases").get(language, language)
    return language if "_" in alias else alias


def english_name(code: str) -> str | None:
    names = english_names()
    return code if code in names.values() else names.get(_parts(code)[0]) or names.get(language_of(code))


def is_bare(code: str) -> bool:
    """Without a script or a region."""
    return len(_parts(code)) == 1


def script_of(code: str) -> str | None:
    """The one that it names, or else the usual one in its region."""
    language, variant, likely = language_of(code), _parts(code)[-1], get_global("likely_subtags")
    if not is_bare(code) and len(variant) == 4:
        return variant.title()
    usual = likely.get(f"{language}_{variant.upper()}") or likely.get(language)
    return usual and usual.split("_")[1]


def matching(typed: str, codes: Collection[str]) -> list[str]:
    """Those that it may stand for. A code in another script than the one typed is not among them."""
    if exact := [code for code in codes if _parts(code) == _parts(typed)]:
        return exact[:1]
    same = [code for code in codes if language_of(code) == language_of(typed)]
    in_script = [code for code in same if script_of(code) == script_of(typed)]
    return in_script or [code for code in same if is_bare(code) or is_bare(typed)]


def nearest(typed: str, codes: Collection[str]) -> str:
    """For a message."""

    def likeness(code: str) -> tuple[bool, float]:
        ours, theirs = ({_parts(each)[0], language_of(each)} for each in (typed, code))
        ratios = (
            SequenceMatcher(None, one, other).ratio() + (one[:2] == other[:2]) for one in ours for other in theirs
        )
        return language_of(code) == language_of(typed), max(ratios)

    best = sorted(sorted(codes), key=likeness, reverse=True)[:_NEAREST]
    return ", ".join(f"{code} ({name})" if (name := english_name(code)) else code for code in best)


def _parts(code: str) -> list[str]:
    return re.split("[-_]", code.strip().lower())
