"""Writing outputs whole or not at all, whenever the process or the machine stops."""

import errno
import glob
import os
import re
import secrets
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import CCLError, note
from .lock import release_folder, try_lock
from .signals import exit_on_termination, uninterrupted

_TOKEN_DIGITS = 8
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# How torch and numpy report a failed write. They leave out the system's reason.
_FAILED_WRITE = re.compile(
    r"PytorchStreamWriter failed|unexpected pos \d+ vs|iostream error|\d+ requested and \d+ written"
)


class WriteError(OSError, CCLError):
    """An output could not be written. The message names it."""


def protect_inputs(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is one of the inputs, lies inside one or contains one.

    Files are compared by identity, so links count, and so does a redirected standard input, given as `Path("-")`.
    """
    resolved = Path(os.path.realpath(output))
    own, contents = _identity(resolved), _inodes_under_folder(resolved)
    parents = {_identity(parent) for parent in (*resolved.parents, output.parent)}
    for path in inputs:
        is_stdin = str(path) == "-"
        identity, name = _identity(0 if is_stdin else path), "on standard input" if is_stdin else path
        if identity is None:
            continue
        if identity == own:
            relation = "is"
        elif identity in contents:
            relation = "contains"
        elif identity in parents or (resolved.is_file() and own in _inodes_under_folder(path)):
            relation = "lies inside"
        else:
            continue
        raise CCLError(f"The output {output} {relation} the input {name}; choose another output.")


def _identity(path: Path | int) -> tuple[int, int] | None:
    """Return the device and inode of a file or folder, or None for a pipe, a terminal or a missing file."""
    try:
        status = os.fstat(path) if isinstance(path, int) else path.stat()
    except OSError:
        return None
    return (status.st_dev, status.st_ino) if stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode) else None


def _inodes_under_folder(folder: Path) -> set[tuple[int, int] | None]:
    return {_identity(Path(root, name)) for root, folders, files in os.walk(folder) for name in (*folders, *files)}


@contextmanager
def naming_write_errors(path: Path, draft: Path | None = None) -> Iterator[None]:
    """Turn a failure to write `path`, or its `draft`, into a WriteError that names `path`."""
    try:
        yield
    except Exception as error:
        reason = _why_not_written(error, draft or path)
        if reason is None:
            raise
        raise WriteError(f"Cannot write {path}: {reason}.") from error


def _why_not_written(error: BaseException, draft: Path) -> str | None:
    """Return the reason if the error is a failure to write the draft, whichever library raised it, and else None."""
    if isinstance(error, WriteError) and error.__cause__ and str(draft) in str(error):  # a file in a folder's draft
        return _why_not_written(error.__cause__, draft)
    if isinstance(error, CCLError):
        return None
    if isinstance(error, OSError) and error.errno and error.filename:
        named = [Path(str(name)) for name in (error.filename, error.filename2) if name]
        is_ours = any(name.is_relative_to(draft) or draft.is_relative_to(name) for name in named)
        return os.strerror(error.errno) if is_ours else None
    for reason in map(os.strerror, _NO_ROOM):
        if reason in f"{error} {error.__context__}":
            return reason
    return "the disk may be full" if _FAILED_WRITE.search(str(error)) else None


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Give a name to write to, which takes the place of `path` if the block succeeds."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    with exit_on_termination(), naming_write_errors(path, draft):
        try:
            draft.touch()  # fails now, and with the system's reason, where a library might fail late and without it
            draft.unlink()
            yield draft
            replace_durably(draft, path)
        finally:
            draft.unlink(missing_ok=True)


def write_text_atomically(path: Path, text: str) -> None:
    with atomic_file(path) as draft:
        draft.write_text(text, encoding="utf-8")


def replace_durably(draft: Path, path: Path) -> None:
    """Rename a draft to `path` after syncing it, since a power cut could otherwise leave an empty file there."""
    _flush_to_disk(draft)
    draft.replace(path)
    _flush_to_disk(path.parent)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Give an empty folder to write in, which takes the place of `path` if the block succeeds."""
    path = path.resolve()
    if recover_folder(path):  # the caller took it for absent, and so has not asked whether it may be replaced
        raise CCLError(f"{path} exists again; run the command once more if you mean to replace it.")
    scratch = path.with_name(f".{path.name}.ccl-{secrets.token_hex(_TOKEN_DIGITS // 2)}")
    draft = scratch / "new"
    with exit_on_termination(), naming_write_errors(path, scratch):
        try:
            try_lock(scratch)
            draft.mkdir()
            yield draft
            for written in (*draft.rglob("*"), draft):
                if not written.is_symlink():
                    _flush_to_disk(written)
            with uninterrupted():
                if path.exists():
                    path.rename(_set_aside_name(path, scratch))
                draft.rename(path)
                _flush_to_disk(path.parent)
        finally:
            with uninterrupted():
                _clean_up(path, scratch)


def recover_folder(path: Path) -> bool:
    """Remove what killed commands left while writing a folder, and return whether that brought the folder back."""
    path, is_restored = path.resolve(), False
    for scratch in sorted(path.parent.glob(f".{glob.escape(path.name)}.ccl-{'[0-9a-f]' * _TOKEN_DIGITS}")):
        is_abandoned = try_lock(scratch) if os.access(scratch, os.W_OK) else None
        if is_abandoned is None:
            kept = f" The earlier folder is {old}." if (old := _set_aside_name(path, scratch)).exists() else ""
            note(f"{scratch} is another command's; remove it if that is no longer running.{kept}")
        elif not is_abandoned:
            raise CCLError(f"Another command is writing {path}; wait for it, or choose another --out.")
        elif _clean_up(path, scratch):
            note(f"A command was killed while it replaced {path}; the earlier folder is back in its place.")
            is_restored = True
    return is_restored


def _set_aside_name(path: Path, scratch: Path) -> Path:
    """Return where the old folder lies between the two renames. It is not hidden, so it can be found after a kill."""
    return path.with_name(f"{path.name}.before-overwrite-{scratch.name[-_TOKEN_DIGITS:]}")


def _clean_up(path: Path, scratch: Path) -> bool:
    """Remove a scratch folder, at whichever step its writer stopped. Return whether the old folder was put back."""
    old = _set_aside_name(path, scratch)
    if is_restored := old.exists() and not path.exists():
        old.rename(path)
    elif old.exists() and (scratch / "new").exists():
        note(f"An interrupted command set the earlier {path} aside; it is kept as {old}.")
    elif old.exists():
        old.rename(scratch / "old")  # so that no half-deleted folder is ever put back
    release_folder(scratch)  # NFS cannot remove a folder while a file in it is open
    shutil.rmtree(scratch, ignore_errors=True)
    return is_restored


def _flush_to_disk(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP, errno.EACCES):  # not every folder can be synced
            raise
