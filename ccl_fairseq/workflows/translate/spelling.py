"""Forms of characters: apostrophes, letters that a model cannot read, and letters that it cannot write."""

import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping

import regex

from ...data.verbatim import CAPITAL

_LETTER_APOSTROPHES = "\u02bc\u02bb\ua78c\u02b9"
APOSTROPHES = f"'\u2019\u2018`\u00b4\u2032\u201b\uff07{_LETTER_APOSTROPHES}"
ACCENT_OR_INVISIBLE = ("Mn", "Me", "Cf", "Cc")
UNWRITTEN = "\ufffd"  # stands in a translation for the model's unknown token

_APOSTROPHE_IS_A_LETTER = ("haw", "sm", "to", "ty", "uz", "kaa", "gn", "qu", "ay", "uk", "be", "br", "nv", "ha", "ff")
_APOSTROPHE = re.compile(rf"[{_LETTER_APOSTROPHES}]|(?<=[^\W\d])[{APOSTROPHES}]")
_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys(f"\u201a{APOSTROPHES}", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
# T5 lacks these letters of its three target languages. The first pattern that fits a gap, _, tells which one it is.
_GAPS = {
    "de": {"Ö": r"\b_(?=l(?!te[rs])|st(?:er|l|r)|ff(?!ch)|[dkz]|r[et]|se|fen|no)", "Ä": r"\b_(?=[a-z])"},
    "fr": {"À": r"\b_\b", "Ç": r"\b_(?=a\b)", "Ê": r"\b_(?=t)", "Â": r"\b_(?=[gmn])", "Œ": r"^_(?=u|il)"}
    | {"œ": r"_(?=u|il|so|dè)", "ë": r"(?<=[ao])_(?=l|n\b|\b)|(?<=gu)_\b", "ï": r"(?<=[aou])_"},
    "ro": {"Ț": r"\b_(?=[aă]r[aăi]|in[eutăd]|e[sl])", "Ă": r"\b_(?=st|l)", "Ș": r"\b_(?=[a-ză])"},
}


def usual_apostrophes(counts: Mapping[str, int], language: str) -> dict[str, str]:
    """Return the form to read for each form of apostrophe, given how often training had each.

    A form that is a letter stays apart from punctuation, if training had both.
    """
    if not any(counts.values()):
        letters = _LETTER_APOSTROPHES if language in _APOSTROPHE_IS_A_LETTER else ""
        return {form: form if form in letters else "'" for form in APOSTROPHES}
    used = sorted(
        (form for form in counts if 20 * counts[form] >= max(counts.values())), key=lambda form: -counts[form]
    )
    usual = {form: next((each for each in used if each.isalpha() == form.isalpha()), used[0]) for form in APOSTROPHES}
    return usual | {form: form for form in used if form.isalpha()}


def respell_apostrophes(text: str, usual: Mapping[str, str]) -> str:
    """Return a text with its apostrophes in their usual form. A mark that closes a quotation is no apostrophe."""
    has_quotation = re.search(r"(?<!\w)['\u2018]\w", text)

    def respell(found: re.Match[str]) -> str:
        closes = has_quotation and not found[0].isalpha() and not text[found.end() : found.end() + 1].isalpha()
        return found[0] if closes else usual[found[0]]

    return _APOSTROPHE.sub(respell, text)


def respell_readably(text: str, knows: Callable[[str], bool]) -> str | None:
    """Return a word or a symbol in the nearest characters that the model has, or None if it has none."""
    letters = [next(filter(knows, _plainer_forms(character)), None) for character in text]
    if None in letters:  # subword-nmt may know a letter only inside longer pieces
        return next(filter(knows, (text, text.lower())), None)
    return "".join(filter(None, letters))


def fill_unwritten(text: str, language: str, knows: Callable[[str], bool]) -> str:
    """Return a translation with the letters that its model cannot write, where the letters around them tell which."""
    if UNWRITTEN in text:
        for letter, gap in _GAPS.get(language, {}).items():
            places = {found.start() for found in re.finditer(gap, text.replace("_", "-").replace(UNWRITTEN, "_"))}
            text = "".join(letter if at in places and not knows(letter) else each for at, each in enumerate(text))
    return text


def is_in_capitals(text: str) -> bool:
    return text.isupper() and len(regex.findall(CAPITAL, text, regex.V1)) > 1


def capitalise(text: str) -> str:
    """Return a text with its first letter in upper case, unless a number or an item comes before it."""
    return regex.sub(r"^[\p{P}\s]*\p{Ll}(?!\p{Lu})", lambda start: start[0].title(), text)


def width(text: str) -> int:
    """Return a text's length, in which a Chinese, Japanese or Korean character counts as three letters."""
    return len(text) + (0 if text.isascii() else 2 * sum(unicodedata.east_asian_width(each) == "W" for each in text))


def _plainer_forms(character: str) -> Iterator[str]:
    """Yield a character and its plainer forms, nearest first. Symbols have none, since 10² is not 102."""
    yield character
    yield character.lower()
    yield (plain := character.translate(_PLAIN_PUNCTUATION))
    if (kind := unicodedata.category(character))[0] in "LP" or kind in ("Nd", *ACCENT_OR_INVISIBLE):
        parts = unicodedata.normalize("NFKD", plain)
        bare = "".join(part for part in parts if unicodedata.category(part) not in ACCENT_OR_INVISIBLE)
        yield from (unicodedata.normalize("NFC", parts), bare, bare.lower())
