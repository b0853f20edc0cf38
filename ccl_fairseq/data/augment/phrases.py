"""Finding the parts of sentence pairs that translate each other: short phrases, and the chunks that hold them."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from ..alignment import Array, Links, Sentences, align_words
from ..slots import GLOSS_MARK
from ..verbatim import UNSPACED
from .subword_dropout import GOES_ON, WORD_START

_MOST_WORDS = 3
# In a script without spaces, each subword counts as a sign. Some alphabets have + as a letter.
_SIGN = regex.compile(rf"(?!\+)[\p{{P}}\p{{S}}{UNSPACED}]")


class Phrases(NamedTuple):
    """A corpus's phrase pairs and cuts, in the order of the sources. Each field has a row for each side.

    A phrase pair is a shortest run of whole words that translate each other and nothing else. A cut is a place that
    no link crosses, at a phrase's end or between two pairs. A chunk lies between two cuts.
    """

    places: Array  # of each phrase's first token, among all the tokens
    lengths: Array
    texts: list[list[str]]  # in lower case, and without glosses
    cuts: Array


class Spelling:
    """Tells the words and the glosses in sentences of a dictionary's symbols."""

    def __init__(self, symbols: Sequence[str]) -> None:
        self._marks_starts = any(symbol.startswith(WORD_START) for symbol in symbols)  # else it is subword-nmt's
        texts = [each.lstrip(WORD_START) if self._marks_starts else each.removesuffix(GOES_ON) for each in symbols]
        self._texts, self._symbols = np.array(texts, object), np.array(symbols, object)
        self._goes_on = np.array([symbol.endswith(GOES_ON) for symbol in symbols])
        self._starts_with_sign, self._ends_with_sign = (
            np.array([bool(text and _SIGN.match(text[end])) for text in texts]) for end in (0, -1)
        )
        self._can_join = np.isin(self._symbols, list("'\u2019-.,"))
        self._is_mark, self._is_space = self._symbols == GLOSS_MARK, self._symbols == WORD_START
        self.has_space = np.array([symbol.startswith(WORD_START) or not self._marks_starts for symbol in symbols])
        self.can_follow_any = self.has_space | self._starts_with_sign

    def word_starts(self, sentences: Sentences) -> Array:
        """Return for each token whether a word starts there. A sign counts as a word, unless it is inside one."""
        tokens, lengths = sentences
        if self._marks_starts:
            spaced, is_sign, ends_sign = (
                each[tokens] for each in (self.has_space, self._starts_with_sign, self._ends_with_sign)
            )
            after_space = np.roll(self._is_space[tokens], 1)
            joins = self._can_join[tokens] & ~np.roll(spaced | is_sign, -1) & ~np.roll(ends_sign, 1) & ~after_space
            starts = spaced | (((is_sign & ~joins) | np.roll(ends_sign & ~joins, 1)) & ~after_space)
            starts &= ~np.roll(self._is_mark[tokens], 1)  # a gloss belongs to its word
        else:
            starts = ~np.roll(self._goes_on[tokens], 1)
        starts[(lengths.cumsum() - lengths)[lengths > 0]] = True
        return starts

    def in_gloss(self, sentences: Sentences) -> Array:
        """Return for each token whether it is a gloss's, or the mark before one."""
        places = np.arange(len(sentences[0]))
        last_mark = np.maximum.accumulate(np.where(self._is_mark[sentences[0]], places, -1))
        return last_mark >= np.maximum.accumulate(places * self.word_starts(sentences))

    def words(self, sentences: Sentences) -> tuple[Sentences, Array]:
        """Return the sentences as words without their glosses, and each word's first token and then the end."""
        edges = np.flatnonzero(np.append(self.word_starts(sentences), True))
        pieces = np.where(self.in_gloss(sentences), "", self._texts[sentences[0]])
        counts = np.diff(edges.searchsorted(np.append(0, sentences[1].cumsum())))
        return (np.add.reduceat(pieces, edges[:-1]), counts), edges


def find_phrases(sides: Sequence[Sentences], spellings: Sequence[Spelling]) -> Phrases:
    """Align a corpus's sources and targets, which lack their end symbols, and return its phrase pairs and cuts."""
    words, edges = zip(*map(Spelling.words, spellings, sides), strict=True)
    links, ends = align_words(*words).likely(), np.stack([np.append(0, counts.cumsum()) for _, counts in words])
    spans = _closed_spans(links, ends[:, -1])
    pair = ends[0].searchsorted(spans[0, 0], "right")
    is_in_one_pair = (spans[:, 1] <= ends[:, pair]).all(0)
    spans, pair = spans[..., is_in_one_pair], pair[is_in_one_pair]
    places, after = np.stack([each[span] for each, span in zip(edges, spans, strict=True)], axis=1)

    later = links.source.searchsorted(spans[0, 1])  # the first link after each phrase
    lowest_later = np.append(np.minimum.accumulate(links.target[::-1])[::-1], ends[1, -1])[later]
    is_cut = (np.maximum.accumulate(links.target)[later - 1] < spans[1, 1]) & (lowest_later >= spans[1, 1])
    is_cut &= (spans[:, 1] < ends[:, pair]).all(0)
    for (tokens, _), spelling, place in zip(sides, spellings, after, strict=True):
        is_cut[is_cut] = spelling.can_follow_any[tokens[place[is_cut]]]
    between_pairs = np.stack([each[end] for each, end in zip(edges, ends, strict=True)])
    texts = [
        [" ".join(side[start:end]).lower() for start, end in span.T.tolist()]
        for (side, _), span in zip(words, spans, strict=True)
    ]
    return Phrases(places, after - places, texts, np.sort(np.concatenate([between_pairs, after[:, is_cut]], axis=1)))


def _closed_spans(links: Links, words: Array) -> Array:
    """Return each side's first and past-the-last word of the spans that no link leaves. No two spans overlap."""
    forward = _linked_range(links.source, links.target, words[0])
    backward = _linked_range(links.target, links.source, words[1])
    first = np.unique(links.source)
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
