"""A sentence as the model should read it: in its ordinary case and spelling, with stand-ins for its items."""

from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import regex

from ...data.verbatim import WORD
from . import items as finding
from .backend import TextBackend
from .items import FIRST_MARK, MARK, Finder, Item
from .placing import pair_tags
from .spelling import capitalise, is_in_capitals, respell_apostrophes, respell_readably

STOPS = ".\u3002\u0964\u06d4\u1362"
_ENDS_CLAUSE = regex.compile(rf"(?r)[{STOPS}?!,;]\W*$")
_COUNT = regex.compile(r"^%[^a-z(]*l*[diuf]$|count|num|\bn\b")  # a placeholder that a number will fill
_BREAK = regex.compile(r"(?i)</?(?:br|hr|p|div|li|t[dh])\b|\\|&\w*sp;")
_LABEL_WORDS = 4


class Reading(NamedTuple):
    text: str  # for the model
    shown: dict[str, str]  # what it has for each item, by the item's mark


class Sentence:
    """A sentence whose `text` has a mark for each of its `items`. `pairs` are the marks of its paired tags."""

    def __init__(self, typed: str, backend: TextBackend, finders: Sequence[Finder] = ()) -> None:
        self.typed, self.text, self.backend = typed, typed, backend
        self.items: dict[str, Item] = {}
        self.spellings: dict[str, str] = {}  # the user's, by the model's
        words, knows = backend.words, backend.knows
        self._set_aside(finding.find_codes(typed))
        items = sorted(self.items.items(), key=lambda each: each[1].start)
        pairs = pair_tags({mark: item.text for mark, item in items if item.kind == "markup"})
        self.pairs = [(one, other) for one, other in pairs if not regex.search(rf"{one}\s*{other}", self.text)]
        self.text = respell_apostrophes(self.text, words.apostrophes)
        self.in_capitals = is_in_capitals(self.text)
        self.is_label = not _ENDS_CLAUSE.search(self.text) and len(WORD.findall(self.text)) <= _LABEL_WORDS
        if self.in_capitals:
            self.text = capitalise(WORD.sub(lambda word: words.usual_form(word[0]), self.text))
        for finder in finders:
            self._set_aside(finder(self.text))
        self.text = words.spell_out_not(self.text)
        self._set_aside(finding.find_numbers(self.text, knows))
        self._set_aside(finding.find_names(self.text, words, knows))
        if self.is_label and len(self.items) == 2 * len(self.pairs):
            self._set_aside(finding.find_lone_word(self.text, words))
        if finding.is_title(self.text):
            self.text = WORD.sub(lambda word: words.seen_form(word[0]), self.text)
        if not all(map(knows, MARK.sub(" ", self.text).split())):
            self._set_aside(finding.find_unreadable(self.text, knows))
            for unit in reversed(finding.unknown_units(self.text, knows)):
                self.spellings[plain := respell_readably(unit[0], knows) or ""] = unit[0]
                self.text = self.text[: unit.start()] + plain + self.text[unit.end() :]
        self.has_words = any(map(str.isalpha, self.text))

    def _set_aside(self, items: Iterable[Item]) -> None:
        """Replace items by marks. Of two that overlap, the first wins."""
        characters, earlier = list(self.text), set(self.items)
        for item in items:
            span = list(self.text[item.start : item.end])
            if span and characters[item.start : item.end] == span and earlier.isdisjoint(span):
                self.items[mark := chr(FIRST_MARK + len(self.items))] = item
                characters[item.start : item.end] = [mark, *[""] * (len(span) - 1)]
        self.text = "".join(characters)

    def is_break(self, mark: str) -> bool:
        """Return whether an item parts two words that it stands between. Most tags can stand inside a word."""
        return self.items[mark].kind != "markup" or bool(_BREAK.match(self.items[mark].text))

    def is_word(self, mark: str) -> bool:
        """Return whether an item has the place of a word, as even a lone tag does after a word and a space."""
        if self.items[mark].kind == "markup":
            is_lone = self.items[mark].text.endswith(("/>", ";", "`"))
            return is_lone and bool(regex.search(rf"\w {mark}[ .,]", self.text))
        return self.items[mark].kind != "symbol"

    def read(self, stand_ins: Callable[[], Sequence[str]], lost: Collection[str] = ()) -> Reading:
        """Return what the model reads. Something stands in for each item that it cannot copy, or has `lost` before."""
        shown: dict[str, str] = {}
        for mark in filter(self.is_word, self.items):
            item, free = self.items[mark], []
            if not item.reading or mark in lost or (self.backend.slots and self._is_hard_to_copy(item)):
                taken = f"{self.typed} {self.text} {' '.join(shown.values())}"
                free = [each for each in self.backend.slots or stand_ins() if each not in taken]
                is_count = item.kind == "number" or (item.kind == "placeholder" and bool(_COUNT.search(item.text)))
                free = [each for each in free if each.isdecimal() == is_count] or free
            if free or item.reading:
                shown[mark] = free[(mark in lost and not item.reading) % len(free)] if free else item.reading

        def show(found: regex.Match[str]) -> str:
            mark, at = found[0], found.start()
            left, right = (" " * self.text[place : place + 1].isalnum() for place in (at - 1, at + 1))
            if mark not in shown:
                return left and right if self.is_break(mark) else ""
            return shown[mark] if self.items[mark].reading else left + shown[mark] + right

        return Reading(" ".join(MARK.sub(show, self.text).split()) if self.has_words else "", shown)

    def _is_hard_to_copy(self, item: Item) -> bool:
        """Return whether an item is better given as a slot from the start. Others help the model with the grammar."""
        if item.kind == "number":
            return len(item.text) > 2
        return any(map(self.backend.words.is_unseen, WORD.findall(item.text)))

    def enclosed(self, pair: tuple[str, str]) -> str:
        """Return the text between two paired tags, without any other tag."""
        inner = self.text[self.text.index(pair[0]) + 1 : self.text.index(pair[1])]
        return " ".join(MARK.sub(lambda mark: self.items[mark[0]].text * self.is_word(mark[0]), inner).split())
