"""Multi-head attention between packed rows."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..dropout import fast_dropout
from .packing import Packing, call_c

_TILE_ROWS, _TILE = 4, 16  # layers.c fills a head's matrices up to multiples of these


class _Layout(NamedTuple):
    queries: Packing
    keys: Packing
    heads: int
    causal: bool
    noise: Tensor | None
    probabilities: Tensor  # which the forward pass leaves for the backward pass


def attend(
    own: Tensor, other: Tensor | None, queries: Packing, keys: Packing, heads: int, causal: bool, dropout: float
) -> Tensor:
    """Run multi-head attention on unpadded rows, each query attending within its own sentence.

    `own` holds queries, keys and values side by side; or it holds the queries alone, and `other` the rest.
    """
    noise = fast_dropout(torch.ones(queries.sentences * heads, queries.width, keys.width), dropout) if dropout else None
    most = heads * (keys.tokens + _TILE_ROWS * keys.sentences) * (queries.width + _TILE)
    layout = _Layout(queries, keys, heads, causal, noise, torch.empty(most, dtype=torch.float32))
    return _Attention.apply(own.contiguous(), None if other is None else other.contiguous(), layout)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, own: Tensor, other: Tensor | None, layout: _Layout) -> Tensor:
        ctx.save_for_backward(own, other)
        ctx.layout = layout
        out = own.new_empty(own.shape[0], own.shape[1] // (3 if other is None else 1))
        _attend_in_c(layout, own, other, out, (None, None))
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        own, other = ctx.saved_tensors
        grads = torch.empty_like(own), None if other is None else torch.empty_like(other)
        _attend_in_c(ctx.layout, own, other, grad.contiguous(), grads)
        return *grads, None


def _attend_in_c(layout: _Layout, own: Tensor, other: Tensor | None, out: Tensor, grads: tuple[Any, Any]) -> None:
    queries, keys, heads, causal, noise, probabilities = layout
    size, longest = out.shape[1] // heads, max(queries.width, keys.width) + _TILE
    room = longest * (6 * (size + _TILE) + 2 * longest)
    scratch = probabilities.new_empty(torch.get_num_threads(), room)
    sides = (value for each in (queries, keys) for value in (each.starts, each.positions, each.rows, each.width))
    sizes = (room, queries.sentences, heads, size, int(causal))
    call_c("attend", out.dtype, own, other, out, *grads, *sides, noise, probabilities, scratch, *sizes)
