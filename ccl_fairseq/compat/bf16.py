"""fairseq has all that bf16 needs on a GPU or a CPU, but takes the flag for a TPU's and loses the master weights."""

import functools
import sys
from importlib.util import find_spec
from typing import Any

from fairseq.dataclass import utils
from fairseq.optim.fp16_optimizer import FP16Optimizer

from ..errors import CCLError, exit_on_error

MASTER_WEIGHTS = "ccl_fp32_params"


def train_without_tpu() -> None:
    """--bf16 switches --tpu on, which dies where torch_xla is missing."""
    original = utils.override_module_args  # the first to see the parsed flags

    @functools.wraps(original)
    @exit_on_error()
    def override_module_args(args: Any) -> Any:
        if getattr(args, "tpu", False) and not _wants_a_tpu(args):
            args.tpu = False
        if getattr(args, "bf16", False) and getattr(args, "store_ema", False):
            args.ema_fp32 = True  # in bf16, most of the average's steps would be rounded away
        return original(args)

    utils.override_module_args = override_module_args


def _wants_a_tpu(args: Any) -> bool:
    if find_spec("torch_xla") is not None:
        return not getattr(args, "cpu", False)
    # Decoding parses an old checkpoint's flags here too, and must not be refused for them.
    if "--tpu" in sys.argv:
        raise CCLError("--tpu needs the package torch_xla; for a GPU or a CPU, drop it.")
    return False


def save_master_weights() -> None:
    """A checkpoint holds only the rounded weights, so a resumed run would lose every update that is still too small."""
    state_dict, load_state_dict = FP16Optimizer.state_dict, FP16Optimizer.load_state_dict

    def with_masters(optimizer: Any) -> dict[str, Any]:
        is_bf16 = optimizer.scaler is None
        return state_dict(optimizer) | (
            {MASTER_WEIGHTS: [each.data for each in optimizer.fp32_params]} if is_bf16 else {}
        )

    def load_with_masters(optimizer: Any, state: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        load_state_dict(optimizer, state, *args, **kwargs)
        if optimizer.scaler is not None or MASTER_WEIGHTS not in state:
            return
        for master, saved, rounded in zip(
            optimizer.fp32_params, state[MASTER_WEIGHTS], optimizer.fp16_params, strict=True
        ):
            saved = saved.to(master.device)
            # Someone may have changed the checkpoint's model since, as by averaging.
            master.data.copy_(saved.where(saved.to(rounded.dtype) == rounded, master.data))

    FP16Optimizer.state_dict, FP16Optimizer.load_state_dict = with_masters, load_with_masters
