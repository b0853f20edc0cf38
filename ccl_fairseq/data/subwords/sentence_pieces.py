"""Learning and reading a SentencePiece model."""

import io
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece

from ...errors import CCLError, note
from ..prepared_folder import SUBWORD_MODEL
from . import BEGIN_ID, END_ID, FIRST_ID, PAD_ID, UNKNOWN_ID, Subwords
from .privacy import revealing_pieces

# Learning holds its text in memory, at up to 60 bytes a character for a script without spaces.
SAMPLE_CHARACTERS = 20_000_000
# A longer line is no sentence. SentencePiece itself cannot take a word of 65,536 characters.
_LONGEST_SENTENCE_BYTES = 20_000
_TOO_MANY = "The training text is too small for --vocab-size {}; use at most {}."
_TOO_FEW = "--vocab-size {} cannot hold the training text's characters; use at least {}."


def learn_sentence_pieces(
    rows: Iterable[str | Sequence[str]],
    characters: int,
    vocab_size: int,
    character_coverage: float,
    model_type: str = "bpe",
    *,
    tags: Sequence[str] = (),
    may_shrink: bool = False,
) -> Subwords:
    """Learn a model of at most `vocab_size` subwords, none of which gives a row of the text away.

    A row is a sentence, or the sentences of a pair. `characters` is the size of the text, and sets the share that is
    sampled. Without `may_shrink`, a text that is too small for that many subwords is refused.
    """
    sample: list[Sequence[str]] = []
    sentences = _sample(([row] if isinstance(row, str) else row for row in rows), characters, sample)
    # BPE's merges are in order of merit, so spare ones can take the place of those that are left out.
    spare = vocab_size // 8 if model_type == "bpe" else 0
    settings = {"character_coverage": character_coverage, "model_type": model_type, "user_defined_symbols": list(tags)}
    learned = _train(sentences, vocab_size, spare, **settings, hard_vocab_limit=not (spare or may_shrink))
    if (most := FIRST_ID + len(learned.pieces)) < vocab_size and not may_shrink:
        raise CCLError(_TOO_MANY.format(vocab_size, most))
    merges = [piece for piece in learned.pieces if len(piece) > 1 and piece not in tags]
    if (least := most - len(merges)) > vocab_size:
        raise CCLError(_TOO_FEW.format(vocab_size, least))
    revealing = revealing_pieces(learned, sample)
    kept = [piece for piece in merges if piece not in revealing][: vocab_size - least]
    if least + len(kept) < vocab_size and not may_shrink:
        note(f"The vocabulary has {least + len(kept):,} subwords; more would give rare words or long numbers away.")
    return _without_pieces(learned, set(merges) - set(kept))


def learn_scratch_pieces(sentences: Sequence[str], merges: int) -> Subwords:
    """Learn a BPE model that keeps rare words too, and so must never be stored."""
    size = merges + len(set().union(*sentences))
    sample = _sample(([each] for each in sentences), sum(map(len, sentences)), [])
    return _train(sample, size, 0, character_coverage=1, model_type="bpe", hard_vocab_limit=False)


def _train(sentences: Iterator[str], vocab_size: int, spare: int, **settings: Any) -> Subwords:
    """Run SentencePiece's trainer for `vocab_size + spare` subwords, with fairseq's ids for the special symbols."""
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences,
            model_writer=model,
            vocab_size=vocab_size + spare,
            max_sentence_length=_LONGEST_SENTENCE_BYTES,
            # The default, NFKC, rewrites text (… to ..., ² to 2), and translations could then never match.
            normalization_rule_name="identity",
            bos_id=BEGIN_ID,
            pad_id=PAD_ID,
            eos_id=END_ID,
            unk_id=UNKNOWN_ID,
            minloglevel=2,
            **settings,
        )
    except RuntimeError as error:
        if most := re.search(r"too high.*<= (\d+)", str(error)):
            raise CCLError(_TOO_MANY.format(vocab_size, most[1])) from None
        if least := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise CCLError(_TOO_FEW.format(vocab_size, least[1])) from None
        raise CCLError(f"SentencePiece could not learn {vocab_size} subwords from the text: {error}") from None
    return _wrap_sentencepiece_model(model.getvalue())


def _without_pieces(subwords: Subwords, unwanted: set[str]) -> Subwords:
    """Return the model without those pieces. The later ones get lower ids."""
    from sentencepiece import sentencepiece_model_pb2

    model = sentencepiece_model_pb2.ModelProto.FromString(subwords.model)  # type: ignore[attr-defined]
    kept = [entry for entry in model.pieces if entry.piece not in unwanted]
    model.ClearField("pieces")
    model.pieces.extend(kept)
    model.trainer_spec.vocab_size = len(kept)
    return _wrap_sentencepiece_model(model.SerializeToString())


def read_sentence_pieces(path: Path) -> Subwords:
    try:
        return _wrap_sentencepiece_model(path.read_bytes())
    except RuntimeError:
        raise CCLError(f"{path} is damaged, or is not a SentencePiece model; restore it.") from None


def _wrap_sentencepiece_model(model: bytes) -> Subwords:
    processor = sentencepiece.SentencePieceProcessor()
    processor.LoadFromSerializedProto(model)
    pieces = [processor.id_to_piece(index) for index in range(FIRST_ID, len(processor))]
    return Subwords(SUBWORD_MODEL, model, pieces, lambda batch: processor.encode(list(batch)))


def _sample(rows: Iterable[Sequence[str]], characters: int, drawn: list[Sequence[str]]) -> Iterator[str]:
    """Yield a seeded sample of the sentences, and put their rows into `drawn`.

    Every character of the whole text follows, so that none is unknown.
    """
    draw = random.Random(0).random
    alphabet: set[str] = set()
    for row in rows:
        alphabet.update(*row)
        if sentences := [sentence for sentence in row if draw() < SAMPLE_CHARACTERS / characters]:
            drawn.append(row)
            yield from sentences
    yield from sorted(alphabet)
