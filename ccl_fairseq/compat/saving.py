"""Keeping the last and the best checkpoint whole when a run is killed, and mending those that were torn."""

import logging
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path

from fairseq.file_io import PathManager

from ..errors import CCLError
from ..files.atomic import naming_write_errors, replace_durably
from .checkpoints import peek
from .patching import Function, around

logger = logging.getLogger(__name__)

_COMPARED_BYTES = 1 << 20


def _copy_whole(source: Path, destination: Path) -> None:
    # fairseq's own name for a draft. It is the same each time, so the next run replaces what a killed one left.
    draft = Path(f"{destination}.tmp")
    try:
        with naming_write_errors(destination, draft):
            shutil.copyfile(source, draft)
            replace_durably(draft, destination)
    finally:
        draft.unlink(missing_ok=True)


@around(PathManager, "copy")
def _copy_checkpoints_whole(original: Function, src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """Copy atomically. fairseq writes a checkpoint atomically, but copies it in place over the last and the best."""
    if not overwrite or any(PathManager.path_requires_pathmanager(str(path)) for path in (src_path, dst_path)):
        return original(src_path, dst_path, overwrite)
    _copy_whole(Path(src_path), Path(dst_path))
    return True


def mend_last_and_best(folder: Path, suffix: str) -> None:
    """Restore a torn checkpoint_last.pt or checkpoint_best.pt from the checkpoint that it was a copy of."""
    best, last = (folder / f"checkpoint_{name}{suffix}.pt" for name in ("best", "last"))
    if _is_torn(best) and not _copy_again(best, suffix, only_best=True):
        logger.warning("%s is damaged, and stays so until this run validates better than before.", best)
    if _is_torn(last) and not _copy_again(last, suffix, only_best=False):
        raise CCLError(
            f"{last} is damaged, and its folder has no whole checkpoint to resume from; "
            "name one with --restore-file, or remove it to start again."
        )


def _is_torn(path: Path) -> bool:
    try:
        if path.is_file():
            peek(path)
    except CCLError:
        return not zipfile.is_zipfile(path)  # a whole checkpoint that is refused must not be replaced
    return False


def _copy_again(torn: Path, suffix: str, only_best: bool) -> bool:
    """Replace a torn checkpoint by a copy of the likeliest whole one, and return whether there was one."""
    written_by_training = re.compile(rf"checkpoint(\d+|_\d+_\d+|_best|\.best_.+){re.escape(suffix)}\.pt")
    start, ranked = _first_bytes(torn, _COMPARED_BYTES), []
    for path in torn.parent.iterdir():
        with suppress(CCLError):
            if written_by_training.fullmatch(path.name) and (state := peek(path)):
                extra, updates = state["extra_state"], state["optimizer_history"][-1]["num_updates"]
                if not only_best or ("best" in extra and extra["val_loss"] == extra["best"]):
                    # An earlier run in this folder may have gone further, but its files start with other bytes.
                    ranked.append((_first_bytes(path, len(start)) == start, updates, path))
    if ranked:
        _, updates, whole = max(ranked)
        _copy_whole(whole, torn)
        logger.warning("%s was damaged, and is now a copy of %s, from update %d.", torn, whole.name, updates)
    return bool(ranked)


def _first_bytes(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
