"""BPE-dropout (Provilkov et al., 2020) on a batch's ids: every word is spelled out, and merged again with gaps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import sentencepiece

from ...files.lines import read_lines
from ..alignment import Array
from ..prepared_folder import BPE_CODES, SUBWORD_MODEL

WORD_START, _WORD_END, GOES_ON = "▁", "</w>", "@@"
_NO_MERGE = np.iinfo(np.int32).max


class Spelling(NamedTuple):
    """The letters of a dictionary entry, and where in a word it stands."""

    letters: Sequence[str]  # which join to its name in the merges
    opens_word: bool = False
    closes_word: bool = False


class SubwordDropout:
    """Samples other splits into subwords. `pieces` has None for a special symbol, and `merges` ranks the joins.

    Example:
        >>> pieces = [None, Spelling("a"), Spelling("b"), Spelling("ab")]
        >>> sample = SubwordDropout(pieces, {("a", "b"): 0}).sample
        >>> sample(np.array([3, 0, 3, 0]), np.array([2, 2]), 1.0, np.random.default_rng(0))
        (array([1, 2, 0, 1, 2, 0]), array([3, 3]))
    """

    def __init__(self, pieces: Sequence[Spelling | None], merges: Mapping[tuple[str, str], int]) -> None:
        self._types = len(pieces)
        ids = {"".join(piece.letters): index for index, piece in enumerate(pieces) if piece}
        # A step on the way to a subword need not be in the dictionary itself.
        names = {name for pair in merges for name in (*pair, "".join(pair))}
        names |= {letter for piece in pieces if piece for letter in piece.letters}
        ids |= {name: index for index, name in enumerate(sorted(names - ids.keys()), self._types)}
        self._symbols = self._types + len(ids)
        rows = sorted((ids[a] * self._symbols + ids[b], rank, ids[a + b]) for (a, b), rank in merges.items())
        self._pairs, self._ranks, self._joined = np.array([*rows, (self._symbols**2, _NO_MERGE, 0)]).T.copy()

        spellings = [[ids[letter] for letter in each.letters] if each else [index] for index, each in enumerate(pieces)]
        self._store_token_letters(spellings)
        letters, word = self._spell(np.arange(self._types))
        # What the merges do not make, such as a language's tag, stays whole.
        is_whole = ~np.isin(np.arange(self._types), self._merge(letters, word, 0, None))
        is_whole |= [piece is None for piece in pieces]
        self._store_token_letters([[index] if is_whole[index] else each for index, each in enumerate(spellings)])
        self._opens = is_whole | [bool(piece and piece.opens_word) for piece in pieces]
        self._closes = is_whole | [bool(piece and piece.closes_word) for piece in pieces]

    def sample(
        self, tokens: Array, lengths: Array, rate: float, random: np.random.Generator, longest: int | None = None
    ) -> tuple[Array, Array]:
        """Return new tokens and lengths for sentences that lie end to end, each with its end symbol.

        A word keeps its pieces if it would need one that the dictionary lacks, and so does a sentence that would
        outgrow `longest`.
        """
        opens = self._opens[tokens] | np.roll(self._closes[tokens], 1)
        letters, token = self._spell(tokens)
        word, sentence = (opens.cumsum() - 1)[token], np.repeat(np.arange(len(lengths)), lengths)[token]
        sampled = self._merge(letters, word, rate, random)

        given = np.where(np.diff(token, prepend=-1) > 0, tokens[token], -1)
        sampled = np.where(np.bincount(word, sampled >= self._types)[word] > 0, given, sampled)
        if longest is not None:
            sampled = np.where(np.bincount(sentence, sampled >= 0)[sentence] > longest, given, sampled)
        return sampled[sampled >= 0], np.bincount(sentence[sampled >= 0])

    def _store_token_letters(self, spellings: list[list[int]]) -> None:
        self._letters, self._sizes = np.concatenate(spellings), np.array([len(each) for each in spellings])
        self._ends = self._sizes.cumsum()

    def _spell(self, tokens: Array) -> tuple[Array, Array]:
        """Return the tokens' letters, and the place of each letter's token."""
        sizes = self._sizes[tokens]
        token = np.repeat(np.arange(len(tokens)), sizes)
        return self._letters[np.arange(len(token)) + (self._ends[tokens] - sizes.cumsum())[token]], token

    def _merge(self, symbols: Array, word: Array, rate: float, random: np.random.Generator | None) -> Array:
        """Merge all words at once, skipping merges at `rate`. Return each piece at its first letter, and else -1."""
        result, place = np.full(len(symbols), -1), np.arange(len(symbols))
        symbols, found = symbols.copy(), np.empty(len(symbols), np.int64)
        stale = place
        while len(symbols):
            is_last = np.append(word[1:] != word[:-1], True)
            pairs = symbols[stale] * self._symbols + symbols.take(stale + 1, mode="clip")
            rows = self._pairs.searchsorted(pairs)
            found[stale] = np.where((self._pairs[rows] == pairs) & ~is_last[stale], rows, -1)
            ranks = self._ranks[found]
            if random is not None:
                ranks[random.random(len(ranks), np.float32) < rate] = _NO_MERGE
            ends = np.flatnonzero(is_last) + 1
            starts = np.append(0, ends[:-1])
            best = np.repeat(np.minimum.reduceat(ranks, starts), ends - starts)

            is_done = best == _NO_MERGE
            result[place[is_done]] = symbols[is_done]
            joins = (ranks == best) & ~is_done
            joins[1:] &= ~joins[:-1]  # as in "aaa"
            symbols[joins] = self._joined[found[joins]]
            is_done[1:] |= joins[:-1]
            left = np.flatnonzero(~is_done)
            symbols, word, place, found, joins = symbols[left], word[left], place[left], found[left], joins[left]
            joins[:-1] |= joins[1:]
            stale = np.flatnonzero(joins)
        return result


def read_subword_dropout(folder: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    """Return the sampler for a folder's BPE model, or None if it has none. Special `symbols` are None."""
    if (folder / BPE_CODES).is_file():
        return _read_subword_nmt_sampler(folder / BPE_CODES, symbols)
    return _read_sentencepiece(folder / SUBWORD_MODEL, symbols) if (folder / SUBWORD_MODEL).is_file() else None


