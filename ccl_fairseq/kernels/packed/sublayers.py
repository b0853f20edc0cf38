"""The parts of a fairseq Transformer layer that training and decoding share, on packed rows."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.functional import relu

from ..dropout import drop_threshold, fast_dropout, seeded_generator
from ..products import linear_rows
from .packing import Packing, call_c

_BLOCK_ROWS = 64
_NORMS = ("self_attn_layer_norm", "encoder_attn_layer_norm", "final_layer_norm")  # in the order of a layer's sublayers


class _Mask(NamedTuple):
    """`fast_dropout`'s mask for a padded batch, as layers.c takes it. `places` are the packed rows' own in it."""

    kept: Tensor | None
    places: Tensor
    scale: float


class _AddNorm(torch.autograd.Function):
    """Computes `residual + dropout(update + bias)`, and given a gain its layer norm too, in one pass over the rows."""

    @staticmethod
    def forward(ctx: Any, mask: _Mask, epsilon: float, *tensors: Any) -> tuple[Tensor, Tensor | None]:
        update, _bias, _residual, gain, _shift = tensors
        total, normed = torch.empty_like(update), None if gain is None else torch.empty_like(update)
        moments = torch.empty(len(update), 2, dtype=torch.float32)
        call_c("add_norm", update.dtype, *tensors, total, normed, moments, *mask, *update.shape, epsilon)
        ctx.save_for_backward(total, moments, gain)
        ctx.set_materialize_grads(False)
        ctx.mask = mask
        return total, normed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
        total, moments, gain = ctx.saved_tensors
        rows, width = total.shape
        of_rows, of_vectors = [torch.empty_like(total) for _ in range(2)], [total.new_empty(width) for _ in range(3)]
        partial = moments.new_empty(math.ceil(rows / _BLOCK_ROWS), 3, width)
        given = (None if each is None else each.contiguous() for each in grads)
        tensors = (*given, total, moments, gain, *of_rows, *of_vectors, partial)
        call_c("add_norm_backward", total.dtype, *tensors, *ctx.mask, rows, width, _BLOCK_ROWS)
        results = (None, None, of_rows[0], of_vectors[0], of_rows[1], *of_vectors[1:])
        return tuple(each if wanted else None for each, wanted in zip(results, ctx.needs_input_grad, strict=True))


class ResidualStream:
    """Carries packed rows through the sublayers of `layers`, after any `dropout` and up to any `last_norm`.

    `rows` is what the next sublayer reads, or at the end the output. Under pre-norm, a sublayer's end applies the next
    one's layer norm, so that both kinds of model take one pass for dropout, the residual and the norm.
    """

    def __init__(self, layers: Any, rows: Tensor, packing: Packing, dropout: float = 0, last_norm: Any = None) -> None:
        self.packing, self._is_pre_norm = packing, all(layer.normalize_before for layer in layers)
        norms = [layer._modules[name] for layer in layers for name in _NORMS if name in layer._modules]
        self._norms = iter([*norms, last_norm] if self._is_pre_norm else [None, *norms])
        self._residual: Tensor | None = None
        self._add(rows, None, dropout, packing.places)

    @classmethod
    def of_stack(cls, stack: Any, embedded: Tensor, packing: Packing) -> "ResidualStream":
        """Return the stream through a whole encoder or decoder, from its tokens' and positions' embeddings."""
        embedded = embedded if stack.layernorm_embedding is None else stack.layernorm_embedding(embedded)
        return cls(stack.layers, embedded, packing, dropout_rate(stack.dropout_module), stack.layer_norm)

    def end_sublayer(self, layer: Any, last: nn.Linear, inner: Tensor) -> None:
        """Apply a sublayer's last linear layer to `inner`, and add the result to the stream."""
        update = linear_rows(inner, last.weight, None)
        self._add(update, last.bias, dropout_rate(layer.dropout_module), self.packing.places_by_time)

    def feed_forward(self, layer: Any) -> None:
        inner, packing = project(self.rows, layer.fc1), self.packing
        inner = inner.relu_() if layer.activation_fn is relu else layer.activation_fn(inner)
        if rate := dropout_rate(layer.activation_dropout_module):
            noise = fast_dropout(inner.new_ones(packing.width * packing.sentences, inner.shape[1]), rate)
            inner = inner * noise[packing.places_by_time]
        self.end_sublayer(layer, layer.fc2, inner)

    def _add(self, update: Tensor, bias: Tensor | None, rate: float, places: Tensor) -> None:
        norm, kept = next(self._norms), None
        if rate:
            kept = torch.empty(self.packing.sentences * self.packing.width * update.shape[1], dtype=torch.uint8)
            state = torch.from_numpy(seeded_generator().state["state"]["state"].view("int64"))
            call_c("draw_mask", update.dtype, state, kept, kept.numel(), drop_threshold(rate))
        mask = _Mask(kept, places, 1 / (1 - rate))
        gain, shift, epsilon = (None, None, 0.0) if norm is None else (norm.weight, norm.bias, float(norm.eps))
        total, normed = _AddNorm.apply(mask, epsilon, update.contiguous(), bias, self._residual, gain, shift)
        self.rows: Tensor = total if normed is None else normed
        self._residual = total if self._is_pre_norm else self.rows


def project(rows: Tensor, *layers: Any) -> Tensor:
    """Return the outputs of several linear layers side by side, from one matrix product."""
    if len(layers) == 1:  # with no copy of its weights
        return linear_rows(rows, layers[0].weight, layers[0].bias)
    return linear_rows(rows, torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers]))


def dropout_rate(dropout: Any) -> float:
    return dropout.p if dropout.training or getattr(dropout, "apply_during_inference", False) else 0.0
