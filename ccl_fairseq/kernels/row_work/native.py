"""The row work in C, for a CPU: fp32 and the symmetric KL."""

import ctypes
import functools
import logging
import os
import platform
import shlex
import subprocess
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from ...core.loss import Objective

logger = logging.getLogger(__name__)

# Fast math, which some compilers default to, would undo exp's rounding and lose the NaNs that fp16 training looks for.
_FLAGS = ["-O3", "-march=native", "-fno-fast-math", "-fno-trapping-math", "-fopenmp", "-shared", "-fPIC"]
_X86_FLAGS = ["-mprefer-vector-width=512"]


@functools.cache
def library() -> ctypes.CDLL | None:
    """Compiled by each process, in under a second, so that no cache can hold another machine's build."""
    command = [*shlex.split(os.environ.get("CC") or "cc"), *_FLAGS, *_X86_FLAGS * (platform.machine() == "x86_64")]
    try:
        with tempfile.TemporaryDirectory() as folder:
            built = str(Path(folder, "row_work.so"))
            source = Path(__file__).with_suffix(".c")
            subprocess.run([*command, source, "-o", built, "-lm"], check=True, capture_output=True, text=True)
            loaded = ctypes.CDLL(built)
    except (OSError, subprocess.CalledProcessError) as error:
        cause = (getattr(error, "stderr", None) or str(error)).strip().splitlines()[0]
        logger.warning("The loss's C kernel could not be built (%s), so the slightly slower PyTorch one runs.", cause)
        return None
    loaded.row_work.argtypes = [ctypes.c_void_p] * 5 + [ctypes.c_int64] * 3 + [ctypes.c_float] * 2 + [ctypes.c_bool]
    loaded.row_work.restype = None
    return loaded


def row_work(logits: Tensor, target: Tensor, objective: Objective, grad: Tensor | None, scale: float) -> Tensor:
    """It works in the logits' memory, so `grad` must be the logits, and `scale` 1."""
    tokens, _, types = logits.shape
    target, threads = target.long().contiguous(), torch.get_num_threads()
    if not 0 <= target.min() <= target.max() < types:  # C would read outside the row
        raise IndexError(f"A target lies outside the {types} types.")
    sums, scratch = logits.new_empty(3, tokens), logits.new_empty(threads, 2, types)
    alpha = torch.as_tensor(objective.alpha, dtype=torch.float32).expand(tokens).contiguous()
    pointers = (tensor.view(-1).data_ptr() for tensor in (logits, target, alpha, sums, scratch))
    constants = objective.target_shares(types)
    library().row_work(*pointers, tokens, types, threads, *constants, grad is not None)  # type: ignore[union-attr]
    return sums