def _read_subword_nmt_sampler(path: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    version, *lines = read_lines(path)
    if version.strip() != "#version: 0.2":  # the earlier kind has the word's end as a letter of its own
        return None
    merges: dict[tuple[str, str], int] = {}
    for rank, line in enumerate(lines):
        left, _, right = line.strip(" ").partition(" ")
        merges.setdefault((left, right), rank)

    def piece(symbol: str) -> Spelling:
        if symbol.endswith(GOES_ON) and symbol != GOES_ON:
            return Spelling(symbol.removesuffix(GOES_ON))
        return Spelling([*symbol[:-1], symbol[-1] + _WORD_END], closes_word=True)

    return SubwordDropout([piece(symbol) if symbol else None for symbol in symbols], merges)


def _read_sentencepiece(path: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    """Return the sampler for a SentencePiece model, which joins any two pieces that make a third, best score first."""
    model = sentencepiece.SentencePieceProcessor(str(path))
    scores = {model.id_to_piece(index): model.get_score(index) for index in range(len(model))}
    if not all(score.is_integer() for score in scores.values()):  # a unigram model
        return None
    splits = ((name[:cut], name[cut:]) for name in scores for cut in range(1, len(name)))
    merges = {(a, b): -int(scores[a + b]) for a, b in splits if a in scores and b in scores}
    pieces = [Spelling(symbol, opens_word=symbol[0] == WORD_START) if symbol else None for symbol in symbols]
    return SubwordDropout(pieces, merges)
