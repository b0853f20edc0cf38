"""Choosing the backend for a user's MODEL. torch and fairseq are imported only if there is no conversion yet.

MERGED: Conversions to CTranslate2, kept so that the next command starts without torch and fairseq.

Each is one zip file, named by the model's content. It appears whole or not at all, its checksums show damage, and a
reader keeps it even if another process replaces or removes it.
"""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import ctranslate2

from ... import __version__
from ...data.folder import MANIFEST, SUBWORD_MODEL, subword_model_in
from ...data.provenance import ACCEPT_VARIABLE, digest_of_blocks, digest_of_texts
from ...errors import CCLError, note
from ...files.atomic import atomic_file
from ...huggingface import require_extra
from ..model.finding import (
    FORMAT,
    TOKENIZER,
    Checkpoint,
    Pretrained,
    TextFacts,
    facts_in,
    find_checkpoint,
    find_pretrained,
    is_exported,
    read_record,
    training_record,
    write_record,
)
from ..model.loading import load_checkpoint
from .backend import Languages, SpeechBackend, SubwordBackend, TextBackend
from .ctranslate2_search import CTranslate2Search

_KEPT = 8


def entry_for(files: Iterable[Path], data: Path | None) -> Path:
    """`data` is the prepared folder, if the user or `ccl train` names one."""
    versions = (__version__, str(FORMAT), ctranslate2.__version__, os.environ.get(ACCEPT_VARIABLE, ""))
    name = digest_of_texts([*versions, _digest(files), str(data and data.resolve())])
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccl-fairseq/models" / f"{name}.zip"


def restore(entry: Path, folder: Path) -> Path | None:
    """Unpack it, and give the prepared folder that it was made with. None if that has changed, or there is no entry."""
    with (
        suppress(OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile),
        zipfile.ZipFile(entry) as kept,
    ):
        data, digest = json.loads(kept.comment)
        if _digest_of_data(Path(data)) == digest:
            kept.extractall(folder)
            with suppress(OSError):
                os.utime(entry)
            return Path(data)
    return None


def keep(entry: Path, folder: Path, data: Path) -> None:
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(entry) as draft, zipfile.ZipFile(draft, "w") as kept:
            kept.comment = json.dumps([str(data.resolve()), _digest_of_data(data)]).encode()
            for path in folder.iterdir():
                kept.write(path, path.name)
    except OSError as error:
        note(f"The converted model cannot be kept in {entry.parent} ({error.strerror}), so each start converts it.")
    with suppress(OSError):  # another process may be doing the same
        for unused in sorted(entry.parent.glob("*.zip"), key=os.path.getmtime)[:-_KEPT]:
            unused.unlink()


def _digest_of_data(data: Path) -> str:
    files = (data / MANIFEST, subword_model_in(data), *sorted(data.glob("dict.*.txt")))
    return _digest(path for path in files if path and path.is_file())


def _digest(files: Iterable[Path]) -> str:
    return digest_of_blocks(files, 1 << 20, 1 << 30)  # of every byte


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
            entry_for(sorted(model.glob("*.safetensors")) + sorted(model.glob("*.json")), model),
        )
        if not restore(entry, folder):
            from ..export.to_transformers import read_transformers

            facts = facts_in(record)
            _write_converted(folder, read_transformers(model, facts), facts, _subword_model(model))
            keep(entry, folder, model)
        return _open_converted(folder, {}, beam, device)


def _open_pretrained(
    model: Pretrained, converted: Path | None, beam: int, device: str, languages: Languages
) -> TextBackend | SpeechBackend:
    require_extra("A pretrained model", "llm")
    from .pretrained import open_pretrained

    return open_pretrained(model, converted, beam, device, languages)


def _open_checkpoint(checkpoint: Checkpoint, beam: int, device: str) -> TextBackend | SpeechBackend:
    with tempfile.TemporaryDirectory() as scratch:
        folder, entry = Path(scratch), entry_for([checkpoint.path], checkpoint.data)
        if data := restore(entry, folder):
            return _open_converted(folder, training_record(data), beam, device)

        loaded = load_checkpoint(checkpoint)
        from ..export.plain_transformer import NotConvertible, PlainTransformer
        from .fairseq_search import FairseqSearch, FairseqSpeechBackend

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
        if entry == entry_for([checkpoint.path], checkpoint.data):  # a live run may have replaced it
            keep(entry, folder, loaded.data)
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
