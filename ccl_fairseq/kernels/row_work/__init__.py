"""The fused loss's work on a chunk's logits, between its matrix products. A file for each kernel.

A kernel takes logits [tokens, views, types] and a target for each token. It returns [3, tokens]: the target's
log-probability, the sum of all log-probabilities, and the two divergences of Eq. 2, each summed over the taught views.

Given `grad`, of the logits' shape and perhaps the logits themselves, it writes `scale` times the gradient of
CE1 + CE2 + alpha * CL there. With r the log-ratio inside a view's KL, that is, for the view p:

    p - spread - on_target * onehot + alpha / 2 * (p * (r - KL) + (p - q))        Jensen-Shannon has no (p - q)

Under SimCut only the first view is taught, and the two gradients are:

    p - spread - on_target * onehot + alpha * p * (r - KL)        alpha * (q - p)

A lone view has no divergence, and its cross-entropy is given once.
"""

import functools
import os
import shutil
from collections.abc import Callable
from importlib.util import find_spec

import torch
from torch import Tensor

from ...core.loss import Objective
from ...core.settings import CHOICES, check_choice
from ...errors import CCLError
from . import native, portable

Kernel = Callable[[Tensor, Tensor, Objective, Tensor | None, float], Tensor]


def choose_kernel(name: str, device: torch.device, dtype: torch.dtype, divergence: str, views: int = 2) -> Kernel:
    """Return the kernel that --ccl-kernel names. `auto` is C or Triton where they apply, and otherwise torch."""
    check_choice("ccl_kernel", name, CHOICES["ccl_kernel"])
    if name == "triton" or (name == "auto" and _is_for_triton(device, dtype, divergence)):
        if divergence == "simcut":
            raise CCLError("--ccl-kernel triton does not compute --ccl-divergence simcut; drop --ccl-kernel.")
        can_run = device.type == "cuda" or os.environ.get("TRITON_INTERPRET") == "1"
        if not can_run or find_spec("triton") is None or torch.__version__ < "2.8":
            raise CCLError(
                "--ccl-kernel triton needs a GPU, the triton package and torch 2.8 or later; drop that flag."
            )
        from . import gpu

        return gpu.row_work
    is_in_c = (device.type, dtype) == ("cpu", torch.float32) and (divergence != "js" or views == 1)
    if name == "auto" and is_in_c and native.library():
        return native.row_work
    return portable.row_work


def _is_for_triton(device: torch.device, dtype: torch.dtype, divergence: str) -> bool:
    return (device.type, dtype) == ("cuda", torch.float32) and divergence != "simcut" and _triton_runs_on(device)


@functools.cache
def _triton_runs_on(device: torch.device) -> bool:
    """Return whether Triton is there, supports this GPU, and finds the C compiler that builds its launcher."""
    has_compiler = "CC" in os.environ or shutil.which("gcc") or shutil.which("clang")
    is_installed = has_compiler and find_spec("triton") and torch.__version__ >= "2.8" and not torch.version.hip
    return bool(is_installed) and torch.cuda.get_device_capability(device) >= (8, 0)
