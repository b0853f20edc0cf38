"""SpeechUT (Zhang et al., 2022), as it is fine-tuned for speech translation, as a fairseq architecture."""

import argparse
import logging
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture
from fairseq.models.transformer import Embedding, TransformerDecoder, base_architecture
from omegaconf import OmegaConf
from torch import Tensor

from ...core.settings import flag
from ...errors import CCLError, exit_on_error
from ..named_weights import first_mismatch
from ..saved_args import remember
from .encoder import SpeechUTEncoder, add_relative_positions
from .flags import SpeechUTSettings
from .starting_weights import (
    FINE_TUNED_PREFIX,
    StartingWeights,
    read_authors_checkpoint,
    read_speech_encoder,
    rename_authors_weights,
)

logger = logging.getLogger(__name__)

_DECODER_REACH, _DECODER_POSITIONS = 24, 3_000
# Weights that a source may lack, and buffers that some fairseq builds add.
_OPTIONAL = ("mask_emb", "relative_positions.weight", "_float_tensor", "version")


@register_model("speechut_st")
class SpeechUTModel(FairseqEncoderDecoderModel):
    is_pretrained = False  # the whole model, and not its speech encoder alone

    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--w2v-path", metavar="FILE", help="start from one of the SpeechUT authors' checkpoints")
        parser.add_argument("--speech-encoder", metavar="NAME", help="or from a Hugging Face wav2vec 2.0 or HuBERT")
        SpeechUTSettings.add_flags(parser)

    @classmethod
    @exit_on_error()
    def build_model(cls, args: Any, task: Any) -> "SpeechUTModel":
        if not task.data_cfg.use_audio_input:
            raise CCLError("SpeechUT reads waveforms and the data holds filterbanks; prepare it with --waveforms.")
        pretrained = _read_pretrained_weights(args, task.target_dictionary)
        cfg = _merge_flags_with_pretrained_sizes(SpeechUTSettings.values_given_in(args), pretrained)
        model = cls(SpeechUTEncoder(cfg), _build_decoder(cfg, task.target_dictionary))
        if pretrained:
            model._load_pretrained_weights(pretrained)
        remember(args, **asdict(cfg), w2v_path=None, speech_encoder=None)
        return model

    def _load_pretrained_weights(self, pretrained: StartingWeights) -> None:
        own = {name: value for name, value in self.state_dict().items() if name.startswith(pretrained.covers)}
        weights = {**{name: value for name, value in own.items() if name.endswith(_OPTIONAL)}, **pretrained.weights}
        if differing := first_mismatch(own, weights):
            raise CCLError(f"{pretrained.source} does not fit this architecture: they differ in {differing}.")
        self.load_state_dict({**self.state_dict(), **weights})
        self.is_pretrained = not pretrained.covers
        logger.info("Loaded %s from %s.", "the speech encoder" if pretrained.covers else "SpeechUT", pretrained.source)

    def upgrade_state_dict_named(self, state_dict: dict[str, Tensor], name: str) -> None:
        """Rename the weights in place, if they come from one of the authors' fine-tuned checkpoints."""
        if any(key.startswith(FINE_TUNED_PREFIX) for key in state_dict):
            weights = rename_authors_weights(state_dict)
            state_dict.clear()
            state_dict.update(weights)
        state_dict.update({key: value for key, value in self.state_dict().items() if key.endswith("_float_tensor")})
        super().upgrade_state_dict_named(state_dict, name)


def _read_pretrained_weights(args: Any, dictionary: Dictionary) -> StartingWeights | None:
    path, name = getattr(args, "w2v_path", None), getattr(args, "speech_encoder", None)
    if OmegaConf.is_config(args) and "w2v_args" in args:
        return None  # one of the authors' fine-tuned checkpoints is being opened, and brings its own weights
    if path and name:
        raise CCLError("--w2v-path brings its own speech encoder; drop it, or drop --speech-encoder.")
    if path:
        return read_authors_checkpoint(Path(path), dictionary)
    return read_speech_encoder(name) if name else None


def _merge_flags_with_pretrained_sizes(given: dict[str, Any], pretrained: StartingWeights | None) -> SpeechUTSettings:
    if pretrained:
        for name, value in pretrained.shape.items():
            if given.setdefault(name, value) != value:
                raise CCLError(f"{pretrained.source} has {flag(name)} {value}; drop that flag.")
    cfg = SpeechUTSettings(**given)
    for name in ("encoder_attention_heads", "unit_attention_heads", "decoder_attention_heads", "conv_pos_groups"):
        if cfg.embed_dim % getattr(cfg, name):
            raise CCLError(f"{flag(name)} {getattr(cfg, name)} does not divide the width {cfg.embed_dim}; change it.")
    return cfg


def _build_decoder(cfg: SpeechUTSettings, dictionary: Dictionary) -> TransformerDecoder:
    own = {name: value for name, value in asdict(cfg).items() if name.startswith("decoder_") or "dropout" in name}
    args = argparse.Namespace(
        **own,
        encoder_embed_dim=cfg.embed_dim,
        activation_fn="gelu",
        share_decoder_input_output_embed=not cfg.untied_output,
        max_target_positions=_DECODER_POSITIONS,
    )
    base_architecture(args)
    decoder = TransformerDecoder(args, dictionary, Embedding(len(dictionary), cfg.embed_dim, dictionary.pad()))
    # Under LayerDrop, iterating over the list skips layers at random.
    layers = list(decoder.layers.children())
    head_width = cfg.embed_dim // cfg.decoder_attention_heads
    decoder.relative_positions = add_relative_positions(layers, head_width, _DECODER_REACH)
    return decoder


# The second is the authors' name, which their commands and fine-tuned checkpoints carry.
@register_model_architecture("speechut_st", "speechut_st")
@register_model_architecture("speechut_st", "speechut_st_legacy")
def _set_no_defaults(args: Any) -> None:
    """Leave the defaults to build_model, where a pretrained model may have others."""
