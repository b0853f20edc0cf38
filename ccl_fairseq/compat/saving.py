"""Faults by which a killed run loses its work, or does not end where an unbroken one would."""

import functools
import logging
import shutil
from pathlib import Path
from typing import Any

from fairseq import checkpoint_utils
from fairseq.file_io import PathManager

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
