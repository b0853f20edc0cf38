"""New pairs from old: a phrase and its translation give way to another phrase pair of the corpus."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..alignment import Array, Sentences, align_tokens, joined_ranges, places_in_runs, split_pairs, token_places
from .subword_dropout import GOES_ON, WORD_START

_MOST_WORDS = 3
# The parts of a larger corpus are aligned each by itself, which bounds the memory. One holds 12,000 captions.
CELLS_AT_ONCE = 4_000_000
# A phrase pair is drawn in proportion to its count to this power, so rare ones are met far more often than they were.
_POWER = 0.3


class Phrases(NamedTuple):
    """A corpus's phrase pairs, in the order of the sources. `starts` and `lengths` have a row for each side."""

    pairs: Array
    starts: Array  # in its sentence
    lengths: Array


def word_starts(sentences: Sentences, symbols: Sequence[str]) -> Array:
    """Return for each token whether a word starts there. Punctuation counts as a word."""
    tokens, lengths = sentences
    if any(symbol.startswith(WORD_START) for symbol in symbols):
        opens = [each[0] == WORD_START or unicodedata.category(each[0])[0] == "P" for each in symbols]
        starts = np.array(opens)[tokens]
    else:
        starts = ~np.roll(np.array([symbol.endswith(GOES_ON) for symbol in symbols])[tokens], 1)
    starts[(lengths.cumsum() - lengths)[lengths > 0]] = True
    return starts


def find_phrases(sides: Sequence[Sentences], starts: Sequence[Array]) -> Phrases:
    """Return the shortest runs of whole words that translate each other and nothing else.

    `sides` are the sources and the targets without their end symbols, and `starts` the `word_starts` of each.
    """
    found = []
    for pairs in split_pairs(sides[0][1], sides[1][1], CELLS_AT_ONCE):
        places = [token_places(lengths, pairs) for _, lengths in sides]
        own = [(tokens[place], lengths[pairs]) for (tokens, lengths), place in zip(sides, places, strict=True)]
        phrases = _find_phrases_in_corpus_part(own, [each[place] for each, place in zip(starts, places, strict=True)])
        found.append(phrases._replace(pairs=pairs[phrases.pairs]))
    joined = [np.concatenate(field, axis=-1) for field in zip(*found, strict=True)]
    order = joined[0].argsort(kind="stable")
    return Phrases(*(field[..., order] for field in joined))


def _find_phrases_in_corpus_part(sides: Sequence[Sentences], starts: Sequence[Array]) -> Phrases:
    linked = [(each.cumsum() - 1)[places] for each, places in zip(starts, align_tokens(*sides), strict=True)]
    edges = [np.flatnonzero(np.append(each, True)) for each in starts]  # each word's first token, and then the end
    spans = _closed_spans(linked, [len(each) - 1 for each in edges])
    first, after = np.stack([each[span] for each, span in zip(edges, spans, strict=True)], axis=1)
    offsets = np.stack([lengths.cumsum() - lengths for _, lengths in sides])
    pairs = offsets[0].searchsorted(first[0], "right") - 1
    return Phrases(pairs, first - offsets[:, pairs], after - first)


def _closed_spans(linked: Sequence[Array], words: Sequence[int]) -> Array:
    """Return each side's first and past-the-last word of the spans that no link leaves. No two spans overlap."""
    forward, backward = _linked_range(linked[0], linked[1], words[0]), _linked_range(linked[1], linked[0], words[1])
    first = np.unique(linked[0])
    spans = np.zeros((2, 2, len(first)), np.int64)
    for width in range(_MOST_WORDS, 0, -1):  # the shortest is written last
        own = np.stack([first, first + width])
        other = _range_of_spans(forward, own)
        is_closed = (other[1] - other[0] <= _MOST_WORDS) & (_range_of_spans(backward, other) == own).all(0)
        spans[..., is_closed] = np.stack([own, other])[..., is_closed]
    spans = spans[..., spans[0, 1] > 0]
    return spans[..., spans[0, 0] >= np.maximum.accumulate(np.append(0, spans[0, 1]))[:-1]]


