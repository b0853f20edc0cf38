"""VL-T5 as a fairseq architecture."""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoderDecoderModel, register_model, register_model_architecture
from torch import Tensor, nn

from ...data.subwords import FIRST_ID
from ...data.t5_subwords import read_t5_subwords
from ...errors import CCLError, exit_on_error
from ...huggingface import import_transformers, loading
from ...weights import first_mismatch
from ..arguments import image_width, remember
from .authors import read_authors_checkpoint
from .stacks import JointEncoder, T5Decoder

logger = logging.getLogger(__name__)

_DEFAULT_T5 = "google-t5/t5-base"
_UNUSED = "<unused_row_"  # the models of an ensemble add these to one dictionary
# A checkpoint stores these and not transformers' whole configuration, whose keys come and go.
_SIZES = (
    *("vocab_size", "d_model", "d_kv", "d_ff", "num_layers", "num_decoder_layers", "num_heads", "feed_forward_proj"),
    *("relative_attention_num_buckets", "relative_attention_max_distance", "layer_norm_epsilon"),
)


@register_model("vl_t5")
class VLT5Model(FairseqEncoderDecoderModel):
    is_pretrained = True
    image_width: int

    @staticmethod
    def add_args(parser: argparse.ArgumentParser) -> None:
        add = parser.add_argument
        add("--t5-model", metavar="NAME", help=f"the Hugging Face T5 to start from (default: {_DEFAULT_T5})")
        add("--vl-t5-checkpoint", metavar="FILE", help="take the weights from this file of the VL-T5 authors'")
        add("--dropout", type=float, metavar="P", help="every dropout in the model (default: 0.1)")

    @classmethod
    @exit_on_error()
    def build_model(cls, args: Any, task: Any) -> "VLT5Model":
        if task.cfg.left_pad_target:
            raise CCLError("T5's decoder cannot skip padding on the left; drop --left-pad-target.")
        dictionaries, width = (task.source_dictionary, task.target_dictionary), image_width(args, task)
        t5, visual = (_rebuild(args), None) if getattr(args, "t5_shape", None) else _start(args, dictionaries)
        shape = json.loads(args.t5_shape)
        for dictionary in dictionaries:
            if sum(not symbol.startswith(_UNUSED) for symbol in dictionary.symbols) != shape["types"]:
                raise CCLError(f"The data has another dictionary than the model's; prepare it with {shape['flag']}.")
        for dictionary in dictionaries:
            for row in range(len(dictionary), t5.config.vocab_size):  # T5 has more rows than its tokeniser has pieces
                dictionary.add_symbol(f"{_UNUSED}{row}>")
        model = cls(JointEncoder(t5, dictionaries[0], width), T5Decoder(t5, dictionaries[1], shape["is_scaled"]))
        model.image_width = width
        if visual is not None and width:
            if (theirs := visual["feat_embedding.0.weight"].shape[1]) != width:
                raise CCLError(
                    f"--vl-t5-checkpoint reads features of width {theirs} and these have {width}; "
                    "give the authors' features, or start from --t5-model alone."
                )
            _load(model.encoder.visual_embedding, visual)
        return model

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor,
        prev_output_tokens: Tensor,
        regions: Tensor | None = None,
        **image: Tensor,
    ) -> Any:
        return self.decoder(prev_output_tokens, self.encoder(src_tokens, src_lengths, regions, **image))


def _start(args: Any, dictionaries: tuple[Dictionary, Dictionary]) -> tuple[Any, dict[str, Tensor] | None]:
    name, path = getattr(args, "t5_model", None) or _DEFAULT_T5, getattr(args, "vl_t5_checkpoint", None)
    pieces, flag = read_t5_subwords(name, "--t5-model").pieces, f"--tokenizer {name}"
    if any(dictionary.symbols[FIRST_ID:] != pieces for dictionary in dictionaries):
        raise CCLError(f"The data is not in the subwords of {name}; prepare it with {flag}.")
    weights, visual = read_authors_checkpoint(Path(path)) if path else (None, None)
    with loading("--t5-model", name) as transformers:
        config = transformers.AutoConfig.from_pretrained(name, dropout_rate=args.dropout)
        if config.model_type != "t5" or config.vocab_size < FIRST_ID + len(pieces):
            raise CCLError(f"{name} is not a standard T5; give --t5-model one such as google-t5/t5-small.")
        if weights is None:
            t5 = transformers.T5ForConditionalGeneration.from_pretrained(name, config=config, dtype=torch.float32)
        else:
            config.vocab_size = len(weights["shared.weight"])
            t5 = transformers.T5ForConditionalGeneration(config)
            _load(t5, weights)
    # Each of fairseq's ids is T5's plus one. T5's last row, which no text uses, goes round to fairseq's unused 0.
    for table in {t5.shared.weight, t5.lm_head.weight}:
        table.data = table.data.roll(1, 0)
    shape = {
        "sizes": {key: getattr(config, key) for key in _SIZES},
        "types": FIRST_ID + len(pieces),
        "is_tied": t5.lm_head.weight is t5.shared.weight,
        "is_scaled": getattr(config, "scale_decoder_outputs", config.tie_word_embeddings),
        "flag": flag,
    }
    remember(args, t5_shape=json.dumps(shape))
    logger.info("Loaded %s.", path or name)
    return t5.train(), visual


def _rebuild(args: Any) -> Any:
    """An empty T5, for a checkpoint's weights."""
    transformers, shape = import_transformers("vl_t5"), json.loads(args.t5_shape)
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(**shape["sizes"], dropout_rate=args.dropout))
    if not shape["is_tied"]:
        t5.lm_head.weight = nn.Parameter(torch.zeros_like(t5.shared.weight))
    return t5


def _load(module: nn.Module, weights: dict[str, Tensor]) -> None:
    if differing := first_mismatch(module.state_dict(), weights):
        raise CCLError(f"--vl-t5-checkpoint and --t5-model differ in {differing}; name the T5 of its size.")
    module.load_state_dict(weights)


@register_model_architecture("vl_t5", "vl_t5")
def _architecture(args: Any) -> None:
    remember(args, dropout=getattr(args, "dropout", 0.1))
