"""Starting weights with which a stock Transformer already copies runs of subwords from its source.

From random weights, a small model needs thousands of updates to find such a circuit, and glosses are of no use before.
"""

import math
from typing import Any

import torch
from fairseq.models.transformer import TransformerModel, TransformerModelBase
from fairseq.modules import SinusoidalPositionalEmbedding

_SHARPNESS_OF_PLACE, _SHARPNESS_OF_MATCH = 3.5, 1.2
_QUIETENING = 0.3  # of the random weights that write beside the circuit


def can_start_copying(model: Any) -> bool:
    """Return whether a model is a pre-norm Transformer with shared embeddings, sinusoids and four heads or more."""
    if type(model) not in (TransformerModel, TransformerModelBase):
        return False
    cfg, embedding = model.encoder.cfg, model.encoder.embed_tokens
    sides = {(side.embed_dim, side.attention_heads, side.normalize_before) for side in (cfg.encoder, cfg.decoder)}
    return (
        sides == {(embedding.embedding_dim, cfg.encoder.attention_heads, True)}
        and cfg.encoder.attention_heads >= 4
        and embedding.embedding_dim // cfg.encoder.attention_heads % 2 == 0
        and embedding is model.decoder.embed_tokens
        and isinstance(model.encoder.embed_positions, SinusoidalPositionalEmbedding)
        and not (cfg.no_cross_attention or cfg.no_scale_embedding or cfg.encoder.embed_path)
    )


@torch.no_grad()
def start_copying(model: Any) -> None:
    """Set a few heads of a new model so that, having written a subword of the source, it tends to write the next.

    One head of the encoder gives each position the subword before it. Two heads of the first cross-attention look
    for the position whose predecessor is the subword just written, and pass its embedding on to the output layer.
    """
    embedding, first = model.encoder.embed_tokens.weight, model.encoder.layers[0].self_attn
    width, size = embedding.shape[1], first.head_dim
    identity, half = torch.eye(width), width // 2
    # The fastest sinusoids tell neighbours apart, and the slowest sines are nearly 0, which leaves room for a message.
    of_place, of_message = [*range(size // 2), *range(half, half + size // 2)], list(range(half - size, half))
    of_subword = [each for each in range(width) if each not in of_place + of_message]
    embedding[:, of_place + of_message] = 0
    embedding *= (width / len(of_subword)) ** 0.5
    for layer in (*model.encoder.layers, *model.decoder.layers):
        layer.fc2.weight *= _QUIETENING
        layer.self_attn.out_proj.weight *= _QUIETENING

    angles = torch.exp(-torch.arange(size // 2) * math.log(10_000) / (half - 1))
    cos, sin = angles.cos().diag(), angles.sin().diag()
    one_back = torch.cat([torch.cat([cos, -sin], 1), torch.cat([sin, cos], 1)])
    summary = torch.linalg.qr(torch.randn(len(of_subword), size))[0].T @ identity[of_subword]
    first.q_proj.weight[:size] = _SHARPNESS_OF_PLACE * one_back @ identity[of_place]
    first.k_proj.weight[:size] = _SHARPNESS_OF_PLACE * identity[of_place]
    first.v_proj.weight[:size] = summary
    first.out_proj.weight[:, :size] = identity[of_message].T

    cross, passed = model.decoder.layers[0].encoder_attn, identity[of_subword[: 2 * size]]
    cross.q_proj.weight[: 2 * size] = _SHARPNESS_OF_MATCH * summary.repeat(2, 1)
    cross.k_proj.weight[: 2 * size] = _SHARPNESS_OF_MATCH * identity[of_message].repeat(2, 1)
    cross.v_proj.weight[: 2 * size] = passed
    cross.out_proj.weight *= _QUIETENING
    cross.out_proj.weight[:, : 2 * size] = passed.T
