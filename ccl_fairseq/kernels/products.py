"""Matrix products, by the fastest routine for this machine."""

import ctypes
import functools
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import linear

from . import cpu

# MKL's product slows by a third once its inner size is in the thousands.
_SLAB_ROWS = 1024
# oneDNN takes some 8 ms to generate the code for a new shape, which so few multiplications never repay.
_FEW_MULTIPLICATIONS = 2**22
# products.c reads the whole right factor for every few rows, so that has to stay in the cache.
_BYTES_IN_C = 2**22


@functools.cache
def onednn_is_faster() -> bool:
    """Return whether this is one of AMD's AVX-512 processors, on which MKL takes twice oneDNN's time."""
    return (
        torch.backends.mkl.is_available()
        and torch.backends.cpu.get_cpu_capability() == "AVX512"
        and hasattr(torch.ops.mkldnn, "_linear_pointwise")
        and cpu.description().get("vendor_id") == "AuthenticAMD"
    )


@functools.cache
def library(dtype: torch.dtype) -> ctypes.CDLL | None:
    """Return products.c compiled for this dtype, or None where torch is as fast: with AMX, or with MKL on Intel."""
    flags, is_amd = cpu.description().get("flags", ""), cpu.description().get("vendor_id") == "AuthenticAMD"
    gains = {
        torch.bfloat16: "avx512_bf16" in flags and "amx_bf16" not in flags,
        torch.float32: is_amd and "avx2" in flags,
    }
    if not gains.get(dtype):
        return None
    if loaded := cpu.load_library(Path(__file__).with_suffix(".c"), "matrix products", *cpu.DTYPES[dtype]):
        loaded.product.argtypes = [ctypes.c_void_p] * 4 + [ctypes.c_int64] * 8
    return loaded


def is_faster_in(dtype: torch.dtype, device: torch.device) -> bool:
    """Return whether the device multiplies in this 16-bit type faster than in fp32."""
    if dtype.itemsize == 2 and device.type == "cuda":  # torch.cuda.is_bf16_supported would count emulation too
        return torch.cuda.get_device_capability(device) >= ((8, 0) if dtype is torch.bfloat16 else (7, 0))
    return dtype.itemsize == 2 and (device.type != "cpu" or (dtype is torch.bfloat16 and cpu.multiplies_bf16()))


def rounds_its_sums(factor: Tensor) -> bool:
    """Return whether the fast product of such factors, though it sums in fp32, can only hand back 16 bits."""
    return is_faster_in(factor.dtype, factor.device) and not _gives_fp32(factor)


def filler_multiple(factor: Tensor) -> int:
    """Return the multiple to fill such factors' rows up to, since oneDNN generates code for each new shape."""
    is_for_onednn = _is_multiplied_by_onednn(factor) or (factor.is_cpu and is_faster_in(factor.dtype, factor.device))
    return 32 if is_for_onednn else 1


