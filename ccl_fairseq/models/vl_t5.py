"""VL-T5 (Cho et al., 2021) as a fairseq architecture: transformers' T5, with an image's regions after the source."""

import argparse
import inspect
import json
import logging
from pathlib import Path
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import (
    FairseqEncoder,
    FairseqEncoderDecoderModel,
    FairseqIncrementalDecoder,
    register_model,
    register_model_architecture,
)
from torch import Tensor, nn

from ..data.subwords import FIRST_ID
from ..data.subwords.t5 import read_t5_subwords
from ..errors import CCLError, exit_on_error
from ..huggingface import import_transformers, loading
from ..limits import MAX_REGIONS
from .named_weights import first_mismatch, load_config, load_weights_file, renamed
from .saved_args import image_width, remember

logger = logging.getLogger(__name__)

_DEFAULT_T5 = "google-t5/t5-base"
_UNUSED = "<unused_row_"  # the models of an ensemble add these to one dictionary
# A checkpoint stores these and not transformers' whole configuration, whose keys come and go.
_SIZES = (
    *("vocab_size", "d_model", "d_kv", "d_ff", "num_layers", "num_decoder_layers", "num_heads", "feed_forward_proj"),
    *("relative_attention_num_buckets", "relative_attention_max_distance", "layer_norm_epsilon"),
)
_VISUAL = "encoder.visual_embedding."
_RULES = [
    (r"^module\.", ""),
    (r"^vis_encoder\.", "encoder."),
    (r"EncDecAttention\.relative_attention_bias", None),  # early T5 files have it, and nothing reads it
]
_MAX_POSITIONS = 100_000  # positions are relative, so the task's limits are the only ones


class VisualEmbedding(nn.Module):
    """Embeds a region's features, box and order. Its parts are named as in the authors' checkpoints."""

    def __init__(self, t5: Any, region_width: int) -> None:
        super().__init__()
        width, norm = t5.config.d_model, type(t5.encoder.final_layer_norm)
        self.feat_embedding, self.absolute_vis_pos_embedding = (
            nn.Sequential(nn.Linear(size, width), norm(width, t5.config.layer_norm_epsilon))
            for size in (region_width, 5)
        )
        self.img_order_embedding, self.obj_order_embedding = nn.Embedding(2, width), nn.Embedding(MAX_REGIONS, width)

    def forward(self, regions: Tensor, boxes: Tensor) -> Tensor:
        x1, y1, x2, y2 = boxes.unbind(-1)
        # Meant as the area. The authors' formula takes the corners in another order, and their weights expect it.
        places = torch.cat([boxes, ((y1 - x1) * (y2 - x2))[..., None]], -1)
        order = self.img_order_embedding.weight[0] + self.obj_order_embedding.weight[: regions.shape[1]]
        return self.feat_embedding(regions) + self.absolute_vis_pos_embedding(places) + order


class JointEncoder(FairseqEncoder):
    def __init__(self, t5: Any, dictionary: Dictionary, region_width: int) -> None:
        super().__init__(dictionary)
        self.stack = t5.encoder
        self.visual_embedding = VisualEmbedding(t5, region_width) if region_width else None
        self._text_length = 0
        self.stack.block[0].layer[0].SelfAttention.relative_attention_bias.register_forward_hook(self._zero_region_bias)

    def _zero_region_bias(self, _module: nn.Module, _buckets: Any, bias: Tensor) -> Tensor:
        """Zero the relative position bias [queries, keys, heads] of each pair that has a region in it."""
        is_region = torch.arange(len(bias), device=bias.device) >= self._text_length
        return bias.masked_fill((is_region[:, None] | is_region)[..., None], 0)

    def forward(
        self,
        src_tokens: Tensor,
        src_lengths: Tensor | None = None,
        regions: Tensor | None = None,
        boxes: Tensor | None = None,
        region_padding: Tensor | None = None,
    ) -> dict[str, Tensor]:
        x, padding = self.stack.embed_tokens(src_tokens), src_tokens == self.dictionary.pad()
        if regions is not None:
            assert self.visual_embedding is not None and region_padding is not None
            x = torch.cat([x, self.visual_embedding(regions, boxes)], 1)
            padding = torch.cat([padding, region_padding], 1)
        self._text_length = src_tokens.shape[1]
        return {"states": self.stack(inputs_embeds=x, attention_mask=~padding).last_hidden_state, "is_real": ~padding}

    def reorder_encoder_out(self, encoder_out: dict[str, Tensor], new_order: Tensor) -> dict[str, Tensor]:
        return {name: value[new_order] for name, value in encoder_out.items()}

    def max_positions(self) -> int:
        return _MAX_POSITIONS


