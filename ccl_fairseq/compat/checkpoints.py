"""Opening checkpoints under torch's protection against pickled code, and making ours pass it."""

import copy
import pickle
from argparse import Namespace
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import torch.distributed as dist
from fairseq import checkpoint_utils
from fairseq.dataclass.utils import overwrite_args_by_name
from fairseq.distributed import utils as distributed_utils
from fairseq.trainer import Trainer
from omegaconf import OmegaConf, open_dict

from ..errors import CCLError
from .patching import Function, around
from .untrusted import forget_named_code

STATE_KEY = "ccl"  # of the curriculum, in a checkpoint's task_state
_ZIP_START = b"PK\x03\x04"


def has_hook(task: Any) -> bool:
    """Return whether the task extends CurriculumHook."""
    return hasattr(task, "ccl_loaded")


def read_saved(path: Path, mmap: bool = False) -> dict[str, Any]:
    """Return the dict that a checkpoint stores, with the flags that name code blanked."""
    state = _load_safely(path, map_location="cpu", mmap=mmap)
    if not isinstance(state, dict) or "model" not in state:
        raise CCLError(f"{path} is not a fairseq checkpoint: it holds no model.")
    return state


def peek(path: Path) -> dict[str, Any]:
    """Return a checkpoint with its tensors left on the disk, or {} if it is no zip file, as before torch 1.6."""
    with path.open("rb") as file:
        return read_saved(path, mmap=True) if _ZIP_START.startswith(file.read(len(_ZIP_START))) else {}


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Return a checkpoint as fairseq upgrades it, with its configuration under "cfg"."""
    with _refusing_unreadable_checkpoint(path):
        state = checkpoint_utils.load_checkpoint_to_cpu(str(path))
    if not state.get("cfg"):
        raise CCLError(f"{path} is not a fairseq checkpoint: it holds no settings.")
    return state


def build_model(path: Path, state: dict[str, Any], data: Path) -> tuple[Any, Any]:
    """Return the model and the task of what `read_checkpoint` gave, on a prepared folder."""
    overwrite_args_by_name(state["cfg"], {"data": str(data), "eval_bleu": False})
    state["args"] = None  # an old checkpoint's, which would undo that
    state.get("task_state", {}).pop(STATE_KEY, None)
    try:
        (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([str(path)], state=state)
    except SystemExit as stop:  # the guards are made to end fairseq's commands
        raise CCLError(stop.code.removeprefix("ccl: error: ")) if isinstance(stop.code, str) else stop from None
    except Exception as error:  # fairseq raises the bare kind
        if isinstance(error, FileNotFoundError) or "Could not infer language pair" in str(error):
            raise CCLError(f"{data} is not the prepared folder of {path} ({error}); give that as --data.") from None
        raise
    return model, task


def allow_stock_checkpoints() -> None:
    """Let torch load the inert types in checkpoints written without the plugin: flags, and --eval-bleu's counts."""
    array, scalar = np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    # numpy 2 moved these two functions, and a checkpoint may come from either side of the move.
    builders = [
        (builder, f"numpy.{module}.multiarray.{name}")
        for builder, name in ((array, "_reconstruct"), (scalar, "scalar"))
        for module in ("core", "_core")
    ]
    torch.serialization.add_safe_globals([Namespace, np.ndarray, np.dtype, *dtypes, *builders])  # type: ignore[list-item]


def _load_safely(file: Any, *args: Any, **kwargs: Any) -> Any:
    """Call torch.load with its protection on, whatever the environment says, and blank the flags that name code."""
    allow_stock_checkpoints()  # each time, since a transformers Trainer that resumes withdraws numpy's part
    name = file if isinstance(file, Path) else getattr(file, "name", file)
    with _refusing_unreadable_checkpoint(name):
        state = torch.serialization.load(file, *args, **{**kwargs, "weights_only": True})
    if isinstance(state, dict):
        forget_named_code(name, [state[key] for key in ("args", "cfg") if key in state])
    return state


