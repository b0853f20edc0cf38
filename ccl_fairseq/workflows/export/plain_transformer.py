"""The encoder-decoder Transformer that fairseq, transformers and CTranslate2 all have."""

import re
from dataclasses import dataclass
from typing import Any

from torch import Tensor

SIDES = ("encoder", "decoder")

_KNOWN_WEIGHT = re.compile(
    r"(encoder|decoder)\.(embed_tokens|embed_positions|layernorm_embedding|layer_norm|output_projection"
    r"|layers\.\d+\.(fc[12]|(self_attn|encoder_attn|final)_layer_norm|(self|encoder)_attn\.(q|k|v|out)_proj))"
    r"\.(weight|bias)"
)
# Some builds keep a placeholder, and spare copies such as fc1_weight.
_NO_WEIGHTS = ("version", "_float_tensor", "_weight", "_bias")


class NotConvertible(Exception):
    """Says what the model has that stands in the way."""


@dataclass(frozen=True)
class PlainTransformer:
    """`weights` has fairseq's names. Each side's `embed_positions` is a table whose first row is the first position."""

    weights: dict[str, Tensor]
    heads: int
    activation: str
    is_pre_norm: bool
    embedding_scale: float
    has_learned_positions: bool

    def layers(self, side: str) -> int:
        return sum(name.startswith(side) and name.endswith("fc1.weight") for name in self.weights)

    def has(self, module: str) -> bool:
        return f"{module}.weight" in self.weights

    @classmethod
    def from_fairseq(cls, model: Any, positions: int) -> "PlainTransformer":
        from fairseq.models.transformer import TransformerModel, TransformerModelBase

        if type(model) not in (TransformerModel, TransformerModelBase):
            raise NotConvertible(f"the architecture {type(model).__name__}")
        weights = {name: value.float() for name, value in model.state_dict().items() if not name.endswith(_NO_WEIGHTS)}
        if other := next((name for name in weights if not _KNOWN_WEIGHT.fullmatch(name)), None):
            raise NotConvertible(f"the weight {other}")
        cfg = model.encoder.cfg
        for option in ("cross_self_attention", "no_cross_attention", "no_token_positional_embeddings"):
            if getattr(cfg, option):
                raise NotConvertible(f"--{option.replace('_', '-')}")
        for option in ("embed_dim", "attention_heads", "normalize_before"):
            if getattr(cfg.encoder, option) != getattr(cfg.decoder, option):
                raise NotConvertible(f"an encoder and a decoder that differ in {option}")
        if str(cfg.activation_fn) not in ("relu", "gelu"):
            raise NotConvertible(f"--activation-fn {cfg.activation_fn}")
        for side in SIDES:
            name, module = f"{side}.embed_positions.weight", getattr(model, side).embed_positions
            first = module.padding_idx + 1
            if name not in weights:
                weights[name] = module.get_embedding(first + positions, module.embedding_dim)
            weights[name] = weights[name][first : first + positions]
        return cls(
            weights,
            cfg.encoder.attention_heads,
            str(cfg.activation_fn),
            cfg.encoder.normalize_before,
            model.encoder.embed_scale,
            cfg.encoder.learned_pos or cfg.decoder.learned_pos,
        )
