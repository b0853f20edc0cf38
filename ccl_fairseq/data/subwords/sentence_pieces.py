"""Learning and reading a SentencePiece model."""

import io
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from ...errors import CCLError
from ..folder import SUBWORD_MODEL
from . import BEGIN_ID, END_ID, FIRST_ID, PAD_ID, UNKNOWN_ID, Subwords

# Learning holds its text in memory, at up to 60 bytes a character for a script without spaces.
SAMPLE_CHARACTERS = 20_000_000
# A longer line is no sentence. SentencePiece itself cannot take a word of 65,536 characters.
_LONGEST_SENTENCE_BYTES = 20_000


def learn_sentence_pieces(
    sentences: Iterable[str],
    characters: int,
    vocab_size: int,
    character_coverage: float,
    model_type: str = "bpe",
    *,
    tags: Sequence[str] = (),
    may_shrink: bool = False,
) -> Subwords:
    """Learn a model for raw text. `characters` is the size of that text, and sets the share that is sampled."""
    # Only where they are needed, since the model's bytes record each setting that was given.
    more: dict[str, Any] = {"user_defined_symbols": list(tags)} if tags else {}
    more |= {"hard_vocab_limit": False} if may_shrink else {}
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=_sample(sentences, SAMPLE_CHARACTERS / characters),
            model_writer=model,
            model_type=model_type,
            vocab_size=vocab_size,
            character_coverage=character_coverage,
            max_sentence_length=_LONGEST_SENTENCE_BYTES,
            # The default, NFKC, rewrites text (… to ..., ² to 2), and translations could then never match.
            normalization_rule_name="identity",
            bos_id=BEGIN_ID,
            pad_id=PAD_ID,
            eos_id=END_ID,
            unk_id=UNKNOWN_ID,
            minloglevel=2,
            **more,
        )
    except RuntimeError as error:
        raise CCLError(_explain(str(error), vocab_size)) from None
    return _subwords(model.getvalue())


def read_sentence_pieces(path: Path) -> Subwords:
    try:
        return _subwords(path.read_bytes())
    except RuntimeError:
        raise CCLError(f"{path} is damaged, or is not a SentencePiece model; restore it.") from None


def _subwords(model: bytes) -> Subwords:
    processor = sentencepiece.SentencePieceProcessor()
    processor.LoadFromSerializedProto(model)
    pieces = [processor.id_to_piece(index) for index in range(FIRST_ID, len(processor))]
    return Subwords(SUBWORD_MODEL, model, pieces, lambda batch: processor.encode(list(batch)))


def _sample(sentences: Iterable[str], share: float) -> Iterator[str]:
    """Yield a seeded sample, and then every character of the whole text, so that none is unknown."""
    draw = random.Random(0).random
    characters: set[str] = set()
    for sentence in sentences:
        characters.update(sentence)
        if draw() < share:
            yield sentence
    yield from sorted(characters)


def _explain(message: str, vocab_size: int) -> str:
    if most := re.search(r"too high.*<= (\d+)", message):
        return f"The training text is too small for --vocab-size {vocab_size}; use at most {most[1]}."
    if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", message):
        return f"--vocab-size {vocab_size} cannot hold the training text's characters; use at least {least[1]}."
    return f"SentencePiece could not learn {vocab_size} subwords from the training text: {message}"
