"""What `ccl finetune` keeps in --output_dir: a description of the run, its checkpoints, and at last the model."""

import json
from pathlib import Path
from typing import Any

from ...errors import CCLError
from ...files import write_text_atomically
from ..models import holds_model
from ..provenance import FILE_NAME, FORMAT, TUNED_WITH, description_file, read_description
from ..trainer.checkpoints import last_checkpoint, saved_update
from .saving import save_model

# The first release defined them all here.
__all__ = ["FILE_NAME", "FORMAT", "last_checkpoint", "read_description", "save_model", "saved_update"]


def check_is_ours(folder: Path) -> None:
    if not (folder / FILE_NAME).is_file() and (holds_model(folder) or last_checkpoint(folder)):
        raise CCLError(f"{folder} holds a model that ccl finetune did not write; give another --output_dir.")


def checkpoint_to_resume(folder: Path, run: dict[str, Any], chosen: str | None) -> Path | None:
    """The chosen one, or the folder's last whole one. Another run or model is never written over."""
    if chosen is not None and saved_update(Path(chosen)) is None:
        raise CCLError(f"{chosen} is not a whole checkpoint; drop --resume_from_checkpoint to take the last.")
    check_is_ours(folder)
    last = last_checkpoint(folder)
    if last or holds_model(folder):
        _check_same_run(folder, run, "resume it with its own files and flags, or give another --output_dir")
        if last is None and chosen is None:
            raise CCLError(
                f"The run in {folder} has ended, with no checkpoint to go on from; give another --output_dir."
            )
    if chosen is not None and (description := description_file(chosen)):
        _check_same_run(description.parent, run, "resume it with its own files and flags, or tune it anew as --model")
    return last if chosen is None else Path(chosen)


def _check_same_run(folder: Path, run: dict[str, Any], remedy: str) -> None:
    saved = read_description(folder / FILE_NAME)["run"]
    for name, value in run.items():
        if saved.get(name, value) != value:
            values = "" if name.endswith("data") else f": {saved[name]}, and this command has {value}"
            raise CCLError(f"The run in {folder} has another {name}{values}; {remedy}.")


def write_description(
    folder: Path, run: dict[str, Any], held_out: list[int], tuned_with: dict[str, Any] | None = None
) -> None:
    description = {"format": FORMAT, "run": run, "held_out_records": held_out, TUNED_WITH: tuned_with or {}}
    write_text_atomically(folder / FILE_NAME, json.dumps(description) + "\n")
