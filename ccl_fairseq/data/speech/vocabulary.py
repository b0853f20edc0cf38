"""The translations' subword model and dictionary."""

import re
from pathlib import Path

from sentencepiece import SentencePieceProcessor

from ...errors import CCLError
from ...files import read_lines
from ..sentence_pieces import learn_sentence_pieces
from .clip import Split
from .options import SpeechOptions

# fairseq looks for these in the current folder first, so they are not called what a text folder's are.
MODEL_FILE, DICTIONARY_FILE = "spm_st.model", "spm_st.txt"


def write_vocabulary(folder: Path, training: list[Split], characters: int, options: SpeechOptions) -> None:
    """`characters` is the size of the training translations."""
    if options.subword_model:
        model, pieces = _existing_model(options.subword_model)
    elif characters:
        sentences = (clip.translation for split in training for clip in split())
        _, model, pieces, _ = learn_sentence_pieces(sentences, characters, options.vocab_size, 1.0, "unigram")
    else:
        raise CCLError("There is no training text to learn subwords from; add a train split, or give --subword-model.")
    entries = _existing_dictionary(options.dictionary, pieces) if options.dictionary else [f"{p} 1" for p in pieces]
    (folder / MODEL_FILE).write_bytes(model)
    (folder / DICTIONARY_FILE).write_text("".join(f"{entry}\n" for entry in entries), encoding="utf-8")


def _existing_model(path: Path) -> tuple[bytes, list[str]]:
    model, processor = path.read_bytes(), SentencePieceProcessor()
    try:
        processor.LoadFromSerializedProto(model)
    except RuntimeError:
        raise CCLError(f"{path} is not a SentencePiece model; give the .model file.") from None
    ordinary = (
        index for index in range(len(processor)) if not processor.is_control(index) and index != processor.unk_id()
    )
    return model, [processor.id_to_piece(index) for index in ordinary]


def _existing_dictionary(path: Path, pieces: list[str]) -> list[str]:
    # A pretrained model's rows follow this order, so the pieces keep their own spelling, composed or not.
    entries = [line.rstrip() for line in read_lines(path, compose=False) if line.strip()]
    for number, entry in enumerate(entries, 1):
        if not re.fullmatch(r".+ \d+( #fairseq:overwrite)?", entry):
            raise CCLError(f"{path}, entry {number}, is not a subword and a count, as in a fairseq dictionary.")
    if 2 * len({entry.split(" ")[0] for entry in entries}.intersection(pieces)) < len(pieces):
        raise CCLError(f"{path} lacks most of the subword model's pieces; give the dictionary that was made for it.")
    return entries
