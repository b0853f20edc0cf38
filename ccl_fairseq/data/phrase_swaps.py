"""New pairs from old: a phrase and its translation give way to another phrase of the corpus and its translation."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from .phrases import Phrases
from .sentences import Array, Sentences, places_in_runs, ranges

# A phrase pair is drawn in proportion to its count to this power, so rare ones are met far more often than they were.
_POWER = 0.3


class PhraseSwaps:
    """For a corpus's sources and targets, without their end symbols, and its phrases."""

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
        """The batch of the pairs `ids`, its phrases swapped at `rate`. A pair that would outgrow `longest` stays."""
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
        (tokens, lengths), sizes = sentences, self._phrases.lengths[side]
        first = (lengths.cumsum() - lengths)[row] + self._phrases.starts[side, old]
        # An old phrase's first token makes room for the new phrase, and its others go.
        copies = np.ones(len(tokens), np.int64)
        copies[ranges(first, sizes[old])] = 0
        copies[first] = sizes[new]
        result, places = tokens.repeat(copies), ranges((copies.cumsum() - copies)[first], sizes[new])
        result[places] = self._tokens[side][ranges(self._places[side, new], sizes[new])]
        return result, np.add.reduceat(copies, lengths.cumsum() - lengths)