class T5Decoder(FairseqIncrementalDecoder):
    def __init__(self, t5: Any, dictionary: Dictionary, is_scaled: bool) -> None:
        super().__init__(dictionary)
        self.stack, self.output_projection = t5.decoder, t5.lm_head
        self._scale = t5.config.d_model**-0.5 if is_scaled else 1.0
        arguments = inspect.signature(self.stack.forward).parameters
        self._cache_argument = "cache" if "cache" in arguments else "past_key_values"  # renamed within transformers 5

    def forward(
        self, prev_output_tokens: Tensor, encoder_out: dict[str, Tensor], incremental_state: Any = None
    ) -> tuple[Tensor, dict[str, None]]:
        tokens = prev_output_tokens.clone()
        tokens[:, 0] = self.dictionary.pad()  # T5 starts from padding, and fairseq from the end marker
        cache = None
        if incremental_state is not None:
            from transformers import DynamicCache, EncoderDecoderCache

            cache = self.get_incremental_state(incremental_state, "cache")
            if cache is None:
                cache = EncoderDecoderCache(DynamicCache(), DynamicCache())
                self.set_incremental_state(incremental_state, "cache", cache)
            tokens = tokens[:, -1:]
        states = self.stack(
            input_ids=tokens,
            encoder_hidden_states=encoder_out["states"],
            encoder_attention_mask=encoder_out["is_real"],
            use_cache=cache is not None,
            **{self._cache_argument: cache},
        ).last_hidden_state
        return self.output_projection(states * self._scale), {"attn": None}

    def reorder_incremental_state(self, incremental_state: Any, new_order: Tensor) -> None:
        if (cache := self.get_incremental_state(incremental_state, "cache")) is not None:
            cache.reorder_cache(new_order)

    def max_positions(self) -> int:
        return _MAX_POSITIONS


def _read_authors_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """Return T5's weights and the visual embedding's, from one of the authors' bare state dicts."""
    weights = renamed(load_weights_file(path, "--vl-t5-checkpoint"), _RULES)
    if not {"shared.weight", f"{_VISUAL}feat_embedding.0.weight"} <= weights.keys():
        raise CCLError(f"{path} is not one of the VL-T5 authors' checkpoints, such as Epoch30.pth.")
    visual = {name.removeprefix(_VISUAL): weights.pop(name) for name in list(weights) if name.startswith(_VISUAL)}
    # Region j is the token table's row j from the end.
    tokens = weights["shared.weight"]
    visual["obj_order_embedding.weight"] = tokens[-1 - torch.arange(MAX_REGIONS) % len(tokens)]
    return weights, visual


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
        t5, visual = (_empty_t5(args), None) if getattr(args, "t5_shape", None) else _load_t5(args, dictionaries)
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
            _load_weights_strictly(model.encoder.visual_embedding, visual)
        return model

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor, regions: Any = None, **image: Tensor
    ) -> Any:
        return self.decoder(prev_output_tokens, self.encoder(src_tokens, src_lengths, regions, **image))


def _load_t5(args: Any, dictionaries: tuple[Dictionary, Dictionary]) -> tuple[Any, dict[str, Tensor] | None]:
    """Load the pretrained T5 in fairseq's token order, and return it with any weights for the visual embedding."""
    name, path = getattr(args, "t5_model", None) or _DEFAULT_T5, getattr(args, "vl_t5_checkpoint", None)
    pieces, flag = read_t5_subwords(name, "--t5-model").pieces, f"--tokenizer {name}"
    if any(dictionary.symbols[FIRST_ID:] != pieces for dictionary in dictionaries):
        raise CCLError(f"The data is not in the subwords of {name}; prepare it with {flag}.")
    weights, visual = _read_authors_checkpoint(Path(path)) if path else (None, None)
    with loading("--t5-model", name) as transformers:
        config = load_config(transformers, name, dropout_rate=args.dropout)
        if config.model_type != "t5" or config.vocab_size < FIRST_ID + len(pieces):
            raise CCLError(f"{name} is not a standard T5; give --t5-model one such as google-t5/t5-small.")
        if weights is None:
            t5 = transformers.T5ForConditionalGeneration.from_pretrained(name, config=config, dtype=torch.float32)
        else:
            config.vocab_size = len(weights["shared.weight"])
            t5 = transformers.T5ForConditionalGeneration(config)
            _load_weights_strictly(t5, weights)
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


def _empty_t5(args: Any) -> Any:
    """Build a T5 of the sizes that a checkpoint stores, for that checkpoint's weights."""
    transformers, shape = import_transformers("vl_t5"), json.loads(args.t5_shape)
    sizes = {key: shape["sizes"][key] for key in _SIZES}  # another key could name code to download
    t5 = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes, dropout_rate=args.dropout))
    if not shape["is_tied"]:
        t5.lm_head.weight = nn.Parameter(torch.zeros_like(t5.shared.weight))
    return t5


def _load_weights_strictly(module: nn.Module, weights: dict[str, Tensor]) -> None:
    if differing := first_mismatch(module.state_dict(), weights):
        raise CCLError(f"--vl-t5-checkpoint and --t5-model differ in {differing}; name the T5 of its size.")
    module.load_state_dict(weights)


@register_model_architecture("vl_t5", "vl_t5")
def _set_default_dropout(args: Any) -> None:
    remember(args, dropout=getattr(args, "dropout", 0.1))
