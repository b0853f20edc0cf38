"""Aligning the words of sentence pairs, with no random draw. Sentences are flat arrays, for numpy's sake."""

import math
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Sentences = tuple[Array, Array]  # the tokens end to end, and the lengths

_ROUNDS = 6
_DIAGONAL = 4  # how strongly a link is expected at the same share of both sentences, as in Dyer et al. (2013)
UNLINKED = 1e-4  # the weight of translating nothing
_NO_WORD = 6 * UNLINKED  # the same, beside the sum of three tables
_ALIKE, _BESIDE = 30, 4  # how much likelier a link is between words that look alike, and diagonally beside a link
_DOUBT = 2  # added to a word's count, which keeps a rare word from explaining all of its sentence
_LEAST_KEPT, _LEAST_LIKELY = 0.05, 0.4
# The parts of a larger corpus are aligned each by itself, which bounds the memory. One holds 25,000 captions.
CELLS_AT_ONCE = 4_000_000
# Each form of a word has its own table, but for the last, by which two words look alike.
_FORMS = (
    lambda word: word[:40],
    lambda word: word[:4],
    lambda word: word[-4:],
    lambda word: "".join(each for each in unicodedata.normalize("NFD", word) if not unicodedata.combining(each))[:4],
)


class Links(NamedTuple):
    """Pairs of words, as places among all the words of each side, and the chance that each two translate each other."""

    source: Array
    target: Array
    chance: Array

    def likely(self, least: float = _LEAST_LIKELY) -> "Links":
        is_likely = self.chance > least
        return Links(*(field[is_likely] for field in self))


def joined(rows: Sequence[Array]) -> Sentences:
    """Return sentences as their tokens end to end, and their lengths."""
    return np.concatenate(rows), np.array([len(row) for row in rows])


def places_in_runs(lengths: Array) -> tuple[Array, Array]:
    """Return each item's run and its place in that run, for runs that lie end to end.

    Example:
        >>> places_in_runs(np.array([2, 0, 3]))
        (array([0, 0, 2, 2, 2]), array([0, 1, 0, 1, 2]))
    """
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def joined_ranges(starts: Array, lengths: Array) -> Array:
    """Return the numbers of each `range(start, start + length)`, end to end."""
    run, place = places_in_runs(lengths)
    return starts[run] + place


def token_places(lengths: Array, rows: Array) -> Array:
    """Return where the tokens of the sentences `rows` stand among all the tokens."""
    return joined_ranges((lengths.cumsum() - lengths)[rows], lengths[rows])


def select(sentences: Sentences, rows: Array) -> Sentences:
    """Return the sentences with the numbers `rows`."""
    return sentences[0][token_places(sentences[1], rows)], sentences[1][rows]


def align_words(source: Sentences, target: Sentences) -> Links:
    """Return the words that may translate each other, in the order of the source. A sentence's tokens are strings.

    It is IBM Model 1 in both directions, trained to agree (Liang et al., 2006). Words share evidence with those that
    start or end alike, and a link is likelier between words that look alike, or beside another link.

    Example:
        >>> pairs = np.array([(f"{a}a", f"{b}b") for a in range(30) for b in range(30)], object)
        >>> lengths = np.full(len(pairs), 2)  # and each target is its source backwards
        >>> align_words((pairs.ravel(), lengths), (pairs[:, ::-1].ravel(), lengths)).likely().target[:4]
        array([1, 0, 3, 2])
    """
    numbers: dict[str, int] = {}
    words = [np.array([numbers.setdefault(each, len(numbers)) for each in side[0]], int) for side in (source, target)]
    forms = np.stack([np.unique([form(each.lower()) for each in numbers], return_inverse=True)[1] for form in _FORMS])
    found = []
    for pairs in split_pairs(source[1], target[1], CELLS_AT_ONCE):
        places = [token_places(side[1], pairs) for side in (source, target)]
        own, other = (forms[:, each[place]] for each, place in zip(words, places, strict=True))
        links = _align_part(own, other, source[1][pairs], target[1][pairs])
        found.append((places[0][links.source], places[1][links.target], links.chance))
    links = Links(*map(np.concatenate, zip(*found, strict=True)))
    order = links.source.argsort(kind="stable")
    return Links(*(field[order] for field in links))


def _align_part(source: Array, target: Array, source_lengths: Array, target_lengths: Array) -> Links:
    """Align some pairs, whose words are given as a row of numbers for each of `_FORMS`."""
    rows, columns, prior = grid_cells(source_lengths, target_lengths)
    prior = np.sqrt(prior) * (1 + _ALIKE * (source[-1][rows] == target[-1][columns]))
    tables = []  # for each form: each entry's source and target type, and each cell's entry
    for own, other in zip(source[:-1], target[:-1], strict=True):
        types = other.max(initial=0) + 1
        entries, entry = np.unique(own[rows] * types + other[columns], return_inverse=True)
        tables.append((np.divmod(entries, types), entry))
    cell, width = np.arange(len(rows)), target_lengths.repeat(source_lengths * target_lengths)
    explained = [(token, np.bincount(token, prior)[token]) for token in (columns, rows)]  # in each direction
    chances, near, lexical = np.ones(len(rows)), prior, list[Any]((1, 1))
    for number in range(_ROUNDS if len(rows) else 0):
        if number:
            counts = [(given, entry, np.bincount(entry, chances)) for given, entry in tables]
            lexical = [
                sum((n / (np.bincount(given[side], n) + _DOUBT)[given[side]])[entry] for given, entry, n in counts)
                for side in (0, 1)
            ]
        if number > 1:
            along, across = (
                chances.take(cell + step, mode="clip") + chances.take(cell - step, mode="clip")
                for step in (width + 1, width - 1)
            )
            near = prior * (1 + _BESIDE * (along + across / 2))
        chances = np.ones(len(rows))
        for (token, total), table in zip(explained, lexical, strict=True):
            weights = table * near / total
            chances *= np.sqrt(weights / (np.bincount(token, weights) + _NO_WORD)[token])
    return Links(rows, columns, chances).likely(_LEAST_KEPT)


def grid_cells(source_lengths: Array, target_lengths: Array) -> tuple[Array, Array, Array]:
    """Return every source token with every target token of its pair, and how near the diagonal each two lie."""
    pair, cell = places_in_runs(source_lengths * target_lengths)
    row, column = np.divmod(cell, target_lengths[pair])
    prior = np.exp(-_DIAGONAL * abs((row + 0.5) / source_lengths[pair] - (column + 0.5) / target_lengths[pair]))
    row += (source_lengths.cumsum() - source_lengths)[pair]
    column += (target_lengths.cumsum() - target_lengths)[pair]
    return row, column, prior


def split_pairs(source_lengths: Array, target_lengths: Array, most_cells: int) -> list[Array]:
    """Split the pairs' numbers into parts of about `most_cells` cells, each from all over the corpus."""
    parts = max(1, min(len(source_lengths), math.ceil(source_lengths @ target_lengths / most_cells)))
    return [np.arange(part, len(source_lengths), parts) for part in range(parts)]
