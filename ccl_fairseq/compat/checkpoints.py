"""From torch 2.6 on, fairseq cannot open its own checkpoints: "Weights only load failed".

These repairs leave that protection switched on.
"""

import copy
import functools
from argparse import Namespace
from collections import OrderedDict
from enum import Enum
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from fairseq import checkpoint_utils
from fairseq.dataclass.utils import overwrite_args_by_name
from fairseq.distributed import utils as distributed_utils
from omegaconf import OmegaConf, open_dict


def allow_stock_checkpoints() -> None:
    """Allow the inert types in checkpoints written without the plugin: flags, and --eval-bleu's counts."""
    array, scalar = np.zeros(1).__reduce__()[0], np.float64(0).__reduce__()[0]
    dtypes = [type(np.dtype(name)) for name in ("int32", "int64", "float32", "float64")]
    # numpy 2 moved these two functions, and a checkpoint may come from either side of the move.
    builders = [
        (builder, f"numpy.{module}.multiarray.{name}")
        for builder, name in ((array, "_reconstruct"), (scalar, "scalar"))
        for module in ("core", "_core")
    ]
    if hasattr(torch.serialization, "get_unsafe_globals_in_checkpoint"):  # torch 2.6
        torch.serialization.add_safe_globals([Namespace, np.ndarray, np.dtype, *dtypes, *builders])  # type: ignore[list-item]


def save_plain_checkpoints() -> None:
    """Write those same values as dicts and lists, so that fairseq opens ours with no plugin at all."""
    original = checkpoint_utils.torch_persistent_save

    @functools.wraps(original)
    def torch_persistent_save(state: Any, *args: Any, **kwargs: Any) -> Any:
        return original(plain_state(state) if isinstance(state, dict) else state, *args, **kwargs)

    checkpoint_utils.torch_persistent_save = torch_persistent_save


def forget_plugin_paths() -> None:
    """fairseq-validate builds its criterion from a checkpoint's flags, and --ccl-plugin there would run that file."""
    original = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(original)
    def load_checkpoint_to_cpu(path: str, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
        state = original(path, arg_overrides, *args, **kwargs)
        for flags in (state.get("args"), (state.get("cfg") or {}).get("criterion")):
            if flags is not None and getattr(flags, "ccl_plugin", None) is not None:
                flags.ccl_plugin = (arg_overrides or {}).get("ccl_plugin")
        return state

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def override_model_flags() -> None:
    """OmegaConf does not look inside the flags of `_with_attributes`, so --model-overrides would pass them by."""
    original = checkpoint_utils.load_checkpoint_to_cpu

    @functools.wraps(original)
    def load_checkpoint_to_cpu(path: str, arg_overrides: Any = None, *args: Any, **kwargs: Any) -> Any:
        state = original(path, arg_overrides, *args, **kwargs)
        if isinstance((cfg := state.get("cfg") or {}).get("model"), OrderedDict):
            with open_dict(cfg):
                cfg["model"] = dict(cfg.pop("model"))
            overwrite_args_by_name(cfg, arg_overrides or {})
        return state

    checkpoint_utils.load_checkpoint_to_cpu = load_checkpoint_to_cpu


def plain_state(state: dict[str, Any]) -> dict[str, Any]:
    parts = state.keys() & {"cfg", "extra_state", "optimizer_history"}
    plain = {**state, **{part: _plain(state[part]) for part in parts}}
    flags = (plain.get("cfg") or {}).get("model") or {}
    if str(flags.get("arch")).startswith("transformer") and flags.get("task") in ("translation", "ccl_translation"):
        plain["cfg"]["model"] = _with_attributes(flags)
    return plain


def _with_attributes(flags: dict[str, Any]) -> dict[str, Any]:
    """CTranslate2's converter takes these for a Namespace. Of the types that torch allows, only this can act as one.

    The attributes name the stock task, so that the converter needs no plugin.
    """
    both = OrderedDict(flags)
    vars(both).update({name: value for name, value in flags.items() if not hasattr(both, name)}, task="translation")
    return both


def _plain(value: Any) -> Any:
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


def broadcast_without_torch_load() -> None:
    """Rank 0 hands the checkpoint it has opened to the others through torch.load, which now refuses it."""

    def broadcast(obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
        box = [obj]
        dist.broadcast_object_list(box, src_rank, group, dist_device)
        return box[0]

    distributed_utils._broadcast_object_slow = broadcast
