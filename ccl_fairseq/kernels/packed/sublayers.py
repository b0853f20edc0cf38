"""The parts of a fairseq Transformer layer that training and decoding share, on packed rows."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import relu

from ..dropout import fast_dropout
from ..products import linear_rows
from .add_norm import add_norm
from .packing import Packing


def feed_forward(layer: Any, rows: Tensor, packing: Packing) -> Tensor:
    inner = project(layer.final_layer_norm(rows) if layer.normalize_before else rows, layer.fc1)
    inner = inner.relu_() if layer.activation_fn is relu else layer.activation_fn(inner)
    if rate := dropout_rate(layer.activation_dropout_module):
        noise = fast_dropout(inner.new_ones(packing.width * packing.sentences, inner.shape[1]), rate)
        inner = inner * noise[packing.places_by_time]
    return close(layer, layer.fc2, inner, rows, layer.final_layer_norm, packing)


def close(layer: Any, last: Any, inner: Tensor, residual: Tensor, norm: nn.LayerNorm, packing: Packing) -> Tensor:
    update, after = linear_rows(inner, last.weight, None), None if layer.normalize_before else norm
    return add_norm(update, last.bias, residual, after, dropout_rate(layer.dropout_module), packing)


def project(rows: Tensor, *layers: Any) -> Tensor:
    """Their outputs side by side, from one product."""
    if len(layers) == 1:  # with no copy of its weights
        return linear_rows(rows, layers[0].weight, layers[0].bias)
    return linear_rows(rows, torch.cat([each.weight for each in layers]), torch.cat([each.bias for each in layers]))


def dropout_rate(dropout: Any) -> float:
    return dropout.p if dropout.training or getattr(dropout, "apply_during_inference", False) else 0.0


def maybe(module: nn.Module | None, rows: Tensor) -> Tensor:
    return rows if module is None else module(rows)
