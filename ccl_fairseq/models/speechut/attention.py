"""Self-attention with SpeechUT's relative positions."""

from collections.abc import Iterable
from typing import Any

import torch
from fairseq.modules import MultiheadAttention
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention


class RelativeAttention(MultiheadAttention):
    """Adds to each score the scaled query's product with a row of `table`, chosen by query index minus key index."""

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
