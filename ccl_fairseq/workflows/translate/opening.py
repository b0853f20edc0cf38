"""Opening a user's MODEL as a backend, by way of a conversion to CTranslate2 where there can be one.

Conversions are cached, so that the next command starts without torch and fairseq. Each is one zip file, named by the
model's content: it appears whole or not at all, its checksums show damage, and a reader keeps it if it is removed.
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
from ...data.prepared_folder import MANIFEST, SUBWORD_MODEL, subword_model_in
from ...data.provenance import ACCEPT_VARIABLE, digest_of_blocks, digest_of_texts
from ...errors import CCLError, note
from ...files.atomic import atomic_file, naming_write_errors
from ...huggingface import require_extra
from ...llm.options import DecodingOptions
from ..model import finding
from ..model.fairseq_model import load_checkpoint
from ..model.finding import Checkpoint, Pretrained, read_export_record, training_record
from ..model.vocabulary import TextModelInfo
from .backend import Backend, SearchSettings, SubwordBackend
from .ctranslate2_search import CTranslate2Search

_CACHED_MODELS = 8
_DAMAGE = (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile)

Opened = tuple[Backend, list[Path]]  # with the folders that were read besides MODEL


def open_backend(
    name: str, data: Path | None, user_dir: Path | None, settings: SearchSettings, options: DecodingOptions | None
) -> Opened:
    """Return the backend that runs a model. With `options`, that is always transformers."""
    if options:
        return _open_pretrained(Pretrained(finding.name_for_transformers(name)), settings, options=options)
    model = Path(name)
    pretrained = finding.find_pretrained(model)
    if not finding.is_exported(model) and not pretrained:
        backend, data = _open_checkpoint(finding.find_checkpoint(model, data, user_dir), settings)
        return backend, [data.parent if training_record(data) else data]
    if data or user_dir:
        note(f"{model} is an exported or a pretrained model, which uses neither --data nor --user-dir.")
    if pretrained and not finding.is_exported(model):
        return _open_pretrained(pretrained, settings)
    record = read_export_record(model)
    if lost := next((file for file in record["files"] if file != finding.CARD and not (model / file).exists()), None):
        raise CCLError(f"{model} lacks {lost}; copy the whole folder, or export the model again.")
    if "family" not in record:
        return _open_export(model, record, settings), []
    if record["form"] == "ctranslate2":
        return _open_pretrained(Pretrained(str(model / finding.TOKENIZER), record), settings, converted=model)
    return _open_pretrained(Pretrained(name, record), settings)


def _open_pretrained(model: Pretrained, settings: SearchSettings, **how: Any) -> Opened:
    require_extra("A pretrained model", "llm")
    from ...llm.models import folders_of
    from .transformers_backends import open_pretrained

    return open_pretrained(model, settings, **how), folders_of(model.name)


def _open_export(model: Path, record: dict[str, Any], settings: SearchSettings) -> Backend:
    """Open an export of a fairseq model. CTranslate2 runs the one for transformers too."""
    if record["form"] == "ctranslate2":
        return _open_converted(model, settings)
    with tempfile.TemporaryDirectory() as scratch:
        folder, files = Path(scratch), sorted(model.glob("*.safetensors")) + sorted(model.glob("*.json"))
        if not _unpack(entry := _cache_entry(files, model), folder):
            from ..model.plain_transformer import PlainTransformer

            info = TextModelInfo.from_record(record)
            _write_conversion(PlainTransformer.from_export(model, info), info, _find_subword_model(model), folder)
            _store(entry, folder, model)
        return _open_converted(folder, settings)


def _open_checkpoint(checkpoint: Checkpoint, settings: SearchSettings) -> tuple[Backend, Path]:
    """Return a checkpoint's backend and its prepared folder."""
    with tempfile.TemporaryDirectory() as scratch:
        folder, entry = Path(scratch), _cache_entry([checkpoint.path], checkpoint.data)
        if data := _unpack(entry, folder):
            return _open_converted(folder, settings, data), data

        loaded = load_checkpoint(checkpoint)
        from ..model.plain_transformer import NotConvertible, PlainTransformer
        from .fairseq_search import FairseqSearch, FairseqSpeechBackend

        if loaded.is_speech:
            note("CTranslate2 cannot run a speech model of fairseq's, so fairseq translates.")
            return FairseqSpeechBackend(loaded, settings), loaded.data
        info = loaded.text_info()
        try:
            plain = PlainTransformer.from_fairseq(loaded.model, info.positions)
        except NotConvertible as obstacle:
            note(f"CTranslate2 cannot run a model with {obstacle}, so fairseq translates, which is slower.")
            info = info.with_choices(training_record(loaded.data))
            search = FairseqSearch(loaded, settings.beam, settings.device)
            return SubwordBackend(info, loaded.subword_model, search, settings), loaded.data
        _write_conversion(plain, info, loaded.subword_model, folder)
        if entry == _cache_entry([checkpoint.path], checkpoint.data):  # a live run may have replaced it
            _store(entry, folder, loaded.data)
        return _open_converted(folder, settings, loaded.data), loaded.data


