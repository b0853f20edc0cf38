"""Language codes: de, deu, de_DE and deu_Latn are one language. Finding which of a model's codes a user means."""

import functools
import re
from collections.abc import Collection
from difflib import SequenceMatcher

from babel.core import Locale, get_global

from ..errors import CCLError

# After a hyphen, only its capitals tell a region or a script from a language.
_PAIR = re.compile("-".join([r"([a-z]{2,3}(?:_[A-Za-z]+|-[A-Z]{2}|-[A-Z][a-z]{3})?)"] * 2))
_NEAREST = 5
_OWN_CODES = {"ns": "nso"}  # M2M100's for Northern Sotho is in no standard


def split_pair(pair: str) -> tuple[str, str]:
    """Split SRC-TGT into its two codes, each with its script or region."""
    if found := _PAIR.fullmatch(pair) or _PAIR.fullmatch(pair.lower()):
        return found[1], found[2]
    raise CCLError(f"-l takes the source and target languages, such as en-de or en-zh_CN, and not {pair!r}.")


@functools.cache
def english_names() -> dict[str, str]:
    return {code: name for code, name in Locale("en").languages.items() if "_" not in code}


@functools.cache
def language_of(code: str) -> str:
    """Return the shortest ISO code of the language that a code or an English name stands for."""
    if named := [iso for iso, name in english_names().items() if name == code]:
        return named[0]
    language = _subtags(code)[0]
    alias = _OWN_CODES.get(language) or get_global("language_aliases").get(language, language)
    return language if "_" in alias else alias


def english_name(code: str) -> str | None:
    names = english_names()
    return code if code in names.values() else names.get(_subtags(code)[0]) or names.get(language_of(code))


def is_bare(code: str) -> bool:
    """Return whether a code has neither a script nor a region."""
    return len(_subtags(code)) == 1


def script_of(code: str) -> str | None:
    """Return the script that a code names, or else the usual one of its language in its region."""
    language, parts, likely = language_of(code), _subtags(code), get_global("likely_subtags")
    if named := [part for part in parts[1:] if len(part) == 4]:
        return named[0].title()
    usual = likely.get(f"{language}_{parts[-1].upper()}") or likely.get(language)
    return usual and usual.split("_")[1]


def matching_codes(typed: str, codes: Collection[str]) -> list[str]:
    """Return the codes of the language that was typed, in the script that it asks for."""
    aliases = get_global("language_aliases")  # such as fa_AF for prs
    exact = [code for code in codes if _subtags(code) == _subtags(typed)]
    regional = [code for code in codes if not is_bare(typed) and _subtags(aliases.get(code[:3], "")) == _subtags(typed)]
    same = [code for code in codes if language_of(code) == language_of(typed)]
    if len(same) > 1:  # Twi is an alias of Akan, and NLLB has both
        same = [code for code in same if _three_letter_code(code) == _three_letter_code(typed)] or same
    scripts = {"Kore", "Hang"} if script_of(typed) in ("Kore", "Hang") else {script_of(typed)}  # Kore is mostly Hangul
    in_script = [code for code in same if script_of(code) in scripts]
    # A region that keeps the language's usual script leaves the script open, as a bare code does.
    is_open = all(len(part) != 4 for part in _subtags(typed)[1:]) and script_of(typed) == script_of(_subtags(typed)[0])
    return exact[:1] or regional or in_script or [code for code in same if is_open or is_bare(code)]


def variety_codes(typed: str, codes: Collection[str]) -> list[str]:
    """Return the codes of the typed macrolanguage's varieties, or of the typed variety's macrolanguage."""
    from langcodes.data_dicts import MACROLANGUAGES  # slow to import, and only pretrained models need it

    language = _subtags(typed)[0]  # one variety never stands for another
    related = [
        code
        for code in codes
        if _macrolanguage(language) == language_of(code)
        or (language not in MACROLANGUAGES and _macrolanguage(_subtags(code)[0]) == language_of(typed))
    ]
    return [code for code in related if script_of(code) == script_of(typed)]


def nearest_codes(typed: str, codes: Collection[str]) -> str:
    """List the codes that are most like the typed one, with their names, for a message."""

    def likeness(code: str) -> tuple[bool, float]:
        ours, theirs = ({_subtags(each)[0], language_of(each)} for each in (typed, code))
        ratios = (
            SequenceMatcher(None, one, other).ratio() + (one[:2] == other[:2]) for one in ours for other in theirs
        )
        return language_of(code) == language_of(typed), max(ratios)

    best = sorted(sorted(codes), key=likeness, reverse=True)[:_NEAREST]
    return ", ".join(f"{code} ({name})" if (name := english_name(code)) else code for code in best)


def _macrolanguage(code: str) -> str | None:
    """Return the macrolanguage that a language goes by: ps for pbt and no for nb, but none for Cantonese or Nynorsk.

    CLDR names the varieties that count as languages of their own, and says which are as good as the same.
    """
    from langcodes import tag_distance
    from langcodes.data_dicts import MACROLANGUAGES

    language = language_of(code)
    macro = MACROLANGUAGES.get(language) or MACROLANGUAGES.get(code)
    is_same = macro and (language not in english_names() or tag_distance(language, macro) <= 1)
    return language_of(macro) if is_same else None


def _three_letter_code(code: str) -> str:
    from langcodes import Language

    language = _subtags(code)[0]
    return Language.make(language).to_alpha3() if len(language) == 2 else language


def _subtags(code: str) -> list[str]:
    return re.split("[-_]", code.strip().lower())
