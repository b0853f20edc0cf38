"""T5's two stacks behind fairseq's interfaces."""

import inspect
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.models import FairseqEncoder, FairseqIncrementalDecoder
from torch import Tensor, nn

from ...data.images.options import MAX_REGIONS

_MAX_POSITIONS = 100_000  # positions are relative, so the task's limits are the only ones


class VisualEmbedding(nn.Module):
    """Its parts have the names that they have in the authors' checkpoints."""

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
        self.stack.block[0].layer[0].SelfAttention.relative_attention_bias.register_forward_hook(self._within_text)

    def _within_text(self, _module: nn.Module, _buckets: Any, bias: Tensor) -> Tensor:
        """Of [queries, keys, heads]: a pair with a region in it has no relative position."""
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
        renamed = "cache" in inspect.signature(self.stack.forward).parameters  # within transformers 5
        self._cache_argument = "cache" if renamed else "past_key_values"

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
