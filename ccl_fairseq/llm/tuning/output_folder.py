"""What `ccl finetune` keeps in --output_dir: a description of the run, its checkpoints, and at last the model."""

import json
import shutil
from pathlib import Path
from typing import Any

from transformers import TrainerState

from ...errors import CCLError
from ...files import read_lines, write_text_atomically
from ..models import holds_model, load_model

FILE_NAME = "ccl_finetune.json"
FORMAT = 1
_STATE = "trainer_state.json"


def checkpoint_to_resume(folder: Path, run: dict[str, Any], chosen: str | None) -> Path | None:
    """The chosen one, or the folder's last whole one. Another run or model is never written over."""
    if chosen is not None and saved_update(Path(chosen)) is None:
        raise CCLError(f"{chosen} is not a whole checkpoint; drop --resume_from_checkpoint to take the last.")
    last = last_checkpoint(folder)
    if last or holds_model(folder):
        _check_same_run(folder, run)
        if last is None and chosen is None:
            raise CCLError(
                f"The run in {folder} has ended, with no checkpoint to go on from; give another --output_dir."
            )
    return last if chosen is None else Path(chosen)


def last_checkpoint(folder: Path) -> Path | None:
    checkpoints = {update: path for path in folder.glob("checkpoint-*") if (update := saved_update(path))}
    return checkpoints.get(max(checkpoints, default=0))


def _check_same_run(folder: Path, run: dict[str, Any]) -> None:
    if not (folder / FILE_NAME).is_file():
        raise CCLError(f"{folder} holds a model that ccl finetune did not write; give another --output_dir.")
    saved = read_description(folder / FILE_NAME)["run"]
    for name, value in run.items():
        if saved.get(name, value) != value:
            values = "" if name.endswith("data") else f": {saved[name]}, and this command has {value}"
            raise CCLError(
                f"The run in {folder} has another {name}{values}; resume it with its own files and flags, "
                "or give another --output_dir."
            )


def write_description(folder: Path, run: dict[str, Any], held_out: list[int]) -> None:
    description = {"format": FORMAT, "run": run, "held_out_records": held_out}
    write_text_atomically(folder / FILE_NAME, json.dumps(description) + "\n")


def saved_update(folder: Path) -> int | None:
    """The update that the folder's model is from. The Trainer writes its state last, so a torn checkpoint has none."""
    try:
        return TrainerState.load_from_json(str(folder / _STATE)).global_step
    except (FileNotFoundError, json.JSONDecodeError):
        return None


def save_model(trainer: Any, dtype: Any) -> None:
    """For plain `from_pretrained`: LoRA comes merged. The folder has a config.json only once the rest is there."""
    folder = Path(trainer.args.output_dir)
    draft = folder / ".model.tmp"
    trainer.save_model(str(draft))
    if not trainer.args.should_save:
        return
    trainer.state.save_to_json(str(draft / _STATE))
    if (draft / "adapter_config.json").exists():
        merged = load_model(str(draft), dtype)
        merged.generation_config = trainer.model.generation_config
        for path in [*draft.glob("adapter_*"), *draft.glob("README.md")]:
            path.unlink()
        merged.save_pretrained(draft)
    (folder / "config.json").unlink(missing_ok=True)
    for path in sorted(draft.iterdir(), key=lambda path: path.name == "config.json"):
        if path.is_dir():
            shutil.rmtree(folder / path.name, ignore_errors=True)
        path.replace(folder / path.name)
    draft.rmdir()


def read_description(path: Path) -> dict[str, Any]:
    try:
        description = json.loads("".join(read_lines(path)))
        version = description["format"]
    except (json.JSONDecodeError, KeyError, TypeError):
        raise CCLError(f"{path} is not as ccl finetune wrote it; give another --output_dir.") from None
    if version != FORMAT:
        raise CCLError(f"{path} has format {version!r} and this release reads {FORMAT}; upgrade ccl-fairseq.")
    return description
