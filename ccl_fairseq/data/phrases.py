"""A corpus's phrase pairs: the shortest runs of whole words that translate each other and nothing else."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .alignment import in_parts, links
from .merges import GOES_ON, WORD_START
from .sentences import Array, Sentences, places_of

MOST_WORDS = 3
# The parts of a larger corpus are aligned each by itself, which bounds the memory. One holds 12,000 captions.
CELLS_AT_ONCE = 4_000_000


class Phrases(NamedTuple):
    """In the order of the sources. `starts` and `lengths` count tokens, and have a row for each side."""

    pairs: Array
    starts: Array  # in its sentence
    lengths: Array


def word_starts(sentences: Sentences, symbols: Sequence[str]) -> Array:
    """For each token, whether a word starts there. Without subwords every token is a word, and so is punctuation."""
    tokens, lengths = sentences
    if any(symbol.startswith(WORD_START) for symbol in symbols):
        starts = np.array([each[0] == WORD_START or unicodedata.category(each[0])[0] == "P" for each in symbols])[
            tokens
        ]
    else:
        starts = ~np.roll(np.array([symbol.endswith(GOES_ON) for symbol in symbols])[tokens], 1)
    starts[(lengths.cumsum() - lengths)[lengths > 0]] = True
    return starts


def find_phrases(sides: Sequence[Sentences], starts: Sequence[Array]) -> Phrases:
    """From the sources and the targets, without their end symbols, and the `word_starts` of each."""
    found = []
    for pairs in in_parts(sides[0][1], sides[1][1], CELLS_AT_ONCE):
        places = [places_of(lengths, pairs) for _, lengths in sides]
        own = [(tokens[place], lengths[pairs]) for (tokens, lengths), place in zip(sides, places, strict=True)]
        phrases = _of_part(own, [each[place] for each, place in zip(starts, places, strict=True)])
        found.append(phrases._replace(pairs=pairs[phrases.pairs]))
    joined = [np.concatenate(field, axis=-1) for field in zip(*found, strict=True)]
    order = joined[0].argsort(kind="stable")
    return Phrases(*(field[..., order] for field in joined))


def _of_part(sides: Sequence[Sentences], starts: Sequence[Array]) -> Phrases:
    linked = [(each.cumsum() - 1)[places] for each, places in zip(starts, links(*sides), strict=True)]
    edges = [np.flatnonzero(np.append(each, True)) for each in starts]  # each word's first token, and then the end
    spans = _closed_spans(linked, [len(each) - 1 for each in edges])
    first, after = np.stack([each[span] for each, span in zip(edges, spans, strict=True)], axis=1)
    offsets = np.stack([lengths.cumsum() - lengths for _, lengths in sides])
    pairs = offsets[0].searchsorted(first[0], "right") - 1
    return Phrases(pairs, first - offsets[:, pairs], after - first)


def _closed_spans(linked: Sequence[Array], words: Sequence[int]) -> Array:
    """For each side, the first words and those after the last of the spans that no link leaves. None overlap."""
    forward, backward = _reach(linked[0], linked[1], words[0]), _reach(linked[1], linked[0], words[1])
    first = np.unique(linked[0])
    spans = np.zeros((2, 2, len(first)), np.int64)
    for width in range(MOST_WORDS, 0, -1):  # the shortest is written last
        own = np.stack([first, first + width])
        other = _reach_of(forward, own)
        is_closed = (other[1] - other[0] <= MOST_WORDS) & (_reach_of(backward, other) == own).all(0)
        spans[..., is_closed] = np.stack([own, other])[..., is_closed]
    spans = spans[..., spans[0, 1] > 0]
    return spans[..., spans[0, 0] >= np.maximum.accumulate(np.append(0, spans[0, 1]))[:-1]]


def _reach(own: Array, other: Array, words: int) -> tuple[Array, Array]:
    """For each word, the first that it is linked to and the one after the last."""
    first, after = np.full(words + MOST_WORDS, np.iinfo(np.int64).max), np.zeros(words + MOST_WORDS, np.int64)
    np.minimum.at(first, own, other)
    np.maximum.at(after, own, other + 1)
    return first, after


def _reach_of(reach: tuple[Array, Array], spans: Array) -> Array:
    """Of a span's first MOST_WORDS words."""
    words = np.minimum(spans[0] + np.arange(MOST_WORDS)[:, None], spans[1] - 1)
    return np.stack([reach[0][words].min(0), reach[1][words].max(0)])