def _open_converted(folder: Path, settings: SearchSettings, data: Path | None = None) -> Backend:
    info = TextModelInfo.from_record(read_export_record(folder)).with_choices(training_record(data) if data else {})
    return SubwordBackend(info, _find_subword_model(folder), CTranslate2Search(folder, info, settings), settings)


def _write_conversion(model: Any, info: TextModelInfo, subword_model: Path, folder: Path) -> None:
    with naming_write_errors(folder):
        model.save_for_ctranslate2(info, folder)
        shutil.copyfile(subword_model, folder / subword_model.name)
        finding.write_export_record(folder, "ctranslate2", vars(info))


def _find_subword_model(folder: Path) -> Path:
    return subword_model_in(folder) or folder / SUBWORD_MODEL


def _cache_entry(files: Iterable[Path], data: Path | None) -> Path:
    """Return the cache's path for the conversion of these files with this prepared folder."""
    versions = (__version__, str(finding.EXPORT_FORMAT), ctranslate2.__version__, os.environ.get(ACCEPT_VARIABLE, ""))
    name = digest_of_texts([*versions, _digest(files), str(data and data.resolve())])
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser() / "ccl-fairseq/models" / f"{name}.zip"


def _unpack(entry: Path, folder: Path) -> Path | None:
    """Unpack a cached conversion and return its prepared folder, or None if it is missing, damaged or stale."""
    with suppress(*_DAMAGE), zipfile.ZipFile(entry) as old:
        data, digest = json.loads(old.comment)
        if _digest_of_vocabulary(Path(data)) == digest:
            old.extractall(folder)
            with suppress(OSError):
                os.utime(entry)
            return Path(data)
    return None


def _store(entry: Path, folder: Path, data: Path) -> None:
    """Put a conversion in the cache, and remove the least recently used ones."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with atomic_file(entry) as draft, zipfile.ZipFile(draft, "w") as archive:
            archive.comment = json.dumps([str(data.resolve()), _digest_of_vocabulary(data)]).encode()
            for path in folder.iterdir():
                archive.write(path, path.name)
    except OSError as error:
        note(f"The converted model cannot be kept, so each start converts it: {error}")
    with suppress(OSError):  # another process may be doing the same
        for unused in sorted(entry.parent.glob("*.zip"), key=os.path.getmtime)[:-_CACHED_MODELS]:
            unused.unlink()


def _digest_of_vocabulary(data: Path) -> str:
    files = (data / MANIFEST, subword_model_in(data), *sorted(data.glob("dict.*.txt")))
    return _digest(path for path in files if path and path.is_file())


def _digest(files: Iterable[Path]) -> str:
    return digest_of_blocks(files, 1 << 20, 1 << 30)  # of every byte
