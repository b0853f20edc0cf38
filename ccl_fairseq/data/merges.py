"""The merges of a prepared folder's BPE, from either kind of subword model."""

from collections.abc import Sequence
from pathlib import Path

import sentencepiece

from ..files import read_lines
from .folder import BPE_CODES, SUBWORD_MODEL
from .subword_dropout import Piece, SubwordDropout

WORD_START, _WORD_END, GOES_ON = "▁", "</w>", "@@"


def read_subword_dropout(folder: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    """For a dictionary's `symbols`, with None for the special ones. None if the folder has no BPE model."""
    if (folder / BPE_CODES).is_file():
        return _of_subword_nmt(folder / BPE_CODES, symbols)
    return _of_sentencepiece(folder / SUBWORD_MODEL, symbols) if (folder / SUBWORD_MODEL).is_file() else None


def _of_subword_nmt(path: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    version, *lines = read_lines(path)
    if version.strip() != "#version: 0.2":  # the earlier kind has the word's end as a letter of its own
        return None
    merges: dict[tuple[str, str], int] = {}
    for rank, line in enumerate(lines):
        left, _, right = line.strip(" ").partition(" ")
        merges.setdefault((left, right), rank)

    def piece(symbol: str) -> Piece:
        if symbol.endswith(GOES_ON) and symbol != GOES_ON:
            return Piece(symbol.removesuffix(GOES_ON))
        return Piece([*symbol[:-1], symbol[-1] + _WORD_END], closes_word=True)

    return SubwordDropout([piece(symbol) if symbol else None for symbol in symbols], merges)


def _of_sentencepiece(path: Path, symbols: Sequence[str | None]) -> SubwordDropout | None:
    """It joins any two neighbours that make a subword, and a subword's score is minus its rank."""
    model = sentencepiece.SentencePieceProcessor(str(path))
    scores = {model.id_to_piece(index): model.get_score(index) for index in range(len(model))}
    if not all(score.is_integer() for score in scores.values()):  # a unigram model
        return None
    splits = ((name[:cut], name[cut:]) for name in scores for cut in range(1, len(name)))
    merges = {(a, b): -int(scores[a + b]) for a, b in splits if a in scores and b in scores}
    pieces = [Piece(symbol, opens_word=symbol[0] == WORD_START) if symbol else None for symbol in symbols]
    return SubwordDropout(pieces, merges)
