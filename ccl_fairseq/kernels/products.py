"""Matrix products, by the fastest routine that torch has for this machine."""

import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear


@functools.cache
def onednn_is_faster() -> bool:
    """On AMD's AVX-512 processors MKL takes twice oneDNN's time. A timed choice would not repeat on resume."""
    cpuinfo = Path("/proc/cpuinfo")
    return (
        torch.__version__ >= "2.4"
        and torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and cpuinfo.exists()
        and "AuthenticAMD" in cpuinfo.read_text()
    )


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Equals `left @ right + bias` for matrices, without a gradient."""
    if _suits_onednn(left):
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """The same, but 16-bit factors give an fp32 result that was never rounded to 16 bits."""
    if left.dtype.itemsize > 2:
        return product(left, right)
    if left.is_cuda:
        return torch.mm(left, right, out_dtype=torch.float32)
    return product(left.float(), right.float())


def zeros_for_products(like: Tensor, rows: int, columns: int) -> Tensor:
    """A total for `add_product`, laid out for the routine that will fill it."""
    # oneDNN cannot add in place, and past 32 MB each of its results would be fresh pages from the kernel.
    if _suits_onednn(like) and rows * columns < 2**23:
        return like.new_zeros(rows, columns)
    return like.new_zeros(columns, rows).T


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """`total += wide_product(left, right)`."""
    if total.is_contiguous():
        total += wide_product(left, right)
    elif left.dtype is total.dtype:
        total.addmm_(left, right)
    else:
        # In slabs: at 128,000 types of width 4,096, the whole product would be another 2 GB.
        for slab, factor in zip(total.T.split(2**14), right.T.split(2**14), strict=True):
            slab.add_(wide_product(factor, left.T))


def fast_linear(layer: Any, features: Tensor) -> Tensor:
    """Equals `layer(features)` for an nn.Linear."""
    if not _suits_onednn(features) or torch.is_autocast_enabled("cpu"):
        return linear(features, layer.weight, layer.bias)
    rows = _Linear.apply(features.reshape(-1, features.shape[-1]).contiguous(), layer.weight, layer.bias)
    return rows.view(*features.shape[:-1], -1)


def _suits_onednn(left: Tensor) -> bool:
    usable = left.is_cpu and left.dtype is torch.float32 and left.numel() > 0
    return usable and bool(torch.backends.mkldnn.enabled) and onednn_is_faster()


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad, wanted = grad.contiguous(), ctx.needs_input_grad
        grad_weight = None
        if wanted[1]:  # oneDNN copies a transposed left factor, so the narrower one goes there
            grad_weight = product(grad.T, rows) if len(weight) <= rows.shape[1] else product(rows.T, grad).T
        return product(grad, weight) if wanted[0] else None, grad_weight, grad.sum(0) if wanted[2] else None
