"""Keeping checkpoints whole when a run is killed or the disk is full, and mending those that were cut short."""

import logging
import re
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from ..errors import CCLError, exit_on_error
from ..files.atomic import naming_write_errors, replace_durably
from .checkpoints import peek, plain_state
from .patching import Function, around

logger = logging.getLogger(__name__)

_COMPARED_BYTES = 1 << 20


@contextmanager
def _draft_of(destination: Path) -> Iterator[Path]:
    """Give a name to write to, which takes the place of `destination` if the block succeeds."""
    # fairseq's own name for a draft. It is the same each time, so the next run replaces what a killed one left.
    draft = Path(f"{destination}.tmp")
    try:
        with naming_write_errors(destination, draft):
            yield draft
            replace_durably(draft, destination)
    finally:
        draft.unlink(missing_ok=True)


@around(checkpoint_utils, "torch_persistent_save")
@exit_on_error()
def _save_plain_and_whole(original: Function, state: Any, filename: str, async_write: bool = False) -> None:
    """Save plain values only. On a full disk fairseq would name no path, and leave its draft there."""
    state = plain_state(state) if isinstance(state, dict) else state
    if async_write or PathManager.path_requires_pathmanager(filename):
        return original(state, filename, async_write)
    with _draft_of(Path(filename)) as draft, draft.open("wb") as file:
        return torch.save(state, file)


@around(PathManager, "copy")
@exit_on_error()
def _copy_checkpoints_whole(original: Function, src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """Copy atomically. fairseq writes a checkpoint atomically, but copies it in place over the last and the best."""
    if not overwrite or any(PathManager.path_requires_pathmanager(str(path)) for path in (src_path, dst_path)):
        return original(src_path, dst_path, overwrite)
    with _draft_of(Path(dst_path)) as draft:
        shutil.copyfile(src_path, draft)
    return True


def mend_last_and_best(folder: Path, suffix: str) -> None:
    """Restore a truncated checkpoint_last.pt or checkpoint_best.pt from the checkpoint that it was a copy of."""
    best, last = (folder / f"checkpoint_{name}{suffix}.pt" for name in ("best", "last"))
    if _is_truncated_checkpoint(best) and not _copy_again(best, suffix, only_best=True):
        logger.warning("%s is damaged, and stays so until this run validates better than before.", best)
    if _is_truncated_checkpoint(last) and not _copy_again(last, suffix, only_best=False):
        raise CCLError(
            f"{last} is damaged, and its folder has no whole checkpoint to resume from; "
            "name one with --restore-file, or remove it to start again."
        )


def _is_truncated_checkpoint(path: Path) -> bool:
    try:
        if path.is_file():
            peek(path)
    except CCLError:
        return not zipfile.is_zipfile(path)  # a whole checkpoint that is refused must not be replaced
    return False


def _copy_again(torn: Path, suffix: str, only_best: bool) -> bool:
    """Replace a truncated checkpoint by a copy of the likeliest whole one, and return whether there was one."""
    written_by_training = re.compile(rf"checkpoint(\d+|_\d+_\d+|_best|\.best_.+){re.escape(suffix)}\.pt")
    start, ranked = _read_first_bytes(torn, _COMPARED_BYTES), []
    for path in torn.parent.iterdir():
        with suppress(CCLError):
            if written_by_training.fullmatch(path.name) and (state := peek(path)):
                extra, updates = state["extra_state"], state["optimizer_history"][-1]["num_updates"]
                if not only_best or ("best" in extra and extra["val_loss"] == extra["best"]):
                    # An earlier run in this folder may have gone further, but its files start with other bytes.
                    ranked.append((_read_first_bytes(path, len(start)) == start, updates, path))
    if ranked:
        _, updates, whole = max(ranked)
        with _draft_of(torn) as draft:
            shutil.copyfile(whole, draft)
        logger.warning("%s was damaged, and is now a copy of %s, from update %d.", torn, whole.name, updates)
    return bool(ranked)


def _read_first_bytes(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
