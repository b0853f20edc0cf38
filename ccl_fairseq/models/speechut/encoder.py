"""SpeechUT's speech encoder, which is wav2vec 2.0's with relative positions, and the unit encoder above it."""

from collections.abc import Iterable
from typing import Any

import torch
from fairseq.models import FairseqEncoder
from fairseq.models.wav2vec.wav2vec2 import ConvFeatureExtractionModel, TransformerSentenceEncoderLayer, make_conv_pos
from fairseq.modules import GradMultiply, LayerNorm, MultiheadAttention
from fairseq.modules.transformer_sentence_encoder import init_bert_params
from torch import Tensor, nn
from torch.nn.functional import max_pool1d, pad, scaled_dot_product_attention

from .flags import CONV_KERNELS, CONV_STRIDES, SpeechUTSettings

_REACH, _UNIT_POSITIONS = 160, 3_000


class RelativeAttention(MultiheadAttention):
    """Self-attention that adds to each score the query's product with the `table` row of their distance."""

    def __init__(self, plain: MultiheadAttention, table: nn.Embedding) -> None:
        super().__init__(plain.embed_dim, plain.num_heads, dropout=plain.dropout_module.p, self_attention=True)
        self.load_state_dict(plain.state_dict())
        self._table = (table,)  # a stack's layers share it, and the stack alone saves it

    def forward(
        self,
        query: Tensor,
        key_padding_mask: Tensor | None = None,
        incremental_state: Any = None,
        attn_mask: Tensor | None = None,
        **_: Any,
    ) -> tuple[Tensor, None]:
        # [time, batch, width] to [batch, heads, time, head width]
        q, k, v = (
            project(query).unflatten(2, (self.num_heads, -1)).permute(1, 2, 0, 3)
            for project in (self.q_proj, self.k_proj, self.v_proj)
        )
        if incremental_state is not None:
            if saved := self._get_input_buffer(incremental_state):
                k, v = torch.cat([saved["prev_key"], k], 2), torch.cat([saved["prev_value"], v], 2)
            self._set_input_buffer(incremental_state, {"prev_key": k, "prev_value": v})
            key_padding_mask = None  # it covers the newest token only, and nothing is decoded after padding

        table = self._table[0].weight
        reach = len(table) // 2
        keys = torch.arange(k.shape[2], device=q.device)
        rows = (keys[-q.shape[2] :, None] - keys).clamp(-reach, reach - 1) + reach
        bias = torch.einsum("bhqd,qkd->bhqk", q * self.scaling, self._table[0](rows))
        if attn_mask is not None:
            bias = bias + attn_mask
        if key_padding_mask is not None:
            bias = bias.masked_fill(key_padding_mask[:, None, None], -torch.inf)
        dropout = self.dropout_module.p if self.training else 0.0
        mixed = scaled_dot_product_attention(q, k, v, bias.to(q.dtype), dropout)
        return self.out_proj(mixed.permute(2, 0, 1, 3).flatten(2)), None


def add_relative_positions(layers: Iterable[Any], head_width: int, reach: int) -> nn.Embedding:
    """Give the layers one new table. It starts at zero, so that they compute what they did before."""
    table = nn.Embedding(2 * reach, head_width)
    nn.init.zeros_(table.weight)
    for layer in layers:
        layer.self_attn = RelativeAttention(layer.self_attn, table)
    return table