def _linked_range(own: Array, other: Array, words: int) -> tuple[Array, Array]:
    """Return for each word the first word that it is linked to, and the one after the last."""
    first, after = np.full(words + _MOST_WORDS, np.iinfo(np.int64).max), np.zeros(words + _MOST_WORDS, np.int64)
    np.minimum.at(first, own, other)
    np.maximum.at(after, own, other + 1)
    return first, after


def _range_of_spans(reach: tuple[Array, Array], spans: Array) -> Array:
    """Return the range of words that each span is linked to, judging by its first _MOST_WORDS words."""
    words = np.minimum(spans[0] + np.arange(_MOST_WORDS)[:, None], spans[1] - 1)
    return np.stack([reach[0][words].min(0), reach[1][words].max(0)])


class PhraseSwaps:
    """Swaps phrases in a corpus's batches. `sides` are its sources and targets, without their end symbols."""

    def __init__(self, sides: Sequence[Sentences], phrases: Phrases) -> None:
        self._phrases, self._tokens = phrases, [tokens for tokens, _ in sides]
        self._places = phrases.starts + np.stack([(lengths.cumsum() - lengths)[phrases.pairs] for _, lengths in sides])
        self._first_of_pair = phrases.pairs.searchsorted(np.arange(len(sides[0][1]) + 1))
        texts = (
            [tokens[start : start + length].tobytes() for start, length in zip(starts, lengths, strict=True)]
            for tokens, starts, lengths in zip(self._tokens, self._places, phrases.lengths, strict=True)
        )
        keys = list(zip(*texts, strict=True))
        counts = Counter(keys)
        self._summed_weights = np.cumsum([counts[key] ** (_POWER - 1) for key in keys])
        self.different = len(counts)

    def swap(
        self, ids: Array, sides: Sequence[Sentences], rate: float, random: np.random.Generator, longest: Sequence[int]
    ) -> Sequence[Sentences]:
        """Return the batch of pairs `ids` with phrases swapped at `rate`. A pair that would outgrow `longest` stays."""
        if not self.different:
            return sides
        row, number = places_in_runs(self._first_of_pair[ids + 1] - self._first_of_pair[ids])
        is_chosen = random.random(len(row)) < rate
        row, old = row[is_chosen], (self._first_of_pair[ids][row] + number)[is_chosen]
        new = self._summed_weights.searchsorted(random.random(len(old)) * self._summed_weights[-1])
        fits = np.ones(len(ids), bool)
        for (_, lengths), sizes, most in zip(sides, self._phrases.lengths, longest, strict=True):
            fits &= lengths + np.bincount(row, sizes[new] - sizes[old], len(ids)) <= most
        changes = np.stack([row, old, new])[:, fits[row]]
        return [self._replaced(side, sentences, *changes) for side, sentences in enumerate(sides)]

    def _replaced(self, side: int, sentences: Sentences, row: Array, old: Array, new: Array) -> Sentences:
        """Return one side of a batch, with the phrase `old` of each `row` replaced by the phrase `new`."""
        (tokens, lengths), sizes = sentences, self._phrases.lengths[side]
        first = (lengths.cumsum() - lengths)[row] + self._phrases.starts[side, old]
        # An old phrase's first token makes room for the new phrase, and its others go.
        copies = np.ones(len(tokens), np.int64)
        copies[joined_ranges(first, sizes[old])] = 0
        copies[first] = sizes[new]
        result, places = tokens.repeat(copies), joined_ranges((copies.cumsum() - copies)[first], sizes[new])
        result[places] = self._tokens[side][joined_ranges(self._places[side, new], sizes[new])]
        return result, np.add.reduceat(copies, lengths.cumsum() - lengths)