@contextmanager
def _refusing_unreadable_checkpoint(path: Path) -> Iterator[None]:
    try:
        yield
    except pickle.UnpicklingError:
        raise CCLError(f"{path} is not a checkpoint of tensors and plain values, so it was not opened.") from None
    except (RuntimeError, EOFError, LookupError, TypeError, ValueError, OSError) as error:
        if isinstance(error, CCLError | FileNotFoundError | PermissionError):
            raise
        raise CCLError(f"{path} is damaged, or is no checkpoint; give another.") from None


@around(checkpoint_utils, "load_model_ensemble_and_task")
def _build_models_safely(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Protect the models that call torch.load themselves, on a path in their flags."""
    with patch.object(torch, "load", _load_safely):
        return original(*args, **kwargs)


@around(checkpoint_utils, "load_checkpoint_to_cpu")
def _load_and_override(original: Function, path: str, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
    """Load safely, and apply --model-overrides to the flags of `_with_attributes`, which OmegaConf passes by."""
    with patch.object(torch, "load", _load_safely):
        state = original(path, arg_overrides, *args, **kwargs)
    if (cfg := state.get("cfg")) and isinstance(cfg.get("model"), OrderedDict):
        with open_dict(cfg):
            cfg["model"] = dict(cfg.pop("model"))
        overwrite_args_by_name(cfg, arg_overrides or {})
    return state


@around(Trainer, "load_checkpoint")
def _load_the_curriculum_too(
    original: Function, trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
) -> Any:
    """Give the task its saved state, which fairseq does not restore for training, and resume the trained weights.

    The checkpoint's model may be their running average. They must be in place before a 16-bit optimiser copies them.
    """
    read = checkpoint_utils.load_checkpoint_to_cpu

    def read_ours(*args: Any, **kwargs: Any) -> dict[str, Any]:
        state = read(*args, **kwargs)
        # The extra state is what reaches every rank, and what the trainer returns.
        ours = state["extra_state"][STATE_KEY] = state.get("task_state", {}).pop(STATE_KEY, None)
        if ours and not reset_optimizer:  # a new run starts from the average
            state["model"].update(ours.get("average", {}).get("trained", {}))
        return state

    with patch.object(checkpoint_utils, "load_checkpoint_to_cpu", read_ours):
        extra_state = original(trainer, filename, reset_optimizer, *args, **kwargs)
    if extra_state is not None and has_hook(trainer.task):
        trainer.task.ccl_loaded = filename, extra_state.pop(STATE_KEY)
    return extra_state


@around(distributed_utils, "_broadcast_object_slow")
def _broadcast_without_torch_load(_original: Function, obj: Any, src_rank: int, group: Any, dist_device: Any) -> Any:
    """Hand rank 0's open checkpoint to the other ranks. fairseq does that through torch.load, which refuses it."""
    box = [obj]
    dist.broadcast_object_list(box, src_rank, group, dist_device)
    return box[0]


def plain_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return a checkpoint with its settings as dicts and lists, which fairseq opens without the plugin."""
    parts = state.keys() & {"cfg", "extra_state", "optimizer_history"}
    plain = {**state, **{part: _plain(state[part]) for part in parts}}
    flags = (plain.get("cfg") or {}).get("model") or {}
    if str(flags.get("arch")).startswith("transformer") and flags.get("task") in ("translation", "ccl_translation"):
        plain["cfg"]["model"] = _with_attributes(flags)
    return plain


def _with_attributes(flags: dict[str, Any]) -> dict[str, Any]:
    """Return the flags as both items and attributes, since CTranslate2's converter expects a Namespace.

    Of the types that torch allows, only OrderedDict can be both. The stock task is named, so the converter needs no
    plugin.
    """
    both = OrderedDict(flags)
    vars(both).update({name: value for name, value in flags.items() if not hasattr(both, name)}, task="translation")
    return both


def _plain(value: Any) -> Any:
    """Return the value with its Namespaces, configurations, arrays and enums as built-in types."""
    if isinstance(value, Namespace):
        return _plain(vars(value))
    if OmegaConf.is_config(value):
        return _plain(OmegaConf.to_container(value, resolve=True))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, dict):
        plain = copy.copy(value)  # keeps the attributes of a module's state dict
        plain.update({key: _plain(item) for key, item in value.items()})
        return plain
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return value


allow_stock_checkpoints()
