"""The weights that SpeechUT starts from: the authors' checkpoint, or a Hugging Face wav2vec 2.0 or HuBERT."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from fairseq.data import Dictionary
from torch import Tensor

from ...errors import CCLError
from ...huggingface import loading
from ..named_weights import load_config, load_weights_file, renamed
from .flags import CONV_KERNELS, CONV_STRIDES

FINE_TUNED_PREFIX = "encoder.w2v_model."

_AUTHORS_NAMES = [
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
_PREFIX = "encoder.speech."
_HUGGINGFACE_NAMES = [
    (r"^masked_spec_embed", "mask_emb"),
    (r"^feature_projection\.layer_norm", "feature_norm"),
    (r"^feature_projection\.projection", "feature_projection"),
    (r"^encoder\.pos_conv_embed\.conv", "pos_conv.0"),
    (r"parametrizations\.weight\.original0", "weight_g"),
    (r"parametrizations\.weight\.original1", "weight_v"),
    (r"^encoder\.", ""),
    (r"^(layers\.\d+)\.attention", r"\1.self_attn"),
    (r"^(layers\.\d+)\.layer_norm", r"\1.self_attn_layer_norm"),
    (r"feed_forward\.intermediate_dense", "fc1"),
    (r"feed_forward\.output_dense", "fc2"),
    (r"(conv_layers\.\d+)\.conv", r"\1.0"),
    (r"^", _PREFIX),
]


class StartingWeights(NamedTuple):
    source: str
    weights: dict[str, Tensor]
    shape: dict[str, Any]  # the settings that the weights fix
    covers: str  # the prefix of the model's weights that must all be there


def rename_authors_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return renamed(weights, _AUTHORS_NAMES)


def read_authors_checkpoint(path: Path, dictionary: Dictionary) -> StartingWeights:
    """Read a pre-trained or fine-tuned SpeechUT checkpoint, which must have been trained on this dictionary."""
    torch.serialization.add_safe_globals([Dictionary])  # the format pickles fairseq's dictionaries
    if "model" not in (state := load_weights_file(path, "--w2v-path")):
        raise CCLError(f"{path} is not a fairseq checkpoint: it holds no model.")
    if any(name.endswith("unit_encoder.layer_norm.weight") for name in state["model"]):
        raise CCLError(f"{path} has pre-norm layers, as SpeechUT Large for recognition does; give a Base model.")
    weights = rename_authors_weights(state["model"])
    try:
        shape = _infer_sizes_from_weights(weights)
    except KeyError as missing:
        raise CCLError(f"{path} is not one of the SpeechUT authors' checkpoints: it has no {missing}.") from None
    theirs = (state.get("task_state") or {}).get("text_dictionary")
    types = len(weights["decoder.embed_tokens.weight"])
    if types != len(dictionary) or (theirs is not None and theirs.symbols[:types] != dictionary.symbols):
        raise CCLError(
            f"{path} was trained on another dictionary ({types:,} types) than the data's ({len(dictionary):,}); "
            "prepare the data with the authors' --subword-model and --dictionary."
        )
    return StartingWeights(str(path), weights, shape, covers="")


def _infer_sizes_from_weights(weights: dict[str, Tensor]) -> dict[str, Any]:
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


def read_speech_encoder(name: str) -> StartingWeights:
    """Read a Hugging Face wav2vec 2.0 or HuBERT as weights for the speech encoder."""
    with loading("--speech-encoder", name) as transformers:
        config = load_config(transformers, name)
        if (
            config.model_type not in ("wav2vec2", "hubert")
            or (tuple(config.conv_kernel), tuple(config.conv_stride)) != (CONV_KERNELS, CONV_STRIDES)
            or (config.hidden_act, config.feat_extract_activation) != ("gelu", "gelu")
        ):
            raise CCLError(f"{name} is not a standard wav2vec 2.0 or HuBERT model, which --speech-encoder needs.")
        kind = transformers.HubertModel if config.model_type == "hubert" else transformers.Wav2Vec2Model
        model, report = kind.from_pretrained(name, config=config, output_loading_info=True)
    norm = r"\1.2.1" if config.feat_extract_norm == "layer" else r"\1.2"
    # transformers makes up what a file lacks; left out, such a weight is reported, or is ours to initialise.
    weights = {key: value for key, value in model.state_dict().items() if key not in report["missing_keys"]}
    shape = {
        "embed_dim": config.hidden_size,
        "conv_dim": config.conv_dim[-1],
        "conv_pos": config.num_conv_pos_embeddings,
        "conv_pos_groups": config.num_conv_pos_embedding_groups,
        "conv_bias": config.conv_bias,
        "conv_layer_norm": config.feat_extract_norm == "layer",
        "encoder_normalize_before": config.do_stable_layer_norm,
        "encoder_layers": config.num_hidden_layers,
        "encoder_ffn_embed_dim": config.intermediate_size,
        "encoder_attention_heads": config.num_attention_heads,
    }
    rules = [(r"(conv_layers\.\d+)\.layer_norm", norm), *_HUGGINGFACE_NAMES]
    return StartingWeights(name, renamed(weights, rules), shape, _PREFIX)
