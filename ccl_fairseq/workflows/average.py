"""Averaging checkpoints. fairseq's script for it is not installed with fairseq."""

import pickle
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from ..data.provenance import OF_A_MODEL, as_entry, check_agreement, record_in
from ..errors import CCLError
from ..files.atomic import atomic_file
from ..models.pretrained import first_mismatch

_NUMBERED = {"epoch": re.compile(r"checkpoint(\d+)\.pt"), "update": re.compile(r"checkpoint_\d+_(\d+)\.pt")}


def last_checkpoints(folder: Path, count: int, by: str) -> list[Path]:
    """The latest of a save folder's checkpoints by `epoch` or by `update`, oldest first."""
    found = sorted((int(match[1]), path) for path in folder.iterdir() if (match := _NUMBERED[by].fullmatch(path.name)))
    if not 1 <= count <= len(found):
        flags = "--keep-last-epochs N" if by == "epoch" else "--save-interval-updates"
        raise CCLError(
            f"Cannot average the last {count} of {len(found)} {by} checkpoints in {folder}; "
            f"change --last or --by, or train with {flags}."
        )
    return [path for _, path in found[-count:]]


def average_checkpoints(paths: Sequence[Path], out: Path) -> None:
    """The mean of the models, with the last checkpoint's settings and record, and nothing to resume from."""
    resolved = [path.resolve() for path in paths]
    if len({*resolved, out.resolve()}) <= len(paths):
        raise CCLError("A checkpoint is named twice, as an input or as --out; name each once.")
    from ..compat.checkpoints import allow_stock_checkpoints, plain_state  # loads fairseq

    allow_stock_checkpoints()  # again, since a Trainer that has resumed in this process withdraws numpy's part
    if out.exists() and "last_optimizer_state" in _load(out):
        raise CCLError(f"{out} is a checkpoint that training can resume from; choose another --out.")
    state = _load(paths[-1])
    model = state["model"]
    sums = {name: value.to(torch.float64, copy=True) for name, value in model.items() if value.is_floating_point()}
    record, recorded_by = record_in(state, paths[-1]), paths[-1]
    for path in paths[:-1]:
        checkpoint = _load(path)
        other, theirs = checkpoint["model"], record_in(checkpoint, path)
        check_agreement(f"Unlike {recorded_by}, {path}", theirs, record, OF_A_MODEL, "average one model's checkpoints")
        if not record:
            record, recorded_by = theirs, path
        if differing := first_mismatch(model, other):
            raise CCLError(f"{path} and {paths[-1]} differ in {differing}; average one model's checkpoints.")
        for name, total in sums.items():
            total += other[name]
    model.update({name: (total / len(paths)).to(model[name].dtype) for name, total in sums.items()})
    state.pop("last_optimizer_state", None)
    state.get("task_state", {}).pop("ccl", None)
    out.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(out) as draft, draft.open("wb") as file:
        torch.save(plain_state(state | as_entry(record)), file)


@contextmanager
def refusing_damage(path: Path) -> Iterator[None]:
    """Around the loading of a checkpoint."""
    try:
        yield
    except pickle.UnpicklingError:
        raise CCLError(f"{path} is not a checkpoint of tensors and plain values, so it was not opened.") from None
    except (RuntimeError, EOFError, LookupError, TypeError, ValueError):
        raise CCLError(f"{path} is damaged, or is no checkpoint; give another.") from None


def _load(path: Path) -> dict[str, Any]:
    with refusing_damage(path):
        state = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(state, dict) or "model" not in state:
        raise CCLError(f"{path} is not a fairseq checkpoint: it holds no model.")
    return state
