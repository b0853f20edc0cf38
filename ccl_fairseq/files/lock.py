"""One live run for each folder."""

import errno
import fcntl
import logging
from pathlib import Path
from typing import IO

from ..errors import CCLError

logger = logging.getLogger(__name__)

FILE_NAME = ".ccl_lock"

_held: dict[Path, IO[str]] = {}


def hold_folder(folder: Path) -> None:
    """Refuse a folder in which another process is training. The hold ends with this process, however that ends."""
    release_folder(folder)  # the folder may have been removed and made again since
    folder.mkdir(parents=True, exist_ok=True)
    file = (folder / FILE_NAME).open("a")
    try:
        # Unlike flock's, this lock is not inherited, so a dead run's orphaned loader workers do not keep it.
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        file.close()
        if error.errno in (errno.EACCES, errno.EAGAIN):
            raise CCLError(f"Another run is training in {folder}; stop it, or give this one another folder.") from None
        logger.warning("%s cannot be locked (%s), so a second run in it would go unnoticed.", folder, error.strerror)
    else:
        _held[folder.resolve()] = file


def release_folder(folder: Path) -> None:
    if file := _held.pop(folder.resolve(), None):
        file.close()
