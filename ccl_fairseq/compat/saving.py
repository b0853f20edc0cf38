"""Faults by which a killed run loses its work, or does not end where an unbroken one would.

MERGED: Looking into checkpoints without reading their weights, and mending those that an unrepaired fairseq tore.
"""

import functools
import logging
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

from ..errors import CCLError
from ..files.atomic import replace_durably

logger = logging.getLogger(__name__)


def copy_whole(source: Path, destination: Path) -> None:
    # fairseq's own name for a draft. It is the same each time, so the next run replaces what a killed one left.
    draft = Path(f"{destination}.tmp")
    try:
        shutil.copyfile(source, draft)
        replace_durably(draft, destination)
    finally:
        draft.unlink(missing_ok=True)


def copy_checkpoints_whole() -> None:
    """A checkpoint is written atomically under one name, but then copied in place over the last and the best."""
    original = PathManager.copy

    def copy(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
        if not overwrite or any(PathManager.path_requires_pathmanager(str(path)) for path in (src_path, dst_path)):
            return original(src_path, dst_path, overwrite)
        copy_whole(Path(src_path), Path(dst_path))
        return True

    PathManager.copy = staticmethod(copy)


def leave_finished_runs() -> None:
    """--max-update is looked at only after an update, so each rerun of a finished run trains for one more."""
    original = checkpoint_utils.load_checkpoint

    @functools.wraps(original)
    def load_checkpoint(cfg: Any, trainer: Any, **passed_on: Any) -> Any:
        loaded, limits = original(cfg, trainer, **passed_on), trainer.cfg.optimization
        if 0 < limits.max_update <= trainer.get_num_updates():
            logger.info("The checkpoint has reached --max-update %d; raise that to train on.", limits.max_update)
            limits.max_epoch = -1  # the one limit that fairseq looks at before it trains
        return loaded

    checkpoint_utils.load_checkpoint = load_checkpoint


_ZIP_START = b"PK\x03\x04"
_COMPARED_BYTES = 1 << 20


def peek(path: Path) -> dict[str, Any]:
    """A checkpoint with its tensors left on the disk. Empty for what is no zip file, as before torch 1.6."""
    if not _ZIP_START.startswith(_start(path, len(_ZIP_START))):
        return {}
    try:
        state = torch.load(str(path), map_location="cpu", mmap=True)
    except (RuntimeError, OSError, EOFError):
        raise CCLError(
            f"{path} is damaged, as when a run is killed while it copies a checkpoint; give another of its checkpoints."
        ) from None
    return state if isinstance(state, dict) else {}


def mend_last_and_best(folder: Path, suffix: str) -> None:
    """Each is a copy of a checkpoint that was written whole just before it, so the copy can be made again."""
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
        return True
    return False


def _copy_again(torn: Path, suffix: str, only_best: bool) -> bool:
    written_by_training = re.compile(rf"checkpoint(\d+|_\d+_\d+|_best|\.best_.+){re.escape(suffix)}\.pt")
    start, ranked = _start(torn, _COMPARED_BYTES), []
    for path in torn.parent.iterdir():
        with suppress(CCLError):
            if written_by_training.fullmatch(path.name) and (state := peek(path)):
                extra, updates = state["extra_state"], state["optimizer_history"][-1]["num_updates"]
                if not only_best or ("best" in extra and extra["val_loss"] == extra["best"]):
                    # An earlier run in this folder may have gone further, but its files start with other bytes.
                    ranked.append((_start(path, len(start)) == start, updates, path))
    if ranked:
        _, updates, whole = max(ranked)
        copy_whole(whole, torn)
        logger.warning("%s was damaged, and is now a copy of %s, from update %d.", torn, whole.name, updates)
    return bool(ranked)


def _start(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        return file.read(size)
