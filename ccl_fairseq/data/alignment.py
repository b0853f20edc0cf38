"""Which subwords of a source translate which of its target, learned from the pairs alone and with no random draw.

MERGED: Sentences as flat arrays, so that numpy can work on all of them at once.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Sentences = tuple[Array, Array]  # the tokens end to end, and the lengths


def joined(rows: Sequence[Array]) -> Sentences:
    return np.concatenate(rows), np.array([len(row) for row in rows])


def places_in_runs(lengths: Array) -> tuple[Array, Array]:
    """For runs that lie end to end: the run of each item, and its place in that run.

    Example:
        >>> places_in_runs(np.array([2, 0, 3]))
        (array([0, 0, 2, 2, 2]), array([0, 1, 0, 1, 2]))
    """
    run = np.repeat(np.arange(len(lengths)), lengths)
    return run, np.arange(len(run)) - (lengths.cumsum() - lengths)[run]


def ranges(starts: Array, lengths: Array) -> Array:
    """The whole numbers from each start on, end to end."""
    run, place = places_in_runs(lengths)
    return starts[run] + place


def places_of(lengths: Array, rows: Array) -> Array:
    """Of those sentences' tokens, among all the tokens."""
    return ranges((lengths.cumsum() - lengths)[rows], lengths[rows])


def picked(sentences: Sentences, rows: Array) -> Sentences:
    return sentences[0][places_of(sentences[1], rows)], sentences[1][rows]


_ROUNDS = 6
_DIAGONAL = 4  # how strongly a link is expected at the same share of both sentences, as in Dyer et al. (2013)
UNLINKED = 1e-4  # the weight of translating nothing
_LEAST_CHANCE = 0.4


def links(source: Sentences, target: Sentences) -> tuple[Array, Array]:
    """The places of the linked tokens, in each side's tokens. Time and memory follow the products of the lengths.

    It is IBM Model 1 in both directions, trained to agree (Liang et al., 2006).

    Example:
        >>> pairs = np.array([(a, b) for a in range(30) for b in range(30, 60)])  # each target is its source backwards
        >>> lengths = np.full(len(pairs), 2)
        >>> links((pairs.ravel(), lengths), (pairs[:, ::-1].ravel(), lengths))[1][:4]
        array([1, 0, 3, 2])
    """
    rows, columns, prior = cells(source[1], target[1])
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


def cells(source_lengths: Array, target_lengths: Array) -> tuple[Array, Array, Array]:
    """Every source token with every target token of its pair, and how near the diagonal they lie."""
    pair, cell = places_in_runs(source_lengths * target_lengths)
    row, column = np.divmod(cell, target_lengths[pair])
    prior = np.exp(-_DIAGONAL * abs((row + 0.5) / source_lengths[pair] - (column + 0.5) / target_lengths[pair]))
    row += (source_lengths.cumsum() - source_lengths)[pair]
    column += (target_lengths.cumsum() - target_lengths)[pair]
    return row, column, prior


def in_parts(source_lengths: Array, target_lengths: Array, most_cells: int) -> list[Array]:
    """The pairs of each part, from all over a corpus, which may be sorted."""
    parts = max(1, min(len(source_lengths), math.ceil(source_lengths @ target_lengths / most_cells)))
    return [np.arange(part, len(source_lengths), parts) for part in range(parts)]
