"""Choosing the backend for a user's MODEL. torch and fairseq are imported only if there is no conversion yet."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from ...data.folder import SUBWORD_MODEL, subword_model_in
from ...errors import CCLError, note
from ...huggingface import require_extra
from ..export.exported_folder import TOKENIZER, TextFacts, facts_in, read_record, write_record
from ..export.finding import Checkpoint, Pretrained, find_checkpoint, find_pretrained, is_exported, training_record
from ..export.loading import load_checkpoint
from . import conversions
from .backend import Languages, SpeechBackend, TextBackend
from .ctranslate2_search import CTranslate2Search
from .subword_backend import SubwordBackend


def open_backend(
    model: Path, data: Path | None, user_dir: Path | None, beam: int, device: str, languages: Languages
) -> TextBackend | SpeechBackend:
    pretrained = find_pretrained(model)
    if not is_exported(model) and not pretrained:
        return _open_checkpoint(find_checkpoint(model, data, user_dir), beam, device)
    if data or user_dir:
        note(f"{model} is an exported or a pretrained model, which uses neither --data nor --user-dir.")
    if pretrained and not is_exported(model):
        return _open_pretrained(pretrained, None, beam, device, languages)
    record = read_record(model)
    if lost := next((name for name in record["files"] if name != "README.md" and not (model / name).exists()), None):
        raise CCLError(f"{model} lacks {lost}; copy the whole folder, or export the model again.")
    if "family" in record:
        converted = model if record["form"] == "ctranslate2" else None
        pretrained = Pretrained(str(model / TOKENIZER if converted else model), record)
        return _open_pretrained(pretrained, converted, beam, device, languages)
    if record["form"] == "ctranslate2":
        return _open_converted(model, {}, beam, device)
    with tempfile.TemporaryDirectory() as scratch:
        folder, entry = (
            Path(scratch),
            conversions.entry_for(sorted(model.glob("*.safetensors")) + sorted(model.glob("*.json")), model),
        )
        if not conversions.restore(entry, folder):
            from ..export.to_transformers import read_transformers

            facts = facts_in(record)
            _write_converted(folder, read_transformers(model, facts), facts, _subword_model(model))
            conversions.keep(entry, folder, model)
        return _open_converted(folder, {}, beam, device)


def _open_pretrained(
    model: Pretrained, converted: Path | None, beam: int, device: str, languages: Languages
) -> TextBackend | SpeechBackend:
    require_extra("A pretrained model", "llm")
    from .pretrained import open_pretrained

    return open_pretrained(model, converted, beam, device, languages)


def _open_checkpoint(checkpoint: Checkpoint, beam: int, device: str) -> TextBackend | SpeechBackend:
    with tempfile.TemporaryDirectory() as scratch:
        folder, entry = Path(scratch), conversions.entry_for([checkpoint.path], checkpoint.data)
        if data := conversions.restore(entry, folder):
            return _open_converted(folder, training_record(data), beam, device)

        loaded = load_checkpoint(checkpoint)
        from ..export.plain_transformer import NotConvertible, PlainTransformer
        from .fairseq_search import FairseqSearch
        from .fairseq_speech import FairseqSpeechBackend

        if loaded.is_speech:
            note("CTranslate2 cannot run a speech model of fairseq's, so fairseq translates.")
            return FairseqSpeechBackend(loaded, beam, device)
        facts, record = TextFacts.of(loaded.task, loaded.model, loaded.data), training_record(loaded.data)
        try:
            plain = PlainTransformer.from_fairseq(loaded.model, facts.positions)
        except NotConvertible as obstacle:
            note(f"CTranslate2 cannot run a model with {obstacle}, so fairseq translates, which is slower.")
            return SubwordBackend(facts.with_record(record), loaded.subword_model, FairseqSearch(loaded, beam, device))
        _write_converted(folder, plain, facts, loaded.subword_model)
        if entry == conversions.entry_for([checkpoint.path], checkpoint.data):  # a live run may have replaced it
            conversions.keep(entry, folder, loaded.data)
        return _open_converted(folder, record, beam, device)


def _write_converted(folder: Path, model: Any, facts: TextFacts, subword_model: Path) -> None:
    from ..export.to_ctranslate2 import write_ctranslate2

    write_ctranslate2(model, facts, folder)
    shutil.copyfile(subword_model, folder / subword_model.name)
    write_record(folder, "ctranslate2", facts)


def _open_converted(folder: Path, record_of_training: dict[str, Any], beam: int, device: str) -> TextBackend:
    facts = facts_in(read_record(folder)).with_record(record_of_training)
    return SubwordBackend(facts, _subword_model(folder), CTranslate2Search(folder, facts, beam, device))


def _subword_model(folder: Path) -> Path:
    return subword_model_in(folder) or folder / SUBWORD_MODEL
