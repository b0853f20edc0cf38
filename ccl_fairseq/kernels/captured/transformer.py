"""fairseq's Transformers and the loss on rows of several sentences, with no branch that depends on the data."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import linear, scaled_dot_product_attention

from ...core.loss import Objective, TokenLosses, only_counted, plain_loss

# One layer's code serves a whole stack, which cuts the time to compile. Older torches lack it, and capture nothing.
_compiled_once = getattr(torch.compiler, "nested_compile_region", lambda function: function)


class Rows(NamedTuple):
    """One side of a batch. Its width comes as [width / 8, 8], so that the compiler knows it to be aligned."""

    values: Tensor  # [views, rows, width]: token ids, negated where cutoff zeroes them. Or a vector in each slot
    owners: Tensor  # [rows, width], or that for each view: a slot's sentence, or -1

    def stacked(self) -> tuple[Tensor, Tensor]:
        """Return both as [views * rows, width]."""
        owners = self.owners.expand(self.values.shape[:4])
        return self.values.flatten(2, 3).flatten(0, 1), owners.flatten(2, 3).flatten(0, 1)


def token_losses(
    model: Any, sides: list[Rows], target: Tensor, factors: Tensor, objective: Objective, count_correct: bool
) -> TokenLosses:
    """Return `plain_loss` for each slot of the target's rows. `factors` are the slots' weights and alphas."""
    hidden, head = features(model, *sides).unflatten(0, (len(sides[0].values), -1)), model.decoder.output_projection
    logits = head(hidden[:1]).float()
    if len(hidden) == 2:  # as a difference, so that the views share one rounding, which puts no floor under the CL loss
        logits = torch.cat([logits, logits + linear(hidden[1:] - hidden[:1], head.weight)])
    counts = ((sides[1].owners >= 0) & (target != model.decoder.padding_idx)).flatten()
    weights, alpha = factors.flatten(1)
    losses = plain_loss(logits.flatten(1, 2), target.flatten(), weights * counts, objective._replace(alpha=alpha))
    return only_counted(losses if count_correct else losses._replace(correct=None), counts)


def features(model: Any, source: Rows, target: Rows, image: Rows | None = None) -> Tensor:
    """Return the input of the model's output projection, as [views * rows, width, features]."""
    encoder, decoder = model.encoder, model.decoder
    memory, sources, _ = _embed(encoder, source)
    among_sources = _visible(sources, sources)
    for layer in encoder.transformer_layers if source.values.is_floating_point() else encoder.layers:
        memory = _layer(layer, memory, among_sources)
    memory = memory if encoder.layer_norm is None else encoder.layer_norm(memory)
    if image is not None:
        regions, owners = image.stacked()
        memory = encoder.image_attention.mix(memory, regions, _visible(sources, owners))
    hidden, targets, earlier = _embed(decoder, target)
    to_sources = _visible(targets, sources)
    for layer in decoder.layers:
        hidden = _layer(layer, hidden, earlier, memory, to_sources)
    return hidden if decoder.layer_norm is None else decoder.layer_norm(hidden)


def _embed(stack: Any, side: Rows) -> tuple[Tensor, Tensor, Tensor]:
    """Return the first layer's input, each slot's sentence, and which slots come no later in the same sentence."""
    values, owners = side.stacked()
    if not values.is_floating_point():
        owners = owners.where(values != stack.padding_idx, -1)  # a view may be shorter than its room
        values = stack.embed_tokens(values.abs()) * (values >= 0)[..., None]
    earlier, hidden = _visible(owners, owners).tril(), stack.embed_scale * values
    if (positions := stack.embed_positions) is not None:
        table = positions.weight if hasattr(positions, "weight") else positions.weights
        hidden = hidden + torch.embedding(table, stack.padding_idx + earlier.sum(2) * (owners >= 0))
    if getattr(stack, "layernorm_embedding", None) is not None:
        hidden = stack.layernorm_embedding(hidden)
    return stack.dropout_module(hidden), owners, earlier


def _visible(queries: Tensor, keys: Tensor) -> Tensor:
    """Return which keys each query sees: its own sentence's. An empty slot sees all, since none would give NaN."""
    return (queries[:, :, None] == keys[:, None]) | (queries < 0)[:, :, None]


@_compiled_once
def _layer(layer: Any, hidden: Tensor, own: Tensor, memory: Tensor | None = None, across: Any = None) -> Tensor:
    def feed_forward(inputs: Tensor) -> Tensor:
        return layer.fc2(layer.activation_dropout_module(layer.activation_fn(layer.fc1(inputs))))

    sublayers = [(layer.self_attn_layer_norm, lambda inputs: _attend(layer.self_attn, inputs, inputs, own))]
    if memory is not None:
        sublayers += [
            (layer.encoder_attn_layer_norm, lambda inputs: _attend(layer.encoder_attn, inputs, memory, across))
        ]
    for norm, sublayer in (*sublayers, (layer.final_layer_norm, feed_forward)):
        hidden = hidden + layer.dropout_module(sublayer(norm(hidden) if layer.normalize_before else hidden))
        hidden = hidden if layer.normalize_before else norm(hidden)
    return hidden


def _attend(attention: Any, queries: Tensor, keys: Tensor, visible: Tensor) -> Tensor:
    projected = (attention.q_proj(queries), attention.k_proj(keys), attention.v_proj(keys))
    query, key, value = (each.unflatten(2, (attention.num_heads, -1)).transpose(1, 2) for each in projected)
    rate = attention.dropout_module.p if attention.training else 0.0
    mixed = scaled_dot_product_attention(query, key, value, visible[:, None], rate)
    return attention.out_proj(mixed.transpose(1, 2).flatten(2))
