"""Repairs that let --bf16 train on a GPU or a CPU, and resume exactly."""

import sys
from importlib.util import find_spec
from typing import Any

from fairseq.dataclass import utils
from fairseq.optim.fp16_optimizer import FP16Optimizer

from ..errors import CCLError, exit_on_error
from .patching import Function, around

_MASTER_WEIGHTS = "ccl_fp32_params"


@around(utils, "override_module_args")  # the first to see the parsed flags
@exit_on_error()
def _train_without_tpu(original: Function, args: Any) -> Any:
    """Undo the --tpu that --bf16 switches on, which fails where torch_xla is missing."""
    if getattr(args, "tpu", False) and not _wants_a_tpu(args):
        args.tpu = False
    if getattr(args, "bf16", False) and getattr(args, "store_ema", False):
        args.ema_fp32 = True  # in bf16, most of the average's steps would be rounded away
    return original(args)


def _wants_a_tpu(args: Any) -> bool:
    if find_spec("torch_xla") is not None:
        return not getattr(args, "cpu", False)
    # Decoding parses an old checkpoint's flags here too, and must not be refused for them.
    if "--tpu" in sys.argv:
        raise CCLError("--tpu needs the package torch_xla; for a GPU or a CPU, drop it.")
    return False


@around(FP16Optimizer, "state_dict")
def _save_master_weights(original: Function, optimizer: Any) -> dict[str, Any]:
    """Save the fp32 weights under bf16, or a resumed run would lose every update that is still too small to show."""
    is_bf16 = optimizer.scaler is None
    return original(optimizer) | ({_MASTER_WEIGHTS: [each.data for each in optimizer.fp32_params]} if is_bf16 else {})


@around(FP16Optimizer, "load_state_dict")
def _load_master_weights(original: Function, optimizer: Any, state: dict[str, Any], *args: Any, **kwargs: Any) -> None:
    original(optimizer, state, *args, **kwargs)
    if optimizer.scaler is not None or _MASTER_WEIGHTS not in state:
        return
    for master, saved, half in zip(optimizer.fp32_params, state[_MASTER_WEIGHTS], optimizer.fp16_params, strict=True):
        saved = saved.to(master.device)
        # Someone may have changed the checkpoint's model since, as by averaging.
        master.data.copy_(saved.where(saved.to(half.dtype) == half, master.data))
