"""Copying a subword model into an export without the pieces that would give training text away, or any path."""

import re
from collections.abc import Collection, Iterator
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
    path = loaded.data / copy.name
    if path.name == BPE_CODES:
        codes = path.read_text(encoding="utf-8")
        lines = codes.rstrip("\n").split("\n")
        # What each merge makes, with a space after it if that ends a word.
        merged = {line: line.replace(" ", "").replace("</w>", " ") for line in lines if not line.startswith("#version")}
        names = [piece[:-1] if piece.endswith(" ") else f"{piece}@@" for piece in merged.values()]
        found = _find_revealing(loaded, info, bpe_subwords(codes, names)._replace(pieces=list(merged.values())))
        copy.write_text("".join(f"{line}\n" for line in lines if merged.get(line) not in found), encoding="utf-8")
        # Codes of before version 0.2 can end a word with a piece that no merge marks as an end.
        withheld = {name for piece in found for name in (piece.strip(), f"{piece}@@")}
    else:
        found = withheld = copy_sentence_pieces(path, copy, _find_revealing(loaded, info, read_sentence_pieces(path)))
    if found:
        note(f"{len(found):,} subwords could give rare words or long numbers away, so the export leaves them out.")

    def masked(symbols: list[str]) -> list[str]:
        return [f"madeupword{index:05}" if each in withheld else each for index, each in enumerate(symbols)]

    return replace(info, source_symbols=masked(info.source_symbols), target_symbols=masked(info.target_symbols))


def copy_sentence_pieces(path: Path, copy: Path, unwanted: Collection[str] = ()) -> set[str]:
    """Copy a SentencePiece model without the paths that it records and these pieces. Return those that went."""
    model = ModelProto.FromString(path.read_bytes())
    left_out = {each.piece for each in model.pieces if each.piece in unwanted and each.type == each.NORMAL}  # no tag
    kept = [each for each in model.pieces if each.piece not in left_out]
    for name in ("input", "model_prefix"):
        model.trainer_spec.ClearField(name)
    model.normalizer_spec.ClearField("normalization_rule_tsv")
    model.ClearField("pieces")
    model.pieces.extend(kept)
    copy.write_bytes(model.SerializeToString())
    return left_out


def _find_revealing(loaded: LoadedCheckpoint, info: TextModelInfo, subwords: Subwords) -> set[str]:
    """Return the pieces that are too rare in the pairs that the vocabulary was learned from, or hold a long number."""
    from fairseq.data.data_utils import load_indexed_dataset

    path, manifest = loaded.data / subwords.file_name, read_manifest(loaded.data) or {}
    if manifest.get("private_subwords"):
        return set()
    data = Path(earlier) if (earlier := manifest.get("vocabulary_from")) else loaded.data
    is_origin = (data / path.name).is_file() and (data / path.name).read_bytes() == path.read_bytes()
    stems = [each.with_suffix("") for each in data.glob("train.*.idx") if _TRAIN_INDEX.fullmatch(each.name)]
    if len(stems) != 2 or not is_origin or (earlier and (read_manifest(data) or {}).get("vocabulary_from")):
        note("The pairs that the vocabulary was learned from are gone, so its rare words cannot be left out.")
        return set(filter(holds_long_number, subwords.pieces))
    decode = Vocabulary(path, info).decode

    def sentences(stem: Path) -> Iterator[str]:
        symbols = info.source_symbols if stem.suffix[1:] == loaded.task.cfg.source_lang else info.target_symbols
        dataset = load_indexed_dataset(str(stem))
        return (decode([symbols[each] for each in dataset[row].tolist()[:-1]]).strip() for row in range(len(dataset)))

    return revealing_pieces(subwords, zip(*map(sentences, stems), strict=True))
