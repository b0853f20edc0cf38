"""Opening a user's MODEL as a backend, by way of a conversion to CTranslate2 where there can be one.

Conversions are cached, so that the next command starts without torch and fairseq. Each is one zip file, named by the
model's content: it appears whole or not at all, its checksums show damage, and a reader keeps it if it is removed.
"""

import json
import os
import tempfile
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import ctranslate2

from ... import __version__
from ...data.prepared_folder import MANIFEST, subword_model_in
from ...data.provenance import ACCEPT_VARIABLE, digest_of_blocks, digest_of_texts
from ...errors import note
from ...files.atomic import atomic_file, naming_write_errors
from ..model import finding
from ..model.fairseq_model import load_checkpoint
from ..model.finding import Checkpoint, Pretrained, read_export_record, training_record
from ..model.vocabulary import TextModelInfo
from .backend import Backend, SearchSettings, subword_backend
from .ctranslate2_search import CTranslate2Search

_CACHED_MODELS = 8
_DAMAGE = (OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile)


def open_backend(model: Checkpoint | Pretrained, settings: SearchSettings) -> tuple[Backend, list[Path]]:
    """Return the backend that runs a model, and the folders that it was read from."""
    if isinstance(model, Pretrained):
        from .transformers_backends import open_pretrained

        return open_pretrained(model, settings), model.folders()
    if model.is_export and read_export_record(model.path)["form"] == "ctranslate2":
        return _open_ctranslate2_backend(model.path, model.path, settings), []
    with tempfile.TemporaryDirectory() as scratch:
        backend, data = _convert_and_open(model, Path(scratch), settings)
    return backend, [data.parent if training_record(data) else data]


def _convert_and_open(model: Checkpoint, folder: Path, settings: SearchSettings) -> tuple[Backend, Path]:
    """Return the backend and the prepared folder of a checkpoint, or of its export for transformers."""
    if data := _unpack(entry := _cache_entry(model), folder):
        return _open_ctranslate2_backend(folder, data, settings), data
    from ..model.plain_transformer import NotConvertible, PlainTransformer

    if model.is_export:
        data, info = model.path, TextModelInfo.from_record(read_export_record(model.path))
        plain = PlainTransformer.from_export(data, info)
    else:
        loaded = load_checkpoint(model)
        try:
            data, plain, info = loaded.data, PlainTransformer.from_fairseq(loaded), loaded.text_info()
        except NotConvertible as obstacle:
            from .fairseq_search import open_fairseq_backend

            if not (loaded.is_speech or loaded.has_images):
                note(f"CTranslate2 cannot run a model with {obstacle}, so fairseq translates, which is slower.")
            return open_fairseq_backend(loaded, settings), loaded.data
    with naming_write_errors(folder):
        plain.save_for_ctranslate2(info, folder)
        finding.write_export_record(folder, "ctranslate2", vars(info))
    if entry == _cache_entry(model):  # a live run may have replaced it
        _store(entry, folder, data)
    return _open_ctranslate2_backend(folder, data, settings), data


def _open_ctranslate2_backend(folder: Path, data: Path, settings: SearchSettings) -> Backend:
    info = TextModelInfo.from_record(read_export_record(folder)).with_choices(training_record(data))
    return subword_backend(info, data, CTranslate2Search(folder, info, settings), settings)


def _cache_entry(model: Checkpoint) -> Path:
    """Return the cache's path for the conversion of a model with its prepared folder."""
    files = sorted([*model.path.glob("*.safetensors"), *model.path.glob("*.json")]) if model.is_export else [model.path]
    versions = (__version__, str(finding.EXPORT_FORMAT), ctranslate2.__version__, os.environ.get(ACCEPT_VARIABLE, ""))
    name = digest_of_texts([*versions, _digest_of_model_files(files), str(model.data and model.data.resolve())])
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
    return _digest_of_model_files(path for path in files if path and path.is_file())


def _digest_of_model_files(files: Iterable[Path]) -> str:
    return digest_of_blocks(files, 1 << 20, 1 << 30)  # of every byte
