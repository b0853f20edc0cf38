"""What a user's MODEL stands for. Nothing here opens a checkpoint."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ..model_folder import ModelFolder
from .exported_folder import RECORD

_IN_A_SAVE_FOLDER = ("checkpoint_best.pt", "checkpoint_last.pt")
_OF_TRANSFORMERS = ("config.json", "adapter_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    data: Path | None = None  # None for the prepared folder that the checkpoint names
    user_dir: Path | None = None


@dataclass(frozen=True)
class Pretrained:
    """A model that transformers loads by this name or folder. `record` is that of `ccl train`, if that tuned it."""

    name: str
    record: dict[str, Any] = field(default_factory=dict)


def find_pretrained(model: Path) -> Pretrained | None:
    """None for a model of fairseq's, and for a path that is neither."""
    if (folder := ModelFolder(model)).exists():
        if "pretrained" not in (record := folder.read_record()):
            return None
        if not folder.is_trained:
            raise CCLError(f"The training of {model} has not ended; run the same command to finish it.")
        return Pretrained(str(folder.tuned), record)
    # A mistyped path must not be sent to the hub.
    is_name = _HUB_NAME.fullmatch(str(model)) and not model.parent.exists() and model.suffix != ".pt"
    return Pretrained(str(model)) if is_name or any((model / name).is_file() for name in _OF_TRANSFORMERS) else None


def is_exported(model: Path) -> bool:
    return (model / RECORD).is_file()


def find_checkpoint(model: Path, data: Path | None = None, user_dir: Path | None = None) -> Checkpoint:
    for flag, given in (("--data", data), ("--user-dir", user_dir)):
        if given is not None and not given.is_dir():
            raise CCLError(f"{flag} {given} is not a folder; check the path.")
    path = _checkpoint_in(model)
    if data is None:
        around = map(ModelFolder, path.resolve().parents[:2] if path == model else (model, model.resolve().parent))
        data = next((folder.data for folder in around if folder.exists()), None)
    return Checkpoint(path, data, user_dir)


def training_record(data: Path) -> dict[str, Any]:
    """That of the `ccl train` folder which holds this prepared folder. Empty if none does."""
    for path in (data.absolute(), data.resolve()):  # a run of `ccl compare` has a link to the shared one
        if (folder := ModelFolder(path.parent)).exists() and folder.data == path:
            return folder.read_record()
    return {}


def _checkpoint_in(model: Path) -> Path:
    if not model.exists() and _HUB_NAME.fullmatch(str(model)) and model.parent.is_dir():
        raise CCLError(
            f"{model} does not exist. If you mean that name on the hub, work where there is no folder {model.parent}."
        )
    if not model.exists():
        raise CCLError(
            f"{model} does not exist; give a model's folder, a checkpoint, or a name on the hub as OWNER/NAME."
        )
    if not model.is_dir():
        return model
    if (folder := ModelFolder(model)).exists():
        if not folder.checkpoint.is_file():
            raise CCLError(
                f"The training of {model} has not ended; run the same ccl train command to finish it, "
                f"or name a checkpoint in {folder.run}."
            )
        return folder.checkpoint
    for name in _IN_A_SAVE_FOLDER:
        if (model / name).is_file():
            return model / name
    raise CCLError(
        f"{model} holds no model; give a folder that ccl train or ccl export wrote, a checkpoint, "
        f"or a save folder with {' or '.join(_IN_A_SAVE_FOLDER)}."
    )
