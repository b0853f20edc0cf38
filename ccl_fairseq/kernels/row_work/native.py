"""The row work in C, for a CPU: any divergence but Jensen-Shannon."""

import ctypes
import functools
from pathlib import Path

import torch
from torch import Tensor

from ...core.loss import Objective
from ..cpu import DTYPES, call, load_library


@functools.cache
def library(dtype: torch.dtype = torch.float32) -> ctypes.CDLL | None:
    """Return native.c compiled for logits of this dtype, or None without a compiler."""
    return load_library(Path(__file__).with_suffix(".c"), "the loss", *DTYPES[dtype])


def row_work(logits: Tensor, target: Tensor, objective: Objective, grad: Tensor | None, scale: float) -> Tensor:
    """Compute each token's loss sums and gradient in C, in place: `grad` must be the logits, and `scale` 1.

    It also takes logits in bf16, with the second view as its difference from the first, and still sums in fp32.
    """
    tokens, _, types = logits.shape
    target, threads = target.long().contiguous(), torch.get_num_threads()
    if not 0 <= target.min() <= target.max() < types:  # C would read outside the row
        raise IndexError(f"A target lies outside the {types} types.")
    sums, scratch = (logits.new_empty(size, dtype=torch.float32) for size in ((3, tokens), (threads, 4, types)))
    alpha = torch.as_tensor(objective.alpha, dtype=torch.float32).expand(tokens).contiguous()
    constants = (*map(float, objective.target_shares(types)), int(objective.divergence == "simcut"))
    call(library(logits.dtype).row_work, logits, target, alpha, sums, scratch, *logits.shape, *constants)  # type: ignore[union-attr]
    return sums
