"""Averaging checkpoints. fairseq's script for it is not installed with fairseq."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from ..data.provenance import OF_A_MODEL, as_entry, check_agreement, record_in
from ..errors import CCLError
from ..files.atomic import atomic_file, protect_inputs
from ..models.named_weights import first_mismatch

_MARK = "ccl_is_average"
_NUMBERED = {"epoch": re.compile(r"checkpoint(\d+)\.pt"), "update": re.compile(r"checkpoint_\d+_(\d+)\.pt")}


def last_checkpoints(folder: Path, count: int, by: str) -> list[Path]:
    """Return the latest `count` checkpoints of a save folder by "epoch" or by "update", oldest first."""
    found = sorted((int(match[1]), path) for path in folder.iterdir() if (match := _NUMBERED[by].fullmatch(path.name)))
    if not 1 <= count <= len(found):
        flags = "--keep-last-epochs N" if by == "epoch" else "--save-interval-updates"
        raise CCLError(
            f"Cannot average the last {count} of {len(found)} {by} checkpoints in {folder}; "
            f"change --last or --by, or train with {flags}."
        )
    return [path for _, path in found[-count:]]


def average_checkpoints(paths: Sequence[Path], out: Path) -> None:
    """Write the mean of the models, with the last one's settings and record, and nothing to resume from."""
    from ..compat.checkpoints import peek, plain_state, read_saved  # loads fairseq

    protect_inputs(out, paths)
    if len({path.resolve() for path in paths}) < len(paths):
        raise CCLError("A checkpoint is named twice; name each once.")
    state = read_saved(paths[-1])
    if out.exists() and (out.is_dir() or not _is_average(peek(out), out.name, state)):
        raise CCLError(f"{out} exists and is not marked as an earlier average; choose another --out, or remove it.")
    model = state["model"]
    sums = {name: value.to(torch.float64, copy=True) for name, value in model.items() if value.is_floating_point()}
    record, recorded_by = record_in(state, paths[-1]), paths[-1]
    for path in paths[:-1]:
        checkpoint = read_saved(path)
        other, theirs = checkpoint["model"], record_in(checkpoint, path)
        check_agreement(f"Unlike {recorded_by}, {path}", theirs, record, OF_A_MODEL, "average one model's checkpoints")
        if not record:
            record, recorded_by = theirs, path
        if differing := first_mismatch(model, other):
            raise CCLError(f"{path} and {paths[-1]} differ in {differing}; average one model's checkpoints.")
        for name, total in sums.items():
            total += other[name]
    model.update({name: (total / len(paths)).to(model[name].dtype) for name, total in sums.items()})
    state[_MARK] = True
    state.pop("last_optimizer_state", None)
    state.get("task_state", {}).pop("ccl", None)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as draft, draft.open("wb") as file:
        torch.save(plain_state(state | as_entry(record)), file)


def _is_average(old: dict[str, Any], name: str, last: dict[str, Any]) -> bool:
    """Tell whether a file is an average. Earlier releases left no mark, but took the optimiser's state out.

    Trained and exported models lack that state too, so an unmarked file must be of the same run as `last`.
    """
    saving, ours = ((each.get("cfg") or {}).get("checkpoint") or {} for each in (old, last))
    is_stripped = "last_optimizer_state" not in old and saving.get("no_save_optimizer_state") is False
    is_same_run = saving.get("save_dir", "") == ours.get("save_dir")
    return bool(old.get(_MARK)) or (is_stripped and name != "model.pt" and is_same_run)