def product(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    """Return `left @ right + bias` for matrices, without a gradient."""
    if left.dtype is right.dtype and _is_multiplied_in_c(left, right.numel()):
        return _product_in_c(left, right, bias)
    if _is_emulated_bf16(left):
        return product(left.float(), right.float(), None if bias is None else bias.float()).bfloat16()
    if left.numel() * right.shape[1] > _FEW_MULTIPLICATIONS and _is_multiplied_by_onednn(left):
        return torch.ops.mkldnn._linear_pointwise(left, right.T, bias, "none", [], "")
    return torch.mm(left, right) if bias is None else torch.addmm(bias, left, right)


def wide_product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` in at least fp32, never rounded to 16 bits."""
    if left.dtype.itemsize > 2:
        return product(left, right)
    if _gives_fp32(left):
        return torch.mm(left, right, out_dtype=torch.float32)
    return product(left.float(), right.float())


def fastest_product(left: Tensor, right: Tensor) -> Tensor:
    """Return `left @ right` in at least fp32, or in 16 bits where that is faster."""
    return product(left, right) if rounds_its_sums(left) else wide_product(left, right)


def zeros_for_products(like: Tensor, rows: int, columns: int) -> Tensor:
    """Return zeros for `add_product`, in at least fp32, laid out for the routine that multiplies such factors."""
    # oneDNN cannot add in place, and past 32 MB each of its results would be fresh pages from the kernel.
    if _is_multiplied_by_onednn(like) and rows * columns < 2**23 and not _is_multiplied_in_c(like, rows * columns):
        return like.new_zeros(rows, columns)
    return like.new_zeros(columns, rows, dtype=torch.promote_types(like.dtype, torch.float32)).T


def add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """Add `fastest_product(left, right)` to `total`, in place."""
    if total.is_contiguous():
        total += fastest_product(left, right)
    elif _gives_fp32(left) and torch.__version__ >= "2.10":  # before that it cannot add to an fp32 total
        torch.addmm(total.T, right.T, left.T, out_dtype=torch.float32, out=total.T)
    elif left.dtype is total.dtype and not _is_multiplied_in_c(left, total.numel()):
        total.addmm_(left, right)
    else:
        # In slabs: at 128,000 types of width 4,096, the whole product would be another 2 GB.
        for slab, factor in zip(total.T.split(2**14), right.T.split(2**14), strict=True):
            slab.add_(fastest_product(factor, left.T))


def fast_linear(layer: Any, features: Tensor) -> Tensor:
    """Return `layer(features)` for an nn.Linear, by the fastest routine."""
    is_ours = _is_multiplied_by_onednn(features) or (features.is_cpu and features.dtype is torch.bfloat16)
    if not is_ours or torch.is_autocast_enabled("cpu"):
        return linear(features, layer.weight, layer.bias)
    rows = linear_rows(features.reshape(-1, features.shape[-1]).contiguous(), layer.weight, layer.bias)
    return rows.view(*features.shape[:-1], len(layer.weight))


def linear_rows(rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Return `F.linear(rows, weight, bias)` for a matrix, by the fastest routine."""
    return _FastLinear.apply(rows, weight, bias)


def _product_in_c(left: Tensor, right: Tensor, bias: Tensor | None) -> Tensor:
    (rows, inner), (depth, columns), threads = left.shape, right.shape, torch.get_num_threads()
    bias_fits = bias is None or (bias.shape, bias.stride(), bias.dtype) == ((columns,), (1,), left.dtype)
    if inner != depth or not bias_fits:
        return linear(left, right.T, bias)  # which names any mistake
    out = left.new_empty(rows, columns)
    pointers = (None if each is None else each.data_ptr() for each in (out, left, right, bias))
    if not library(left.dtype).product(*pointers, rows, inner, columns, *left.stride(), *right.stride(), threads):  # type: ignore[union-attr]
        raise MemoryError
    return out


def _gives_fp32(factor: Tensor) -> bool:
    """Return whether the device has a 16-bit product with an fp32 result. In tests the meta device is a recent GPU."""
    if factor.dtype.itemsize > 2 or torch.__version__ < "2.8" or torch.version.hip:
        return False
    return (factor.is_cuda or factor.is_meta) and is_faster_in(factor.dtype, factor.device)


def _is_emulated_bf16(factor: Tensor) -> bool:
    return factor.is_cpu and factor.dtype is torch.bfloat16 and not cpu.multiplies_bf16()


def _linear_weight_gradient(grad: Tensor, rows: Tensor) -> Tensor:
    if _is_emulated_bf16(grad):
        return _linear_weight_gradient(grad.float(), rows.float()).bfloat16()
    if _is_multiplied_in_c(grad, rows.numel()):
        return product(grad.T, rows)
    if _is_multiplied_by_onednn(grad):  # it copies a transposed left factor, so the narrower one goes there
        return product(grad.T, rows) if grad.shape[1] <= rows.shape[1] else product(rows.T, grad).T
    if grad.dtype is not torch.float32:
        return product(grad.T, rows)
    total = grad.new_zeros(grad.shape[1], rows.shape[1])
    for grad_slab, slab in zip(grad.split(_SLAB_ROWS), rows.split(_SLAB_ROWS), strict=True):
        total.addmm_(grad_slab.T, slab)
    return total


def _is_multiplied_in_c(left: Tensor, values_on_the_right: int) -> bool:
    return values_on_the_right * left.itemsize < _BYTES_IN_C and left.is_cpu and library(left.dtype) is not None


def _is_multiplied_by_onednn(left: Tensor) -> bool:
    usable = left.is_cpu and left.dtype is torch.float32 and left.numel() > 0
    return usable and bool(torch.backends.mkldnn.enabled) and onednn_is_faster()


class _FastLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return product(rows, weight.T, bias)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        rows, weight = ctx.saved_tensors
        grad, wanted = grad.contiguous(), ctx.needs_input_grad
        grad_weight = _linear_weight_gradient(grad, rows) if wanted[1] else None
        return product(grad, weight) if wanted[0] else None, grad_weight, grad.sum(0) if wanted[2] else None
