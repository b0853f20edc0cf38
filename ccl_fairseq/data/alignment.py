"""Aligning the subwords of sentence pairs, with no random draw. Sentences are flat arrays, for numpy's sake."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Sentences = tuple[Array, Array]  # the tokens end to end, and the lengths

_ROUNDS = 6
_DIAGONAL = 4  # how strongly a link is expected at the same share of both sentences, as in Dyer et al. (2013)
UNLINKED = 1e-4  # the weight of translating nothing
_LEAST_CHANCE = 0.4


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


def align_tokens(source: Sentences, target: Sentences) -> tuple[Array, Array]:
    """Return the places of the tokens that translate each other, in the source's tokens and in the target's.

    It is IBM Model 1 in both directions, trained to agree (Liang et al., 2006). Time and memory follow the cells.

    Example:
        >>> pairs = np.array([(a, b) for a in range(30) for b in range(30, 60)])  # each target is its source backwards
        >>> lengths = np.full(len(pairs), 2)
        >>> align_tokens((pairs.ravel(), lengths), (pairs[:, ::-1].ravel(), lengths))[1][:4]
        array([1, 0, 3, 2])
    """
    rows, columns, prior = grid_cells(source[1], target[1])
    types = int(target[0].max(initial=0)) + 1
    entries, entry = np.unique(source[0][rows].astype(np.int64) * types + target[0][columns], return_inverse=True)
    # Each direction has the type that an entry is conditioned on, and the token that it explains.
    directions = list(zip(np.divmod(entries, types), (columns, rows), strict=True))
    priors = [prior / np.bincount(token, prior)[token] for _, token in directions]
    tables = [np.ones(len(entries))] * 2
    for _ in range(_ROUNDS):
        chances = np.ones(len(entry))
        for (_, token), table, near in zip(directions, tables, priors, strict=True):
            weights = table[entry] * near
            chances *= weights / (np.bincount(token, weights) + UNLINKED)[token]
        np.sqrt(chances, out=chances)
        counts = np.bincount(entry, chances)
        # The 1 keeps a rare word from explaining all of its sentence.
        tables = [counts / (np.bincount(given, counts) + 1)[given] for given, _ in directions]
    return rows[chances > _LEAST_CHANCE], columns[chances > _LEAST_CHANCE]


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
