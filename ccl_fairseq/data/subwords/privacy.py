"""Finding the subwords that would give training text away, since a vocabulary goes wherever its model does."""

import itertools
import re
from collections.abc import Iterable, Sequence

from . import FIRST_ID, Subwords

_FEWEST_ROWS, _MOST_DIGITS = 3, 3
_NEAR_REPEAT = 0.5  # the share of their runs of four characters that two sentences have in common
_MOST_SENTENCES = 12  # that are remembered of one row and its repeats
_BATCH_ROWS = 2_000

_Witness = list[set[str]]  # a row that holds a subword, and its near repeats: the runs of characters of each sentence


def revealing_pieces(subwords: Subwords, rows: Iterable[Sequence[str]]) -> set[str]:
    """Return the pieces of several characters that stand in under three different rows, or hold over three digits.

    A row is a training pair's sentences. Rows count as one if a sentence of one nearly repeats a sentence of the other.
    A piece that is a part of a harmless one is harmless too, so BPE still reaches every harmless piece.
    """
    waiting: dict[str, list[_Witness]] = {piece: [] for piece in subwords.pieces if len(piece) > 1}
    parts = {piece: waiting.keys() & _substrings(piece) for piece in waiting}
    parts_by_id = [parts.get(piece, set()) for piece in [""] * FIRST_ID + subwords.pieces]
    seen, in_word = set[str](), dict[str, set[str]]()  # the words so far, and the pieces in each that were waiting
    rows = iter(rows)
    while waiting and (batch := list(itertools.islice(rows, _BATCH_ROWS))):
        # No subword spans a space, so each word is split only once.
        words_by_row = [" ".join(row).split() for row in batch]
        new = list(set().union(*words_by_row) - seen)
        seen.update(new)
        for word, ids in zip(new, subwords.encode(new), strict=True):
            if held := {part for index in ids for part in parts_by_id[index] if part in waiting}:
                in_word[word] = held
        for row, words in zip(batch, words_by_row, strict=True):
            if pieces := {part for word in in_word.keys() & words for part in in_word[word] if part in waiting}:
                _add_witness(row, [waiting[piece] for piece in pieces])
                for piece in [piece for piece in pieces if len(waiting[piece]) >= _FEWEST_ROWS]:
                    for part in parts[piece]:
                        waiting.pop(part, None)
        in_word = {word: held for word, held in in_word.items() if not waiting.keys().isdisjoint(held)}
    return {piece for piece in subwords.pieces if piece in waiting or holds_long_number(piece)}


def holds_long_number(piece: str) -> bool:
    return sum(map(str.isdigit, piece)) > _MOST_DIGITS


def _substrings(piece: str) -> list[str]:
    return [piece[start:end] for end in range(2, len(piece) + 1) for start in range(end - 1)]


def _add_witness(row: Sequence[str], witnesses_by_piece: list[list[_Witness]]) -> None:
    """Add the row to the list of different rows that contain each piece, unless it repeats one of them."""
    texts = (re.sub(r"\d", "0", sentence.casefold()) for sentence in row)
    own = [{text[start : start + 4] for start in range(max(len(text) - 3, 1))} for text in texts if text]
    repeats: dict[int, bool] = {}
    for key, witness in {id(each): each for witnesses in witnesses_by_piece for each in witnesses}.items():
        new = [a for a in own if all(2 * len(a & b) < _NEAR_REPEAT * (len(a) + len(b)) for b in witness)]
        repeats[key] = len(new) < len(own)
        if repeats[key]:  # a table of many languages gives a row as many pairs, and each shares a side with the next
            witness += new[: max(_MOST_SENTENCES - len(witness), 0)]
    for witnesses in witnesses_by_piece:
        if not any(repeats[id(witness)] for witness in witnesses):
            witnesses.append(own)
