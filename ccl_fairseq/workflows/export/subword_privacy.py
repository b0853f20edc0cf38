"""Copying a subword model into an export without the pieces that would give training text away, or any path."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

from ...data.prepared_folder import BPE_CODES, read_manifest
from ...data.subwords import Subwords
from ...data.subwords.bpe import bpe_subwords
from ...data.subwords.privacy import holds_long_number, revealing_pieces
from ...data.subwords.sentence_pieces import read_sentence_pieces
from ...errors import note
from ..model.fairseq_model import LoadedCheckpoint
from ..model.vocabulary import TextModelInfo, Vocabulary

_TRAIN_INDEX = re.compile(r"train\.(.+)-(.+)\.(\1|\2)\.idx")  # and not that of a ciphertext


def copy_private_subwords(loaded: LoadedCheckpoint, info: TextModelInfo, copy: Path) -> TextModelInfo:
    """Write the copy, and return `info` with a placeholder for each piece that was left out, so that no id changes."""
    path = loaded.subword_model
    if path.name == BPE_CODES:
        codes = path.read_bytes().decode()
        lines = codes.rstrip("\n").split("\n")
        merged = {line: _with_end_marked(line) for line in lines if not line.startswith("#version")}
        names = [piece[:-1] if piece.endswith(" ") else f"{piece}@@" for piece in merged.values()]
        subwords = bpe_subwords(codes, names)._replace(pieces=list(merged.values()))
        found = _find_revealing(loaded, info, subwords)
        copy.write_bytes("".join(f"{line}\n" for line in lines if merged.get(line) not in found).encode())
        withheld = {name for name, piece in zip(names, merged.values(), strict=True) if piece in found}
    else:
        subwords = read_sentence_pieces(path)
        withheld = _find_revealing(loaded, info, subwords)
        model = ModelProto.FromString(subwords.model)
        kept = [entry for entry in model.pieces if entry.piece not in withheld or entry.type != entry.NORMAL]
        withheld -= {entry.piece for entry in kept}  # tags and bytes
        model.ClearField("pieces")
        model.pieces.extend(kept)
        copy.write_bytes(model.SerializeToString())
        remove_recorded_paths(copy)
    if withheld:
        note(f"{len(withheld):,} subwords could give rare words or long numbers away, so the export leaves them out.")

    def masked(symbols: list[str]) -> list[str]:
        return [f"madeupword{index:05}" if each in withheld else each for index, each in enumerate(symbols)]

    return replace(info, source_symbols=masked(info.source_symbols), target_symbols=masked(info.target_symbols))


def remove_recorded_paths(subword_model: Path) -> None:
    """Rewrite a SentencePiece model without the paths of the files that it was learned from and written to."""
    model = ModelProto.FromString(subword_model.read_bytes())
    for name in ("input", "model_prefix"):
        model.trainer_spec.ClearField(name)
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    subword_model.write_bytes(model.SerializeToString())


def _with_end_marked(merge: str) -> str:
    """Return the text that a line of subword-nmt's codes makes, with a space after it if it ends a word."""
    return merge.replace(" ", "").replace("</w>", " ")


def _find_revealing(loaded: LoadedCheckpoint, info: TextModelInfo, subwords: Subwords) -> set[str]:
    """Return the pieces that are too rare in the pairs that the vocabulary was learned from, or hold a long number."""
    from fairseq.data.data_utils import load_indexed_dataset

    data, manifest = loaded.data, read_manifest(loaded.data) or {}
    if manifest.get("private_subwords"):
        return set()
    if earlier := manifest.get("vocabulary_from"):
        data = Path(earlier)
    model = data / loaded.subword_model.name
    is_origin = model.is_file() and model.read_bytes() == loaded.subword_model.read_bytes()
    stems = [path.with_suffix("") for path in data.glob("train.*.idx") if _TRAIN_INDEX.fullmatch(path.name)]
    if len(stems) != 2 or not is_origin or (earlier and (read_manifest(data) or {}).get("vocabulary_from")):
        note("The pairs that the vocabulary was learned from are gone, so its rare words cannot be left out.")
        return set(filter(holds_long_number, subwords.pieces))
    decode = Vocabulary(loaded.subword_model, info).decode

    def sentences(stem: Path) -> Iterator[str]:
        symbols = info.source_symbols if stem.suffix[1:] == loaded.task.cfg.source_lang else info.target_symbols
        dataset = load_indexed_dataset(str(stem))
        return (decode([symbols[each] for each in dataset[row].tolist()[:-1]]).strip() for row in range(len(dataset)))

    return revealing_pieces(subwords, zip(*map(sentences, stems), strict=True))
