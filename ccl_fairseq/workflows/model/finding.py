"""Finding what a user's MODEL stands for, and reading the record of an exported one. No checkpoint is opened."""

import re
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...files import records
from .folder import ModelFolder
from .vocabulary import TextModelInfo

EXPORT_FORMAT = 1
EXPORT_RECORD = "ccl_export.json"
CARD = "README.md"
TOKENIZER = "tokenizer"  # a pretrained model's folder beside CTranslate2's files, since each has a config.json

_IN_A_SAVE_FOLDER = ("checkpoint_best.pt", "checkpoint_last.pt")
_OF_TRANSFORMERS = ("config.json", "adapter_config.json")
_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*")


@dataclass(frozen=True)
class Checkpoint:
    """Where a fairseq model's file, prepared folder and plugin are."""

    path: Path
    data: Path | None = None  # None for the prepared folder that the checkpoint names
    user_dir: Path | None = None


@dataclass(frozen=True)
class Pretrained:
    """A model that transformers loads by this name or folder. `record` is that of `ccl train`, if that tuned it."""

    name: str
    record: dict[str, Any] = field(default_factory=dict)


def find_pretrained(model: Path) -> Pretrained | None:
    """Return the transformers model that a path or a hub name stands for, or None if it stands for none."""
    if (folder := ModelFolder(model)).exists():
        if "pretrained" not in (record := folder.read_record()):
            return None
        if not folder.is_trained:
            raise CCLError(f"The training of {model} has not ended; run the same command to finish it.")
        return Pretrained(str(folder.tuned), record)
    # A mistyped path must not be sent to the hub.
    is_name = _HUB_NAME.fullmatch(str(model)) and not model.parent.exists() and model.suffix != ".pt"
    return Pretrained(str(model)) if is_name or any((model / name).is_file() for name in _OF_TRANSFORMERS) else None


def name_for_transformers(model: str) -> str:
    """Return the name as it is, or for a folder of `ccl train` the tuned model in it."""
    found = ModelFolder(Path(model)).exists() and find_pretrained(Path(model))
    return found.name if found else model


def find_checkpoint(model: Path, data: Path | None = None, user_dir: Path | None = None) -> Checkpoint:
    """Return the checkpoint that a file or folder stands for, with the data of the `ccl train` folder around it."""
    for flag, given in (("--data", data), ("--user-dir", user_dir)):
        if given is not None and not given.is_dir():
            raise CCLError(f"{flag} {given} is not a folder; check the path.")
    path = _find_checkpoint_file(model)
    if data is None:
        around = map(ModelFolder, path.resolve().parents[:2] if path == model else (model, model.resolve().parent))
        data = next((folder.data for folder in around if folder.exists()), None)
    return Checkpoint(path, data, user_dir)


def training_record(data: Path) -> dict[str, Any]:
    """Return the record of the `ccl train` folder that holds this prepared folder, or {} if none does."""
    for path in (data.absolute(), data.resolve()):  # a run of `ccl compare` has a link to the shared one
        if (folder := ModelFolder(path.parent)).exists() and folder.data == path:
            return folder.read_record()
    return {}


def is_exported(model: Path) -> bool:
    return (model / EXPORT_RECORD).is_file()


def write_export_record(folder: Path, form: str, description: dict[str, Any]) -> None:
    """Write what `ccl translate` needs to know of an export. It lists the files, so only the card may come later."""
    files = sorted({CARD, *(str(path.relative_to(folder)) for path in folder.rglob("*"))})
    records.write_record(folder / EXPORT_RECORD, {"form": form, "files": files, **description}, EXPORT_FORMAT)


def read_export_record(folder: Path) -> dict[str, Any]:
    """Return an export's `form` and `files`, with a pretrained model's `family` and `pairs` or a `TextModelInfo`."""
    record = records.read_record(folder / EXPORT_RECORD, EXPORT_FORMAT)
    own = ["pairs"] if "family" in record else [each.name for each in fields(TextModelInfo)]
    if lacking := {"form", "files", *own} - record.keys():
        raise CCLError(f"{folder / EXPORT_RECORD} lacks {min(lacking)!r}; export the model again.")
    return record


def _find_checkpoint_file(model: Path) -> Path:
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
