"""The fused loss's work on a chunk's logits, between its matrix products. A file for each kernel.

A kernel takes logits [tokens, 2, types] and a target for each token. It returns [3, tokens]: the target's
log-probability, the sum of all log-probabilities, and the two divergences of Eq. 2, each summed over both views.

Given `grad`, of the logits' shape and perhaps the logits themselves, it writes `scale` times the gradient of
CE1 + CE2 + alpha * CL there. With r the log-ratio inside a view's KL, that is, for the view p:

    p - spread - on_target * onehot + alpha / 2 * (p * (r - KL) + (p - q))        Jensen-Shannon has no (p - q)
"""

import os
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from ...core.loss import Objective
from ...core.settings import CHOICES, check_choice
from ...errors import CCLError
from . import native, portable

Kernel = Callable[[Tensor, Tensor, Objective, Tensor | None, float], Tensor]


def choose_kernel(name: str, device: torch.device, dtype: torch.dtype, divergence: str) -> Kernel:
    """`name` is --ccl-kernel. Triton's has not passed on a real GPU, so `auto` does not choose it."""
    check_choice("ccl_kernel", name, CHOICES["ccl_kernel"])
    if name == "triton":
        can_run = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
        if not can_run or find_spec("triton") is None or torch.__version__ < "2.8":
            raise CCLError(
                "--ccl-kernel triton needs a GPU, the triton package and torch 2.8 or later; drop that flag."
            )
        from . import gpu

        return gpu.row_work
    if name == "auto" and (device.type, dtype, divergence) == ("cpu", torch.float32, "kl") and native.library():
        return native.row_work
    return portable.row_work
