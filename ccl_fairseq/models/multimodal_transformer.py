"""A Transformer whose encoder ends with gated attention to an image's regions (Li et al., 2022)."""

from typing import Any

import torch
from fairseq.models import register_model, register_model_architecture
from fairseq.models.transformer import TransformerEncoder, TransformerModel, base_architecture
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ..errors import CCLError, exit_on_error
from .saved_args import image_width, remember


class GatedRegionAttention(nn.Module):
    def __init__(self, width: int, region_width: int, dropout: float) -> None:
        super().__init__()
        self.features, self.boxes = nn.Linear(region_width, width), nn.Linear(4, width, bias=False)
        self.norm = nn.LayerNorm(width)
        # With one head, these two also do the work of a key and a value projection, on fewer rows.
        self.query, self.out = nn.Linear(width, width), nn.Linear(width, width)
        self.gate, self.dropout = nn.Linear(2 * width, width), nn.Dropout(dropout)

    def forward(self, text: Tensor, regions: Tensor, boxes: Tensor, padding: Tensor) -> Tensor:
        return self.mix(text, self.embed(regions, boxes), ~padding[:, None])

    def embed(self, regions: Tensor, boxes: Tensor) -> Tensor:
        return self.norm(self.features(regions)) + self.boxes(boxes)

    def mix(self, text: Tensor, image: Tensor, visible: Tensor) -> Tensor:
        """Mix what each token sees of the embedded image into `text` [batch, time, width]."""
        seen = self.dropout(self.out(scaled_dot_product_attention(self.query(text), image, image, visible)))
        return torch.lerp(text, seen.to(text.dtype), self.gate(torch.cat([text, seen], -1)).sigmoid().to(text.dtype))


class MultimodalEncoder(TransformerEncoder):
    image_attention: GatedRegionAttention  # the model adds it: fairseq hands an encoder only its own settings

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, regions: Tensor, boxes: Tensor, region_padding: Tensor
    ) -> dict[str, list[Tensor]]:
        out = super().forward(src_tokens, src_lengths)
        fused = self.image_attention(out["encoder_out"][0].transpose(0, 1), regions, boxes, region_padding)
        return {**out, "encoder_out": [fused.transpose(0, 1).contiguous()]}


@register_model("multimodal_transformer")
class MultimodalTransformerModel(TransformerModel):
    image_width: int

    @classmethod
    @exit_on_error()
    def build_model(cls, args: Any, task: Any) -> "MultimodalTransformerModel":
        if not image_width(args, task):
            raise CCLError("This architecture needs images; use --task ccl_multimodal_translation --image-features.")
        model = super().build_model(args, task)
        model.image_width = args.image_width
        model.encoder.image_attention = GatedRegionAttention(args.encoder_embed_dim, args.image_width, args.dropout)
        return model

    @classmethod
    def build_encoder(cls, args: Any, src_dict: Any, embed_tokens: nn.Embedding) -> MultimodalEncoder:
        return MultimodalEncoder(args, src_dict, embed_tokens)

    def forward(
        self, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor, regions: Tensor, **image: Tensor
    ) -> Any:
        return self.decoder(prev_output_tokens, self.encoder(src_tokens, src_lengths, regions, **image))


@register_model_architecture("multimodal_transformer", "multimodal_transformer_tiny")
def _set_tiny_defaults(args: Any) -> None:
    """Default to the sizes of Transformer-Tiny (Wu et al., 2021)."""
    sizes = {"layers": 4, "embed_dim": 128, "ffn_embed_dim": 256, "attention_heads": 4}
    defaults = {f"encoder_{name}": size for name, size in sizes.items()} | {"dropout": 0.3}
    defaults |= {"decoder_layers": 4, "decoder_attention_heads": 4}  # its widths follow the encoder's
    remember(args, **{name: getattr(args, name, value) for name, value in defaults.items()})
    base_architecture(args)
