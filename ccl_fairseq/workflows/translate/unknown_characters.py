"""Characters that the model's training text lacked.

One with a near equivalent is respelled for the model, and a word that comes through gets its spelling back. Any other
is held back, a letter with its whole word, and copied to about the same place in the translation. So is a name that
would lose an accent, because a small model turns a name that it has never seen into some other word.
"""

import itertools
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .splitting import UNSPACED

_PLAIN_PUNCTUATION = str.maketrans(
    dict.fromkeys("\u2018\u2019\u201a\u02bc\u00b4`", "'")
    | dict.fromkeys("\u201c\u201d\u201e\u00ab\u00bb", '"')
    | dict.fromkeys("\u2010\u2011\u2012\u2013\u2014\u2212", "-")
)
_UNSPACED = re.compile(f"[{UNSPACED}]")
_ACCENT_OR_INVISIBLE = ("Mn", "Me", "Cf", "Cc")
_SHORTEST_NAME = 3  # a shorter word in the translation is likely to be alike by chance


class _HeldText(NamedTuple):
    text: str
    offset: int  # in what the model reads
    joins_left: bool = False
    joins_right: bool = False


class ReadableSentence:
    """A sentence without what the model lacks. `text` is for the model, and empty if nothing is left."""

    def __init__(self, sentence: str, knows: Callable[[str], bool]) -> None:
        self._sentence, self._knows = sentence, knows
        self._spellings: dict[str, list[str]] = defaultdict(list)  # the user's, by the model's
        self._held: list[_HeldText] = []
        self._kept = ""
        self.lacking: list[str] = []
        for word in sentence.split():
            self._keep_or_set_aside_word(word)
        self.text = " ".join(self._kept.split()) if _letters(self._kept) else ""

    def restore(self, translation: str) -> str:
        """Return the translation of `text` with the held text and the user's spellings put back."""
        if not self.text:
            return self._sentence
        if not self._spellings and not self._held:
            return translation
        spellings = {plain: iter(typed) for plain, typed in self._spellings.items()}
        units = [next(spellings[unit], unit) if unit in spellings else unit for unit in _units(translation.strip())]
        words = [index for index, unit in enumerate(units) if _letters(unit)]
        inserted = [""] * (len(units) + 1)
        for held in self._held:
            before = round(len(words) * _letters(self._kept[: held.offset]) / _letters(self._kept))
            if not held.offset:
                inserted[0] += held.text + " " * (not held.joins_right)
            elif held.offset == len(self._kept) or not words:
                inserted[-1] += " " * (not held.joins_left) + held.text
            elif held.joins_right and not held.joins_left and before < len(words):
                inserted[words[before]] += held.text
            else:
                inserted[words[max(before, 1) - 1] + 1] += " " * (not held.joins_left) + held.text
        return "".join(text + unit for text, unit in zip(inserted, [*units, ""], strict=True))

    def _keep_or_set_aside_word(self, word: str) -> None:
        space = " " if self._kept else ""
        if self._knows(word):
            self._kept += space + word
            return
        self.lacking += itertools.filterfalse(self._knows, word)
        units = list(self._respelled_units(word))
        runs = [list(run) for _, run in itertools.groupby(units, lambda unit: unit[1] is None)]
        texts = ["".join(plain or "" for _, plain in run) for run in runs]
        lacks = any(plain is None for _, plain in units)
        has_letters = sum(any(map(str.isalpha, text)) for text in texts)
        # Such as (Łódź), 10€, a@b.org and #tag, which mean nothing in parts.
        if lacks and (not has_letters or (not _UNSPACED.search(word) and (has_letters > 1 or word[0] in "@#"))):
            body = word.rstrip(".,;:!?")
            if not (body and self._kept[-1:].isalnum() and self._knows(word[len(body) :])):
                body = word
            self._held.append(_HeldText(body, len(self._kept)))
            self._kept += word[len(body) :]
            return
        self._kept += space
        for index, (run, text) in enumerate(zip(runs, texts, strict=True)):
            if run[0][1] is None:
                typed = "".join(unit for unit, _ in run)
                joins = (not _letters(typed) and is_there for is_there in (index > 0, index + 1 < len(runs)))
                self._held.append(_HeldText(typed, len(self._kept), *joins))
            self._kept += text
        for unit, plain in units:
            if plain and plain != unit and _letters(plain) >= _SHORTEST_NAME:
                self._spellings[plain].append(unit)

    def _respelled_units(self, word: str) -> Iterator[tuple[str, str | None]]:
        """Yield each unit of a word with the model's spelling of it, or None if there is none."""
        plain: str | None = ""
        for unit in _units(word):
            if plain is not None or unicodedata.category(unit[0]) not in _ACCENT_OR_INVISIBLE:  # or part of an emoji
                plain = self._respell_in_known_characters(unit)
            yield unit, plain

    def _respell_in_known_characters(self, unit: str) -> str | None:
        if self._knows(unit):  # subword-nmt may know a letter only inside longer pieces
            return unit
        letters = [next(filter(self._knows, _plainer_forms(character)), None) for character in unit]
        if None in letters:
            return unit.lower() if self._knows(unit.lower()) else None
        plain = "".join(filter(None, letters))
        is_name = unit[0].isupper() and plain.lower() != unicodedata.normalize("NFKC", unit).lower()
        return None if is_name else plain


def _plainer_forms(character: str) -> Iterator[str]:
    """Yield a character and its plainer forms, nearest first. Symbols have none, since 10² is not 102."""
    yield character
    yield character.lower()
    yield (plain := character.translate(_PLAIN_PUNCTUATION))
    if (kind := unicodedata.category(character))[0] in "LP" or kind in ("Nd", *_ACCENT_OR_INVISIBLE):
        parts = unicodedata.normalize("NFKD", plain)
        bare = "".join(part for part in parts if unicodedata.category(part) not in _ACCENT_OR_INVISIBLE)
        yield from (unicodedata.normalize("NFC", parts), bare, bare.lower())


def _units(text: str) -> Iterator[str]:
    """Yield the words of scripts that have spaces, and every other character by itself."""
    for is_word, run in itertools.groupby(text, _is_word_character):
        characters = "".join(run)
        yield from [characters] if is_word else characters


def _is_word_character(character: str) -> bool:
    return unicodedata.category(character)[0] in "LMN" and not _UNSPACED.match(character)


def _letters(text: str) -> int:
    """Count the letters and digits."""
    return sum(map(str.isalnum, text))
