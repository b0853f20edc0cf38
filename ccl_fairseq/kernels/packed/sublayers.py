"""The parts of a fairseq Transformer layer that training and decoding share, on packed rows."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import relu

from ..dropout import drop_threshold, fast_dropout, seeded_generator
from ..products import linear_rows
from .packing import Packing, call_c

_BLOCK_ROWS = 256


class _AddNorm(torch.autograd.Function):
    """Computes `norm(residual + dropout(update + bias))` in one pass over the rows. It overwrites `update`."""

    @staticmethod
    def forward(
        ctx: Any,
        update: Tensor,
        bias: Tensor,
        residual: Tensor,
        gain: Tensor | None,
        shift: Tensor | None,
        epsilon: float,
        dropout: float,
        packing: Packing,
    ) -> Tensor:
        update, (rows, width) = update.contiguous(), update.shape
        bias, gain, shift = bias.float(), *(None if each is None else each.float() for each in (gain, shift))
        bits = kept = None
        if dropout:
            bits = torch.empty(math.ceil(packing.sentences * packing.width * width / 2), dtype=torch.int64)
            state = torch.from_numpy(seeded_generator().state["state"]["state"].view("int64"))
            call_c("draw_bits", update.dtype, state, bits, len(bits))
            kept = torch.empty(rows, width, dtype=torch.uint8)
        out, inverse_spread, ctx.scale = torch.empty_like(update), bias.new_empty(rows), 1 / (1 - dropout)
        call_c(
            *("add_norm", update.dtype, update, bias, residual.contiguous(), bits, packing.places_by_time, gain, shift),
            *(out, kept, inverse_spread, rows, width, drop_threshold(dropout), torch.get_num_threads()),
            *(ctx.scale, float(epsilon)),
        )
        ctx.save_for_backward(None if gain is None else update, inverse_spread, gain, kept)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        normalised, inverse_spread, gain, kept = ctx.saved_tensors
        grad, (rows, width) = grad.contiguous(), grad.shape
        grad_update, grad_residual = torch.empty_like(grad), torch.empty_like(grad)
        partial = inverse_spread.new_zeros(math.ceil(rows / _BLOCK_ROWS), 3, width)
        call_c(
            *("add_norm_backward", grad.dtype, grad, normalised, inverse_spread, gain, kept, grad_update),
            *(grad_residual, partial, rows, width, _BLOCK_ROWS, torch.get_num_threads(), ctx.scale),
        )
        of_bias, *of_norm = partial.sum(0).to(grad.dtype)
        return grad_update, of_bias, grad_residual, *((None, None) if gain is None else of_norm), None, None, None


def feed_forward(layer: Any, rows: Tensor, packing: Packing) -> Tensor:
    inner = project(layer.final_layer_norm(rows) if layer.normalize_before else rows, layer.fc1)
    inner = inner.relu_() if layer.activation_fn is relu else layer.activation_fn(inner)
    if rate := dropout_rate(layer.activation_dropout_module):
        noise = fast_dropout(inner.new_ones(packing.width * packing.sentences, inner.shape[1]), rate)
        inner = inner * noise[packing.places_by_time]
    return end_sublayer(layer, layer.fc2, inner, rows, layer.final_layer_norm, packing)


def end_sublayer(layer: Any, last: Any, inner: Tensor, residual: Tensor, norm: Any, packing: Packing) -> Tensor:
    """Apply a sublayer's last linear layer, dropout, the residual and any post-norm, with `fast_dropout`'s mask."""
    update, dropout = linear_rows(inner, last.weight, None), dropout_rate(layer.dropout_module)
    gain, shift, epsilon = (None, None, 0.0) if layer.normalize_before else (norm.weight, norm.bias, norm.eps)
    return _AddNorm.apply(update, last.bias, residual, gain, shift, epsilon, dropout, packing)


def project(rows: Tensor, *layers: Any) -> Tensor:
    """Return the outputs of several linear layers side by side, from one matrix product."""
    if len(layers) == 1:  # with no copy of its weights
        return linear_rows(rows, layers[0].weight, layers[0].bias)
    return linear_rows(rows, torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers]))


def dropout_rate(dropout: Any) -> float:
    return dropout.p if dropout.training or getattr(dropout, "apply_during_inference", False) else 0.0


def apply_if_any(module: nn.Module | None, rows: Tensor) -> Tensor:
    return rows if module is None else module(rows)
