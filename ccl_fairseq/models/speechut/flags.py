"""SpeechUT's flags. The defaults are those of the published Base model and its MuST-C recipe."""

import argparse
from dataclasses import dataclass, fields
from typing import Any

from ...core.settings import flag, setting

# Every released SpeechUT, wav2vec 2.0 and HuBERT model has these: a frame is 400 samples, and they are 320 apart.
CONV_KERNELS, CONV_STRIDES = (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2)


@dataclass(frozen=True)
class SpeechUTSettings:
    conv_dim: int = setting(512, "channels of the convolutions over the waveform")
    conv_layer_norm: bool = setting(False, "layer norm after each convolution, and not group norm after the first")
    conv_bias: bool = setting(False, "give the convolutions a bias")
    conv_pos: int = setting(128, "kernel of the positional convolution")
    conv_pos_groups: int = setting(16, "groups of the positional convolution")
    embed_dim: int = setting(768, "width of both encoders and the decoder")
    encoder_layers: int = setting(6, "layers of the speech encoder")
    encoder_ffn_embed_dim: int = setting(3072, "FFN width of the speech encoder")
    encoder_attention_heads: int = setting(8, "heads of the speech encoder")
    encoder_normalize_before: bool = setting(False, "pre-norm layers in the speech encoder")
    unit_layers: int = setting(6, "layers of the unit encoder")
    unit_ffn_embed_dim: int = setting(3072, "FFN width of the unit encoder")
    unit_attention_heads: int = setting(8, "heads of the unit encoder")
    decoder_layers: int = setting(6, "layers of the decoder")
    decoder_ffn_embed_dim: int = setting(3072, "FFN width of the decoder")
    decoder_attention_heads: int = setting(12, "heads of the decoder")
    untied_output: bool = setting(False, "give the output projection a weight of its own")

    dropout: float = setting(0.0, "dropout of the embeddings and of each block's output")
    dropout_input: float = setting(0.0, "dropout of the convolutions' output")
    attention_dropout: float = setting(0.1, "dropout of attention weights")
    activation_dropout: float = setting(0.1, "dropout inside the FFN")
    layerdrop: float = setting(0.1, "chance of skipping a layer of the speech encoder")
    decoder_layerdrop: float = setting(0.1, "chance of skipping a layer of the decoder")
    apply_mask: bool = setting(False, "in training, overwrite spans of frames with a learned vector")
    mask_prob: float = setting(0.5, "spans times their length, as a share of the frames")
    mask_length: int = setting(10, "frames in a span")
    feature_grad_mult: float = setting(1.0, "scale of the convolutions' gradient; 0 freezes them")
    freeze_finetune_updates: int = setting(0, "keep the speech encoder fixed for this many updates")

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        """Add the flags with no defaults, so that one which the user gave can be told from one left out."""
        for option in fields(cls):
            description = f"{option.metadata['help']} (default: {option.default})"
            kind: Any = {"action": "store_true"} if option.type is bool else {"type": option.type}
            parser.add_argument(flag(option.name), help=description, **kind)

    @classmethod
    def values_given_in(cls, args: Any) -> dict[str, Any]:
        return {option.name: value for option in fields(cls) if (value := getattr(args, option.name, None)) is not None}