class _TransformerLayerStack(nn.Module):
    def __init__(
        self, cfg: SpeechUTSettings, count: int, ffn: int, heads: int, pre_norm: bool, layerdrop: float
    ) -> None:
        super().__init__()
        dropouts = (cfg.dropout, cfg.attention_dropout, cfg.activation_dropout)
        self.layers = nn.ModuleList(
            TransformerSentenceEncoderLayer(cfg.embed_dim, ffn, heads, *dropouts, "gelu", pre_norm)
            for _ in range(count)
        )
        self.layers.apply(init_bert_params)
        self.relative_positions = add_relative_positions(self.layers, cfg.embed_dim // heads, _REACH)
        self.layer_norm, self.dropout = LayerNorm(cfg.embed_dim), nn.Dropout(cfg.dropout)
        self._pre_norm, self._layerdrop = pre_norm, layerdrop

    def _through_layers(self, x: Tensor, padding: Tensor) -> Tensor:
        """Run the layers on [batch, time, width], which has its positions added."""
        x = self.dropout(x if self._pre_norm else self.layer_norm(x)).transpose(0, 1)
        for layer in self.layers:
            # torch's generator and not numpy's, because fairseq seeds only that one at each update.
            if not self.training or torch.rand(()) >= self._layerdrop:
                x, _ = layer(x, self_attn_padding_mask=padding)
        return (self.layer_norm(x) if self._pre_norm else x).transpose(0, 1)


class SpeechEncoder(_TransformerLayerStack):
    def __init__(self, cfg: SpeechUTSettings) -> None:
        shape = (cfg.encoder_layers, cfg.encoder_ffn_embed_dim, cfg.encoder_attention_heads)
        super().__init__(cfg, *shape, cfg.encoder_normalize_before, cfg.layerdrop)
        self._cfg = cfg
        convolutions = [(cfg.conv_dim, *sizes) for sizes in zip(CONV_KERNELS, CONV_STRIDES, strict=True)]
        mode = "layer_norm" if cfg.conv_layer_norm else "default"
        self.feature_extractor = ConvFeatureExtractionModel(convolutions, mode=mode, conv_bias=cfg.conv_bias)
        self.feature_extractor.requires_grad_(cfg.feature_grad_mult > 0)
        self.feature_norm, self.feature_projection = LayerNorm(cfg.conv_dim), nn.Linear(cfg.conv_dim, cfg.embed_dim)
        self.feature_dropout = nn.Dropout(cfg.dropout_input)
        self.mask_emb = nn.Parameter(torch.rand(cfg.embed_dim), requires_grad=cfg.apply_mask)
        self.pos_conv = make_conv_pos(cfg.embed_dim, cfg.conv_pos, cfg.conv_pos_groups)

    def forward(self, waveforms: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Return the states [batch, frames, width], and which frames are padding."""
        features = self.feature_extractor(waveforms)
        if self._cfg.feature_grad_mult not in (0, 1):
            features = GradMultiply.apply(features, self._cfg.feature_grad_mult)
        x = self.feature_dropout(self.feature_projection(self.feature_norm(features.transpose(1, 2))))
        # HuBERT's rule: the samples are shared out evenly, and a frame is real if its share starts within the clip.
        starts = torch.arange(x.shape[1], device=x.device) * (waveforms.shape[1] // x.shape[1])
        padding = starts >= lengths[:, None]
        if self.training and self._cfg.apply_mask:
            spans = draw_spans(~padding, self._cfg.mask_prob, self._cfg.mask_length)
            x = torch.where(spans[..., None], self.mask_emb.to(x.dtype), x)
        x = x.masked_fill(padding[..., None], 0)
        return self._through_layers(x + self.pos_conv(x.transpose(1, 2)).transpose(1, 2), padding), padding


def draw_spans(is_real: Tensor, share: float, length: int) -> Tensor:
    """Draw wav2vec 2.0's masks: at least two spans, which may overlap. A clip too short for that gets none.

    fairseq's own function draws from a generator that no seed reaches, so a run could not be resumed.
    """
    frames = is_real.sum(1, keepdim=True)
    count = (share * frames / length + torch.rand(frames.shape, device=frames.device)).long().clamp(min=2 * (share > 0))
    can_start = (torch.arange(is_real.shape[1], device=frames.device) < frames - length) & (frames > 2 * length)
    draws = torch.rand(is_real.shape, device=frames.device).masked_fill(~can_start, 2)
    starts = (draws.argsort(1).argsort(1) < count) & can_start
    return max_pool1d(pad(starts.float(), (length - 1, 0)), length, 1).bool()


class UnitEncoder(_TransformerLayerStack):
    def __init__(self, cfg: SpeechUTSettings) -> None:
        super().__init__(cfg, cfg.unit_layers, cfg.unit_ffn_embed_dim, cfg.unit_attention_heads, False, 0)
        self.embed_positions = nn.Embedding(2 + _UNIT_POSITIONS, cfg.embed_dim)  # fairseq's positions start at 2
        nn.init.normal_(self.embed_positions.weight, std=cfg.embed_dim**-0.5)

    def forward(self, x: Tensor, padding: Tensor) -> Tensor:
        positions = 2 + torch.arange(x.shape[1], device=x.device).clamp(max=_UNIT_POSITIONS - 1)
        return self._through_layers(x + self.embed_positions(positions), padding)


class SpeechUTEncoder(FairseqEncoder):
    def __init__(self, cfg: SpeechUTSettings) -> None:
        super().__init__(None)
        self.speech, self.units = SpeechEncoder(cfg), UnitEncoder(cfg)
        self._frozen_until, self._num_updates = cfg.freeze_finetune_updates, 0

    def set_num_updates(self, num_updates: int) -> None:
        self._num_updates = num_updates

    def forward(self, src_tokens: Tensor, src_lengths: Tensor, **_: Any) -> dict[str, list[Tensor]]:
        with torch.set_grad_enabled(torch.is_grad_enabled() and self._num_updates >= self._frozen_until):
            x, padding = self.speech(src_tokens, src_lengths)
        return {"encoder_out": [self.units(x, padding).transpose(0, 1)], "encoder_padding_mask": [padding]}

    def reorder_encoder_out(self, encoder_out: dict[str, list[Tensor]], new_order: Tensor) -> dict[str, list[Tensor]]:
        (x,), (padding,) = encoder_out["encoder_out"], encoder_out["encoder_padding_mask"]
        return {"encoder_out": [x[:, new_order]], "encoder_padding_mask": [padding[new_order]]}

    def max_positions(self) -> int:
        return 2**31  # in samples; frames past the last position share it
