"""The encoder-decoder Transformer that fairseq, transformers and CTranslate2 all have, as a step between them."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from ctranslate2.specs import Activation, TransformerSpec

from ...huggingface import loading
from .fairseq_model import LoadedCheckpoint
from .vocabulary import TextModelInfo

SIDES = ("encoder", "decoder")
EMBEDDINGS = ("encoder.embed_tokens.weight", "decoder.embed_tokens.weight", "decoder.output_projection.weight")

_KNOWN_WEIGHT = re.compile(
    r"(encoder|decoder)\.(embed_tokens|embed_positions|layernorm_embedding|layer_norm|output_projection"
    r"|layers\.\d+\.(fc[12]|(self_attn|encoder_attn|final)_layer_norm|(self|encoder)_attn\.(q|k|v|out)_proj))"
    r"\.(weight|bias)"
)
# Some builds keep a placeholder, and spare copies such as fc1_weight.
_NO_WEIGHTS = ("version", "_float_tensor", "_weight", "_bias")


class NotConvertible(Exception):
    """A model cannot be converted. The message names what it has that stands in the way."""


@dataclass(frozen=True)
class PlainTransformer:
    """`weights` has fairseq's names. Each side's `embed_positions` is a table whose first row is the first position."""

    weights: dict[str, torch.Tensor]
    heads: int
    activation: str
    is_pre_norm: bool
    embedding_scale: float
    has_learned_positions: bool

    def count_layers(self, side: str) -> int:
        return sum(name.startswith(side) and name.endswith("fc1.weight") for name in self.weights)

    def has_module(self, module: str) -> bool:
        return f"{module}.weight" in self.weights

    @classmethod
    def from_fairseq(cls, loaded: LoadedCheckpoint) -> "PlainTransformer":
        from fairseq.models.transformer import TransformerModel, TransformerModelBase

        if loaded.is_speech:
            raise NotConvertible("speech as its input")
        model, positions = loaded.model, loaded.text_info().positions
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
        heads, is_pre_norm = cfg.encoder.attention_heads, cfg.encoder.normalize_before
        is_learned = cfg.encoder.learned_pos or cfg.decoder.learned_pos
        return cls(weights, heads, str(cfg.activation_fn), is_pre_norm, model.encoder.embed_scale, is_learned)

    @classmethod
    def from_export(cls, folder: Path, info: TextModelInfo) -> "PlainTransformer":
        """Read a folder of `ccl export --to transformers`."""
        with loading("the model", str(folder)) as transformers:
            safely = {"use_safetensors": True, "trust_remote_code": False, "attn_implementation": "eager"}
            model = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder, dtype=torch.float32, **safely)
        config, is_pre_norm = model.config, model.config.model_type == "m2m_100"
        weights = model.model.state_dict() | {"decoder.output_projection.weight": model.lm_head.weight.detach()}
        weights |= {name: weights[name][: len(info.target_symbols)] for name in EMBEDDINGS}
        for side in SIDES if is_pre_norm else ():
            positions = getattr(model.model, side).embed_positions
            weights[f"{side}.embed_positions.weight"] = positions.weights[positions.offset :]
        scale = config.d_model**0.5 if config.scale_embedding else 1
        return cls(weights, config.encoder_attention_heads, config.activation_function, is_pre_norm, scale, False)

    def save_for_ctranslate2(self, info: TextModelInfo, folder: Path) -> None:
        """Write CTranslate2's files. Its own converter takes only a file, and spends seconds importing transformers."""
        spec = TransformerSpec.from_config(
            tuple(map(self.count_layers, SIDES)),
            self.heads,
            pre_norm=self.is_pre_norm,
            no_final_norm=not self.has_module("decoder.layer_norm"),
            activation=Activation[self.activation.upper()],
            layernorm_embedding=self.has_module("encoder.layernorm_embedding"),
        )
        for side, embeddings in (("encoder", spec.encoder.embeddings[0]), ("decoder", spec.decoder.embeddings)):
            self._copy_linear_to_spec(embeddings, f"{side}.embed_tokens")
            self._copy_layers_to_spec(getattr(spec, side), side)
        self._copy_linear_to_spec(spec.decoder.projection, "decoder.output_projection")
        spec.register_source_vocabulary(info.source_symbols)
        spec.register_target_vocabulary(info.target_symbols)
        spec.config.decoder_start_token, spec.config.add_source_eos = spec.config.eos_token, True
        spec.validate()
        spec.optimize()  # stores a shared weight once
        spec.save(str(folder))

    def _copy_layers_to_spec(self, stack: Any, side: str) -> None:
        stack.scale_embeddings = float(self.embedding_scale)
        stack.position_encodings.encodings = self.weights[f"{side}.embed_positions.weight"].numpy()
        for name in ("layer_norm", "layernorm_embedding"):
            if self.has_module(f"{side}.{name}"):
                self._copy_norm_to_spec(getattr(stack, name), f"{side}.{name}")
        for index, layer in enumerate(stack.layer):
            at = f"{side}.layers.{index}"
            # Projections that read the same input are one matrix there.
            attentions = [(layer.self_attention, f"{at}.self_attn", ["q k v", "out"])]
            if side == "decoder":
                attentions.append((layer.attention, f"{at}.encoder_attn", ["q", "k v", "out"]))
            for attention, name, groups in attentions:
                self._copy_norm_to_spec(attention.layer_norm, f"{name}_layer_norm")
                for linear, group in zip(attention.linear, groups, strict=True):
                    self._copy_linear_to_spec(linear, *(f"{name}.{part}_proj" for part in group.split()))
            self._copy_norm_to_spec(layer.ffn.layer_norm, f"{at}.final_layer_norm")
            self._copy_linear_to_spec(layer.ffn.linear_0, f"{at}.fc1")
            self._copy_linear_to_spec(layer.ffn.linear_1, f"{at}.fc2")

    def _copy_linear_to_spec(self, linear: Any, *modules: str) -> None:
        for part in ("weight", "bias"):
            if f"{modules[0]}.{part}" in self.weights:
                setattr(linear, part, torch.cat([self.weights[f"{module}.{part}"] for module in modules]).numpy())

    def _copy_norm_to_spec(self, norm: Any, module: str) -> None:
        norm.gamma, norm.beta = (self.weights[f"{module}.{part}"].numpy() for part in ("weight", "bias"))
