"""Pairs whose target was never translated. Names, numbers and addresses are rightly the same on both sides."""

import re
import unicodedata
from collections import Counter

from ..pairs.corpus import sentence_key

NEAR_COPY = 0.8  # the share of their words that the sides have in common
_FEWEST_SHARED = 3  # ordinary words, in a near copy
_LONGEST_NAME = 6  # words; a longer run of capitals is a headline

_ADDRESS = re.compile(r"[@#/\\_=]|\w\.\w")  # of the web, of mail or of a file; or a handle, a tag, a placeholder


def is_same(source: str, target: str) -> bool:
    """Return whether the sides differ only in case, spaces and punctuation."""
    return sentence_key(source) == sentence_key(target)


def copied_share(source: str, target: str) -> float | None:
    """Return the share of words that the sides have in common if the pair is untranslated, and otherwise None."""
    words = source.split()
    if is_same(source, target):
        is_headline = sum(word[0].isupper() for word in words) > _LONGEST_NAME and "," not in source
        return 1.0 if is_headline or any(map(_is_ordinary, words)) else None
    first, second = (Counter(map(sentence_key, side.split())) for side in (source, target))
    shared = first & second
    share = 2 * shared.total() / (first.total() + second.total())
    if share < NEAR_COPY:
        return None
    ordinary = sum(_is_ordinary(word) and sentence_key(word) in shared for word in words)
    return share if ordinary >= _FEWEST_SHARED else None


def _is_ordinary(word: str) -> bool:
    """Return whether a translator would change the word. In a script without capitals, a name counts too."""
    kinds = set(map(unicodedata.category, word))
    if "Lo" in kinds:
        return not _ADDRESS.match(word)
    return "Ll" in kinds and not kinds & {"Lu", "Nd"} and not _ADDRESS.search(word)
