"""Sentences as flat arrays, so that numpy can work on all of them at once."""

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
