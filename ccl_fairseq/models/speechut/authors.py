"""The SpeechUT authors' checkpoints, pre-trained or fine-tuned."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from torch import Tensor

from ...errors import CCLError
from ..pretrained import Pretrained, renamed

FINE_TUNED_PREFIX = "encoder.w2v_model."

_RULES = [
    (rf"^{re.escape(FINE_TUNED_PREFIX)}", ""),
    # Pre-training's heads and unit embeddings, a norm that only pre-norm layers use, and fairseq's spare copies.
    (r"^(final_proj|code_encoder_proj|label_embs|unit_embed_tokens|unit_encoder_ctc_head|target_glu)", None),
    (r"^unit_encoder\.(embed_tokens|version)|\.norm_k\.|\._float_tensor$|\.layers\.\d+\.\w+_(weight|bias)$", None),
    (r"^encoder\.", "encoder.speech."),
    (r"^(feature_extractor|mask_emb)", r"encoder.speech.\1"),
    (r"^layer_norm", "encoder.speech.feature_norm"),
    (r"^post_extract_proj", "encoder.speech.feature_projection"),
    (r"^unit_encoder\.", "encoder.units."),
    (r"layernorm_embedding", "layer_norm"),
    (r"pos_emb\.pe_k", "relative_positions"),
]


def under_our_names(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return renamed(weights, _RULES)


def read_authors_checkpoint(path: Path, dictionary: Dictionary) -> Pretrained:
    state = _load(path)
    if any(name.endswith("unit_encoder.layer_norm.weight") for name in state["model"]):
        raise CCLError(f"{path} has pre-norm layers, as SpeechUT Large for recognition does; give a Base model.")
    weights = under_our_names(state["model"])
    try:
        shape = _shape(weights)
    except KeyError as missing:
        raise CCLError(f"{path} is not one of the SpeechUT authors' checkpoints: it has no {missing}.") from None
    theirs = (state.get("task_state") or {}).get("text_dictionary")
    types = len(weights["decoder.embed_tokens.weight"])
    if types != len(dictionary) or (theirs is not None and theirs.symbols[:types] != dictionary.symbols):
        raise CCLError(
            f"{path} was trained on another dictionary ({types:,} types) than the data's ({len(dictionary):,}); "
            "prepare the data with the authors' --subword-model and --dictionary."
        )
    return Pretrained(str(path), weights, shape, covers="")


def _load(path: Path) -> dict[str, Any]:
    # The format pickles fairseq's dictionaries. They are let through, and torch's protection stays on.
    if hasattr(torch.serialization, "add_safe_globals"):
        torch.serialization.add_safe_globals([Dictionary])
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise CCLError(f"Cannot read --w2v-path {path}: {error.strerror}.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        raise CCLError(f"{path} is damaged, or holds objects that a SpeechUT checkpoint does not.") from None
    if not isinstance(state, dict) or "model" not in state:
        raise CCLError(f"{path} is not a fairseq checkpoint: it holds no model.")
    return state


def _shape(weights: dict[str, Tensor]) -> dict[str, Any]:
    width, conv_dim = weights["encoder.speech.feature_projection.weight"].shape
    _, group_width, conv_pos = weights["encoder.speech.pos_conv.0.weight_v"].shape
    convolution = "encoder.speech.feature_extractor.conv_layers.1"
    shape = {
        "embed_dim": width,
        "conv_dim": conv_dim,
        "conv_pos": conv_pos,
        "conv_pos_groups": width // group_width,
        "conv_bias": f"{convolution}.0.bias" in weights,
        "conv_layer_norm": f"{convolution}.2.1.weight" in weights,
        "encoder_normalize_before": False,
        "untied_output": not weights["decoder.output_projection.weight"].equal(weights["decoder.embed_tokens.weight"]),
    }
    for name, stack in (("encoder", "encoder.speech"), ("unit", "encoder.units"), ("decoder", "decoder")):
        shape[f"{name}_layers"] = sum(key.startswith(stack) and key.endswith("fc1.weight") for key in weights)
        shape[f"{name}_ffn_embed_dim"] = len(weights[f"{stack}.layers.0.fc1.weight"])
        shape[f"{name}_attention_heads"] = width // weights[f"{stack}.relative_positions.weight"].shape[1]
    return shape
