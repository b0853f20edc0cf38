"""Multi-head attention between packed rows."""

import ctypes
import functools
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from ..dropout import fast_dropout
from .packing import Packing, library

_DATA = ("queries", "keys", "values", "out", "grad_queries", "grad_keys", "grad_values")
_POINTERS = (*_DATA, "query_starts", "key_starts", "query_positions", "key_positions", "noise")
_OWN_MEMORY = ("probabilities", "probability_starts", "scratch")
_NUMBERS = ("query_step", "key_step", "query_width", "key_width", "sentences", "heads", "size", "causal", "threads")
_TILE_ROWS, _TILE = 4, 16


class _Arguments(ctypes.Structure):
    """The struct `Attention` of layers.c."""

    _fields_ = (
        *((name, ctypes.c_void_p) for name in (*_POINTERS, *_OWN_MEMORY)),
        *((name, ctypes.c_int64) for name in (*_NUMBERS, "scratch_size")),
    )


class _Layout(NamedTuple):
    queries: Packing
    keys: Packing
    heads: int
    causal: bool
    noise: Tensor | None
    probabilities: Tensor
    probability_starts: Tensor


def attend(
    own: Tensor, other: Tensor | None, queries: Packing, keys: Packing, heads: int, causal: bool, dropout: float
) -> Tensor:
    """Run multi-head attention on unpadded rows, each query attending within its own sentence.

    `own` holds queries, keys and values side by side; or it holds the queries alone, and `other` the rest.
    """
    noise = fast_dropout(torch.ones(queries.sentences * heads, queries.width, keys.width), dropout) if dropout else None
    starts = _sentence_offsets_in_probabilities(queries, keys)
    probabilities = torch.empty(heads * int(starts[-1]), dtype=torch.float32)
    return _Attention.apply(own, other, _Layout(queries, keys, heads, causal, noise, probabilities, starts))


@functools.lru_cache(3)  # an update has three pairs
def _sentence_offsets_in_probabilities(queries: Packing, keys: Packing) -> Tensor:
    rows, columns = keys.starts.diff(), queries.starts.diff()
    return pad(((rows + -rows % _TILE_ROWS) * (columns + -columns % _TILE)).cumsum(0), (1, 0))


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor | None, layout: _Layout) -> Tensor:
        own, other = own.contiguous(), None if other is None else other.contiguous()
        ctx.save_for_backward(own, other)
        ctx.layout, parts = layout, _split_qkv(own, other)
        out = layout.queries.empty_rows(parts[0].shape[1], own.dtype)
        _attend_in_c(layout, parts, out, (None, None, None))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (own, other), layout = ctx.saved_tensors, ctx.layout
        grad_own = layout.queries.empty_rows(own.shape[1], own.dtype)
        grad_other = None if other is None else layout.keys.empty_rows(other.shape[1], own.dtype)
        _attend_in_c(layout, _split_qkv(own, other), grad.contiguous(), _split_qkv(grad_own, grad_other))
        return grad_own, grad_other, None


def _split_qkv(own: Tensor, other: Tensor | None) -> tuple[Tensor, ...]:
    return own.chunk(3, 1) if other is None else (own, *other.chunk(2, 1))


def _attend_in_c(layout: _Layout, parts: tuple[Tensor, ...], out: Tensor, grads: tuple[Tensor | None, ...]) -> None:
    queries, keys, heads, causal, noise, *kept = layout
    size, threads = out.shape[1] // heads, torch.get_num_threads()
    longest = max(queries.width, keys.width) + _TILE
    scratch = torch.empty(threads, longest * (6 * (size + _TILE) + 2 * longest), dtype=torch.float32)
    places = (queries.starts, keys.starts, queries.positions, keys.positions)
    tensors = (*parts, out, *grads, *places, noise, *kept, scratch)
    arguments = _Arguments(
        *(None if tensor is None else tensor.data_ptr() for tensor in tensors),
        *(parts[0].stride(0), parts[1].stride(0), queries.width, keys.width, queries.sentences),
        *(heads, size, causal, threads, scratch.shape[1]),
    )
    library(out.dtype).attend(ctypes.byref(arguments))  # type: ignore[union-attr]
