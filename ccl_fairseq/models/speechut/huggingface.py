"""A wav2vec 2.0 or HuBERT model from Hugging Face, as the speech encoder."""

from ...errors import CCLError
from ...huggingface import loading
from ..pretrained import Pretrained, renamed
from .settings import CONV_KERNELS, CONV_STRIDES

_PREFIX = "encoder.speech."
_RULES = [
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


def read_speech_encoder(name: str) -> Pretrained:
    with loading("--speech-encoder", name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name)
        if (
            config.model_type not in ("wav2vec2", "hubert")
            or (tuple(config.conv_kernel), tuple(config.conv_stride)) != (CONV_KERNELS, CONV_STRIDES)
            or (config.hidden_act, config.feat_extract_activation) != ("gelu", "gelu")
        ):
            raise CCLError(f"{name} is not a standard wav2vec 2.0 or HuBERT model, which --speech-encoder needs.")
        model, report = transformers.AutoModel.from_pretrained(name, output_loading_info=True)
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
    return Pretrained(name, renamed(weights, [(r"(conv_layers\.\d+)\.layer_norm", norm), *_RULES]), shape, _PREFIX)
