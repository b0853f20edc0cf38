"""CTranslate2's form of a model. Its own converter takes only a file, and spends seconds importing transformers."""

from pathlib import Path
from typing import Any

import torch
from ctranslate2.specs import Activation, TransformerSpec

from ..model.finding import TextFacts
from .plain_transformer import SIDES, PlainTransformer


def write_ctranslate2(model: PlainTransformer, facts: TextFacts, folder: Path) -> None:
    spec = TransformerSpec.from_config(
        tuple(map(model.layers, SIDES)),
        model.heads,
        pre_norm=model.is_pre_norm,
        no_final_norm=not model.has("decoder.layer_norm"),
        activation=Activation[model.activation.upper()],
        layernorm_embedding=model.has("encoder.layernorm_embedding"),
    )
    for side, embeddings in (("encoder", spec.encoder.embeddings[0]), ("decoder", spec.decoder.embeddings)):
        _set_linear(embeddings, model, f"{side}.embed_tokens")
        _set_stack(getattr(spec, side), model, side)
    _set_linear(spec.decoder.projection, model, "decoder.output_projection")
    spec.register_source_vocabulary(facts.source_symbols)
    spec.register_target_vocabulary(facts.target_symbols)
    spec.config.decoder_start_token, spec.config.add_source_eos = spec.config.eos_token, True
    spec.validate()
    spec.optimize()  # stores a shared weight once
    spec.save(str(folder))


def _set_stack(stack: Any, model: PlainTransformer, side: str) -> None:
    stack.scale_embeddings = float(model.embedding_scale)
    stack.position_encodings.encodings = model.weights[f"{side}.embed_positions.weight"].numpy()
    for name in ("layer_norm", "layernorm_embedding"):
        if model.has(f"{side}.{name}"):
            _set_norm(getattr(stack, name), model, f"{side}.{name}")
    for index, layer in enumerate(stack.layer):
        at = f"{side}.layers.{index}"
        # Projections that read the same input are one matrix there.
        attentions = [(layer.self_attention, f"{at}.self_attn", ["q k v", "out"])]
        if side == "decoder":
            attentions.append((layer.attention, f"{at}.encoder_attn", ["q", "k v", "out"]))
        for attention, name, groups in attentions:
            _set_norm(attention.layer_norm, model, f"{name}_layer_norm")
            for linear, group in zip(attention.linear, groups, strict=True):
                _set_linear(linear, model, *(f"{name}.{part}_proj" for part in group.split()))
        _set_norm(layer.ffn.layer_norm, model, f"{at}.final_layer_norm")
        _set_linear(layer.ffn.linear_0, model, f"{at}.fc1")
        _set_linear(layer.ffn.linear_1, model, f"{at}.fc2")


def _set_linear(linear: Any, model: PlainTransformer, *modules: str) -> None:
    for part in ("weight", "bias"):
        if f"{modules[0]}.{part}" in model.weights:
            setattr(linear, part, torch.cat([model.weights[f"{module}.{part}"] for module in modules]).numpy())


def _set_norm(norm: Any, model: PlainTransformer, module: str) -> None:
    norm.gamma, norm.beta = (model.weights[f"{module}.{part}"].numpy() for part in ("weight", "bias"))
