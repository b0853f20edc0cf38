"""How a fairseq text model takes its input: its languages, its limits, and the symbols that stand for text."""

import functools
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import sentencepiece
from subword_nmt.apply_bpe import BPE

from ...data.prepared_folder import BPE_CODES, TOKENIZER_FILE
from ...data.slots import GLOSS_MARK
from ...data.subwords import END_ID, FIRST_ID, UNKNOWN_ID
from ...data.subwords.t5 import read_stored_t5_subwords
from ...errors import CCLError
from .folder import SEARCH_SETTINGS, language_tag

_WORD_START, _GOES_ON = "\u2581", "@@"  # SentencePiece's mark, and subword-nmt's
_REMEMBERED_WORDS = 100_000


@dataclass(frozen=True)
class TextModelInfo:
    """What is known of a text model besides its weights. Lengths count subwords. The fields are stored in exports."""

    pairs: list[list[str]]
    positions: int  # the most that the model can read or write
    longest: int  # a model that has seen no longer sentence leaves much of a longer one out
    source_symbols: list[str]
    target_symbols: list[str]
    prefix: str = ""  # T5's
    tagged: bool = False
    length_penalty: float = 1.0  # the search divides a translation's log-probability by this power of its length
    no_repeat: int = 0  # the search writes no run of so many subwords twice
    clause_words: int = 0  # a clause of so many words is translated by itself
    has_slots: bool = False  # whether training taught it to carry slots over
    has_glosses: bool = False  # whether its sources get those of its prepared folder's word table

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "TextModelInfo":
        return cls(**{each.name: record[each.name] for each in fields(cls) if each.name in record})

    def with_choices(self, record: dict[str, Any]) -> "TextModelInfo":
        """Return a copy with the languages and search settings of a record, such as that of `ccl train`."""
        known = record | record.get("choices", {})
        names = (name for name in ("pairs", "tagged", *SEARCH_SETTINGS) if known.get(name) is not None)
        return replace(self, **{name: known[name] for name in names})

    def never_written(self) -> list[str]:
        """Return the symbols of the target's dictionary that are no text."""
        tags = {language_tag(lang) for pair in self.pairs for lang in pair if self.tagged}
        return [
            symbol
            for index, symbol in enumerate(self.target_symbols)
            if END_ID != index < FIRST_ID
            or symbol in (*tags, GLOSS_MARK)
            or re.fullmatch(r"madeupword\d{4,}|<extra_id_\d+>", symbol)
        ]


class Vocabulary:
    """Turns text into the symbols of a model's dictionary, and back."""

    def __init__(self, subword_model: Path, info: TextModelInfo) -> None:
        self._symbols = set(info.source_symbols[FIRST_ID:])
        self._unknown = info.source_symbols[UNKNOWN_ID]
        self.is_of_tokenised_text = subword_model.name == BPE_CODES
        self._split: Callable[[str], list[str]]
        if self.is_of_tokenised_text:
            with subword_model.open(encoding="utf-8", newline="\n") as codes:
                bpe = BPE(codes, vocab=self._symbols)  # undoes a merge whose result the dictionary lacks
            self._split = lambda text: list(map(self._in_a_known_form, bpe.segment_tokens(text.split())))
        elif subword_model.name == TOKENIZER_FILE:
            encode = read_stored_t5_subwords(subword_model).encode
            self._split = lambda text: [info.source_symbols[index] for index in encode([text])[0]]
        else:
            try:
                processor = sentencepiece.SentencePieceProcessor(str(subword_model))
            except RuntimeError:
                raise CCLError(f"{subword_model} is damaged, or is not a SentencePiece model; restore it.") from None
            self._split = processor.encode_as_pieces
        self.knows = functools.lru_cache(_REMEMBERED_WORDS)(self._can_encode)

    def encode(self, text: str) -> list[str]:
        return [piece if piece in self._symbols else self._unknown for piece in self._split(text)]

    def decode(self, pieces: Sequence[str]) -> str:
        if self.is_of_tokenised_text:
            return "".join(piece[:-2] if piece.endswith(_GOES_ON) else f"{piece} " for piece in pieces)
        return "".join(pieces).replace(_WORD_START, " ")

    def _can_encode(self, text: str) -> bool:
        return _WORD_START not in text and self._unknown not in self.encode(text)

    def _in_a_known_form(self, piece: str) -> str:
        """Return a piece with or without its @@, as training may have had it only inside words or at their end."""
        if piece in self._symbols:
            return piece
        return piece[:-2] if piece.endswith(_GOES_ON) else piece + _GOES_ON
