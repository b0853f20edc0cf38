"""What `ccl finetune` keeps in --output_dir: a description of the run, its checkpoints, and at last the model."""

import json
import re
import shutil
from pathlib import Path
from typing import Any

import torch

from ...errors import CCLError
from ...files.records import write_record
from ...files.signals import uninterrupted
from ...huggingface import holds_model
from ..models import load_model
from ..trainer.checkpoint_folders import TRAINER_STATE, last_checkpoint, saved_state, saved_update
from ..tuning_record import FILE_NAME, FORMAT, TUNED_WITH, description_file, read_description
from . import MODEL_FILES

_DRAFT = "_model.tmp"  # the Trainer uploads nothing under a name like this
_WEIGHTS = r"model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|adapter_(config\.json|model\.(safetensors|bin))"


def is_saved(folder: Path, checkpoint: Path, dtype: str | None) -> bool:
    """Return whether the folder's model was saved from this checkpoint, and in this dtype."""
    final, last = saved_state(folder), saved_state(checkpoint)
    if final is None or last is None or not (folder / "config.json").is_file():
        return False
    if dtype is not None and json.loads((folder / "config.json").read_bytes()).get("dtype") != dtype:
        return False
    return bool(
        final.global_step == last.global_step and final.log_history[: len(last.log_history)] == last.log_history
    )


def discard_draft(folder: Path) -> None:
    """Delete what a kill during `save_model` left."""
    shutil.rmtree(folder / _DRAFT, ignore_errors=True)


def save_model(trainer: Any, dtype: torch.dtype, saved_dtype: torch.dtype) -> None:
    """Save the model for plain `from_pretrained`, with LoRA merged. config.json comes last and marks it whole."""
    folder = Path(trainer.args.output_dir)
    draft = folder / _DRAFT
    if trainer.is_fsdp_enabled:  # under a sharded state dict the Trainer would write nothing
        trainer.accelerator.state.fsdp_plugin.set_state_dict_type("FULL_STATE_DICT")
    trainer.save_model(str(draft))
    if not trainer.args.should_save:
        return
    if not holds_model(draft) or not any(draft.glob("*.safetensors")):
        raise CCLError(
            f"The Trainer gathered no weights, so {folder} has only its checkpoints. Under DeepSpeed, set "
            "stage3_gather_16bit_weights_on_model_save and run the command again."
        )
    trainer.state.save_to_json(str(draft / TRAINER_STATE))
    if (draft / "adapter_config.json").exists() or saved_dtype != dtype:
        _merge_and_convert(draft, trainer.model.generation_config, dtype, saved_dtype)
    with uninterrupted():
        (folder / "config.json").unlink(missing_ok=True)
        _delete_weight_files(folder)  # an earlier save may have had other shards
        _move_files_config_last(draft, folder)


def _merge_and_convert(draft: Path, generation_config: Any, dtype: torch.dtype, saved_dtype: torch.dtype) -> None:
    """Merge the draft's adapters and then convert its dtype, so that each weight is rounded once."""
    model = load_model(str(draft), dtype)
    if saved_dtype != dtype:
        model.to(saved_dtype)
        if not all(weight.isfinite().all() for weight in model.parameters()):
            raise CCLError("Some weights are too large for --save_dtype; run the command again with another.")
    model.generation_config = generation_config
    model.save_pretrained(draft / "converted")  # the weights may still be mapped from the draft's own files
    _delete_weight_files(draft)
    (draft / "README.md").unlink(missing_ok=True)
    _move_files_config_last(draft / "converted", draft)


def _delete_weight_files(folder: Path) -> None:
    for path in [path for path in folder.iterdir() if re.fullmatch(_WEIGHTS, path.name)]:
        path.unlink()


def _move_files_config_last(source: Path, target: Path) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == "config.json"):
        if path.is_dir():
            shutil.rmtree(target / path.name, ignore_errors=True)
        path.replace(target / path.name)
    source.rmdir()


def check_is_ours(folder: Path) -> None:
    """Refuse a folder that is not a run's, if the run would replace or delete a file in it."""
    if (folder / FILE_NAME).is_file():
        return
    if holds_model(folder) or last_checkpoint(folder):
        raise CCLError(f"{folder} holds a model that ccl finetune did not write; give another --output_dir.")
    written = rf"{MODEL_FILES}|{_WEIGHTS}|checkpoint-\d+|training_args\.bin|{TRAINER_STATE}"
    if others := [path for path in folder.glob("*") if re.fullmatch(written, path.name)]:
        raise CCLError(f"ccl finetune did not write {min(others)}, and would replace it; give another --output_dir.")


def checkpoint_to_resume(folder: Path, run: dict[str, Any], chosen: str | None) -> Path | None:
    """Return the chosen checkpoint, or else the folder's last whole one. Refuse one of another run."""
    if chosen is not None and saved_update(Path(chosen)) is None:
        raise CCLError(f"{chosen} is not a whole checkpoint; drop --resume_from_checkpoint to take the last.")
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


def write_description(folder: Path, run: dict[str, Any], held_out: list[int], tuned_with: dict[str, Any]) -> None:
    """Write the folder's ccl_finetune.json."""
    write_record(folder / FILE_NAME, {"run": run, "held_out_records": held_out, TUNED_WITH: tuned_with}, FORMAT)
