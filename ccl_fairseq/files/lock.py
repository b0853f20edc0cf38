"""The lock that lets one process at a time write in a folder."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fasteners import InterProcessLock

from ..errors import CCLError, note

FILE_NAME = ".ccl_lock"

# These are fcntl locks, which children do not inherit, so a dead run's orphaned loader workers do not keep one.
_held: dict[Path, InterProcessLock] = {}


def try_lock(folder: Path) -> bool | None:
    """Lock a folder and return True, or return False if it is locked already, or None if it cannot be locked."""
    folder = folder.resolve()
    lock = InterProcessLock(folder / FILE_NAME)
    try:
        if folder in _held or not lock.acquire(blocking=False):
            return False
    except threading.ThreadError:  # some network file systems have no locks
        return None
    _held[folder] = lock
    return True


@contextmanager
def locked_folder(folder: Path, subfolder: str = "") -> Iterator[None]:
    """Lock a folder during the block, by a file in `subfolder`. Raise CCLError if any process has locked it."""
    _lock_or_refuse(folder, subfolder)
    try:
        yield
    finally:
        release_folder(folder / subfolder)


def hold_folder(folder: Path) -> None:
    """Lock a folder until this process releases it or ends. Raise CCLError if another process has locked it."""
    release_folder(folder)  # the folder may have been removed and made again since
    _lock_or_refuse(folder, "")


def _lock_or_refuse(folder: Path, subfolder: str) -> None:
    try:
        is_locked = try_lock(folder / subfolder)
    except OSError as error:
        raise CCLError(f"Cannot write in {folder}: {error.strerror}.") from None
    if is_locked is None:
        note(f"{folder} cannot be locked, so a second run in it would go unnoticed.")
    elif not is_locked:
        raise CCLError(f"Another run is training in {folder}; stop it, or give this one another folder.")


def release_folder(folder: Path) -> None:
    if lock := _held.pop(folder.resolve(), None):
        lock.release()
