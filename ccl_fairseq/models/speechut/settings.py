"""SpeechUT's flags. The defaults are those of the published Base model and its MuST-C recipe."""

import argparse
from dataclasses import dataclass, field, fields
from typing import Any

from ...core.settings import flag

# Every released SpeechUT, wav2vec 2.0 and HuBERT model has these: a frame is 400 samples, and they are 320 apart.
CONV_KERNELS, CONV_STRIDES = (10, 3, 3, 3, 3, 2, 2), (5, 2, 2, 2, 2, 2, 2)


def _option(default: Any, description: str) -> Any:
    return field(default=default, metadata={"help": description})


@dataclass(frozen=True)
class SpeechUTSettings:
    conv_dim: int = _option(512, "channels of the convolutions over the waveform")
    conv_layer_norm: bool = _option(False, "layer norm after each convolution, and not group norm after the first")
    conv_bias: bool = _option(False, "give the convolutions a bias")
    conv_pos: int = _option(128, "kernel of the positional convolution")
    conv_pos_groups: int = _option(16, "groups of the positional convolution")
    embed_dim: int = _option(768, "width of both encoders and the decoder")
    encoder_layers: int = _option(6, "layers of the speech encoder")
    encoder_ffn_embed_dim: int = _option(3072, "FFN width of the speech encoder")
    encoder_attention_heads: int = _option(8, "heads of the speech encoder")
    encoder_normalize_before: bool = _option(False, "pre-norm layers in the speech encoder")
    unit_layers: int = _option(6, "layers of the unit encoder")
    unit_ffn_embed_dim: int = _option(3072, "FFN width of the unit encoder")
    unit_attention_heads: int = _option(8, "heads of the unit encoder")
    decoder_layers: int = _option(6, "layers of the decoder")
    decoder_ffn_embed_dim: int = _option(3072, "FFN width of the decoder")
    decoder_attention_heads: int = _option(12, "heads of the decoder")
    untied_output: bool = _option(False, "give the output projection a weight of its own")

    dropout: float = _option(0.0, "dropout of the embeddings and of each block's output")
    dropout_input: float = _option(0.0, "dropout of the convolutions' output")
    attention_dropout: float = _option(0.1, "dropout of attention weights")
    activation_dropout: float = _option(0.1, "dropout inside the FFN")
    layerdrop: float = _option(0.1, "chance of skipping a layer of the speech encoder")
    decoder_layerdrop: float = _option(0.1, "chance of skipping a layer of the decoder")
    apply_mask: bool = _option(False, "in training, overwrite spans of frames with a learned vector")
    mask_prob: float = _option(0.5, "spans times their length, as a share of the frames")
    mask_length: int = _option(10, "frames in a span")
    feature_grad_mult: float = _option(1.0, "scale of the convolutions' gradient; 0 freezes them")
    freeze_finetune_updates: int = _option(0, "keep the speech encoder fixed for this many updates")

    @classmethod
    def add_flags(cls, parser: argparse.ArgumentParser) -> None:
        """With no defaults, so that a flag which the user gave can be told from one left out."""
        for option in fields(cls):
            description = f"{option.metadata['help']} (default: {option.default})"
            kind: Any = {"action": "store_true"} if option.type is bool else {"type": option.type}
            parser.add_argument(flag(option.name), help=description, **kind)

    @classmethod
    def given_in(cls, args: Any) -> dict[str, Any]:
        return {option.name: value for option in fields(cls) if (value := getattr(args, option.name, None)) is not None}
