"""Conversions to CTranslate2, kept so that the next command starts without torch and fairseq.

Each is one zip file, named by the model's content. It appears whole or not at all, its checksums show damage, and a
reader keeps it even if another process replaces or removes it.
"""

import json
import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import ctranslate2

from ... import __version__
from ...data.digests import digest_of_blocks, digest_of_texts
from ...data.folder import MANIFEST, subword_model_in
from ...data.provenance import ACCEPT_VARIABLE
from ...errors import note
from ...files import atomic_file
from ..export.exported_folder import FORMAT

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
