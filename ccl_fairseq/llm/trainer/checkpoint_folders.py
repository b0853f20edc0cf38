"""Finding the Trainer's complete checkpoints, and keeping them safe from a kill during a save."""

import io
import itertools
import json
import logging
import pickle
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerState
from transformers.trainer_utils import get_last_checkpoint

from ...errors import CCLError

logger = logging.getLogger(__name__)

TRAINER_STATE = "trainer_state.json"
_ASIDE = "_replaced-"  # neither rotated nor uploaded
# All that torch pickles into a sharded checkpoint's index.
_INDEX_PARTS = re.compile(
    r"pathlib(\._local)?\.PosixPath|torch\.(Size|bool|b?float\d\w*|u?int\d+|serialization\._get_layout"
    r"|distributed\.checkpoint\.filesystem\._StorageInfo"
    r"|distributed\.checkpoint\.metadata\.(\w*Meta\w*|TensorProperties|_MEM_FORMAT_ENCODING))"
)


def saved_state(folder: Path) -> TrainerState | None:
    """Return the folder's TrainerState. It is written last, so an incomplete checkpoint gives None."""
    try:
        return TrainerState.load_from_json(str(folder / TRAINER_STATE))
    except (FileNotFoundError, NotADirectoryError, UnicodeDecodeError, json.JSONDecodeError):
        return None


def saved_update(folder: Path) -> int | None:
    """Return the number of updates behind the folder's model, or None for an incomplete checkpoint."""
    state = saved_state(folder)
    return None if state is None else state.global_step


def last_checkpoint(folder: Path) -> Path | None:
    """Return the complete checkpoint with the most updates, if any."""
    checkpoints = {update: path for path in folder.glob("checkpoint-*") if (update := saved_update(path))}
    return checkpoints.get(max(checkpoints, default=0))


def choose_checkpoint(folder: Path, asked: str | bool | None) -> Path | None:
    """Return the checkpoint that `resume_from_checkpoint` means. The newest one's path counts as True."""
    if not asked:
        return None
    if asked is not True and saved_update(Path(asked)) is not None:
        return Path(asked)
    newest = get_last_checkpoint(folder) if folder.is_dir() else None
    if asked is not True and (newest is None or Path(asked).resolve() != Path(newest).resolve()):
        raise CCLError(f"{asked} is not a whole checkpoint; pass resume_from_checkpoint=True to take the last.")
    if newest is None:
        raise CCLError(f"No valid checkpoint found in {folder}; leave resume_from_checkpoint out to start a run.")
    whole = last_checkpoint(folder)
    if saved_update(Path(newest)) is None:
        logger.warning("%s was not written to its end, so the run goes on from %s.", newest, whole or "its start")
    return whole


class _IndexUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not _INDEX_PARTS.fullmatch(f"{module}.{name}"):
            raise pickle.UnpicklingError
        return super().find_class(module, name)


def check_shards(checkpoint: Path) -> None:
    """Refuse FSDP's shards if they name code. torch unpickles their index and their plain values unchecked."""
    state = saved_state(checkpoint)
    folders = {checkpoint, Path((state and state.best_model_checkpoint) or checkpoint)}  # the best may be loaded too
    patterns = (".metadata", "__*.metadata", "*/.metadata", "*/__*.metadata")
    for index in (path for folder in folders for pattern in patterns for path in folder.glob(pattern)):
        try:
            for entry, place in _IndexUnpickler(io.BytesIO(index.read_bytes())).load().storage_data.items():
                if entry.offset is None:  # not a tensor
                    _unpickle_shard_value_safely(index.parent, **vars(place))
        except Exception:
            raise CCLError(f"{index.parent} is damaged, or holds more than tensors and plain values.") from None


def _unpickle_shard_value_safely(folder: Path, relative_path: str, offset: int, length: int) -> None:
    with (folder / relative_path).open("rb") as file:
        file.seek(offset)
        torch.load(io.BytesIO(file.read(length)), map_location="cpu", weights_only=True)


def keep_earlier_run(folder: Path, resumed: Path | None, best: str | None) -> None:
    """Move another run's checkpoints to a subfolder, where this run neither overwrites nor rotates them."""
    earlier = [path for path in folder.glob("checkpoint-*") if saved_update(path) and path != Path(best or "")]
    if not earlier or (resumed and resumed.resolve() in [path.resolve() for path in folder.glob("checkpoint-*")]):
        return
    kept = next(path for number in itertools.count(1) if not (path := folder / f"_earlier-run-{number}").exists())
    kept.mkdir(exist_ok=True)
    logger.warning("This run does not resume from the checkpoints in %s, so they are now in %s.", folder, kept)
    for path in earlier:
        with suppress(FileNotFoundError):  # under save_on_each_node, the nodes may share a disk
            path.rename(kept / path.name)


def set_aside(checkpoint: Path) -> None:
    """Rename a complete checkpoint whose name is about to be written again, as after pre-emption."""
    if saved_update(checkpoint) is not None:
        with suppress(FileNotFoundError):  # under save_on_each_node, the nodes may share a disk
            checkpoint.rename(checkpoint.with_name(_ASIDE + checkpoint.name))


def settle_replacements(folder: Path) -> None:
    """Delete each checkpoint that was set aside if its successor is complete, and otherwise put it back."""
    for aside in folder.glob(f"{_ASIDE}checkpoint-*"):
        checkpoint = aside.with_name(aside.name.removeprefix(_ASIDE))
        if saved_update(checkpoint) is None and saved_update(aside) is not None:
            shutil.rmtree(checkpoint, ignore_errors=True)
            aside.rename(checkpoint)
        else:
            (aside / TRAINER_STATE).unlink(missing_ok=True)  # first, so that half of it never counts as whole
            shutil.rmtree(aside, ignore_errors=True)
