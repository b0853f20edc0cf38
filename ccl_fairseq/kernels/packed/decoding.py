"""The decoder's step under fairseq's beam search, for validation.

fairseq copies the encoder's output for each beam, and again at each step. Here a sentence's beams share one copy.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ..patching import replaced_forward
from .attention import attend
from .packing import Packing
from .sublayers import ResidualStream, project

_SENTENCES, _SOURCE, _PAST = "ccl_sentences", "ccl_source", "ccl_past"


@contextmanager
def sharing_the_source(model: Any) -> Iterator[None]:
    """Make a sentence's beams share one encoder output, for a packable model in evaluation mode."""
    with (
        replaced_forward(model.encoder, _follow_beams, "reorder_encoder_out"),
        replaced_forward(model.decoder, _reorder_past, "reorder_incremental_state_scripting"),
        replaced_forward(model.decoder, partial(_step, model.decoder)),
    ):
        yield


def _follow_beams(encoder_out: dict[str, Any], order: Tensor) -> dict[str, Any]:
    """Record each beam's sentence, instead of reordering the encoder output. A sentence's beams stay together."""
    return {**encoder_out, _SENTENCES: encoder_out[_SENTENCES][order] if _SENTENCES in encoder_out else order}


def _reorder_past(state: dict[str, Any], order: Tensor) -> None:
    """Reorder the cached keys and values by beam, leaving room for the next step so that they are copied once."""
    for layer, past in enumerate(state[_PAST]):
        state[_PAST][layer] = past.new_empty(len(past) + 1, len(order), past.shape[2])
        torch.index_select(past, 1, order, out=state[_PAST][layer][:-1])


def _step(decoder: Any, tokens: Tensor, encoder_out: dict[str, Any], incremental_state: dict[str, Any]) -> Any:
    """Return the logits of each beam's next token, and no attention weights."""
    rows, state = decoder.embed_scale * decoder.embed_tokens(tokens[:, -1]), incremental_state
    if decoder.embed_positions is not None:
        rows = rows + decoder.embed_positions(tokens, incremental_state=state)[:, -1]
    if _SOURCE not in state:
        source = Packing(~encoder_out["encoder_padding_mask"][0])
        memory = source.pack(encoder_out["encoder_out"][0].transpose(0, 1))
        attentions = [layer.encoder_attn for layer in decoder.layers]
        state[_SOURCE] = source, [project(memory, each.k_proj, each.v_proj) for each in attentions]
        state[_PAST] = [rows.new_empty(1, len(rows), 2 * rows.shape[1]) for _ in attentions]
    source, memories = state[_SOURCE]
    counts = encoder_out[_SENTENCES].bincount(minlength=source.sentences)
    beams = Packing(torch.arange(int(counts.max())) < counts[:, None])

    stream = ResidualStream.of_stack(decoder, rows, beams)
    for layer, past, memory in zip(decoder.layers, state[_PAST], memories, strict=True):
        stream.end_sublayer(layer, layer.self_attn.out_proj, _attend_to_past(layer.self_attn, stream.rows, past))
        attention = layer.encoder_attn
        mixed = attend(project(stream.rows, attention.q_proj), memory, beams, source, attention.num_heads, False, 0.0)
        stream.end_sublayer(layer, attention.out_proj, mixed)
        stream.feed_forward(layer)
    return decoder.output_layer(stream.rows[:, None]), None


def _attend_to_past(attention: Any, rows: Tensor, past: Tensor) -> Tensor:
    """Write this step's keys and values last in `past` [steps, beams, keys and values], and attend to all of it."""
    past[-1] = project(rows, attention.k_proj, attention.v_proj)
    keys, values = past.unflatten(2, (2, attention.num_heads, -1)).permute(2, 1, 3, 0, 4)
    queries = project(rows, attention.q_proj).view(len(rows), attention.num_heads, 1, -1)
    return scaled_dot_product_attention(queries, keys, values).flatten(1)
