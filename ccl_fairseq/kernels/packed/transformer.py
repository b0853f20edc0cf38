"""fairseq's Transformer on packed rows: the same weights and dropout masks and, but for rounding, the same result."""

import re
from typing import Any

from fairseq.models.transformer import (
    TransformerDecoder,
    TransformerDecoderBase,
    TransformerEncoder,
    TransformerEncoderBase,
    TransformerModel,
    TransformerModelBase,
)
from fairseq.modules import FairseqDropout, MultiheadAttention
from fairseq.modules.transformer_layer import TransformerDecoderLayerBase, TransformerEncoderLayerBase
from torch import Tensor, nn

from ..cpu import DTYPES
from ..products import prefers_few_shapes
from .attention import attend
from .packing import Packing, library
from .sublayers import apply_if_any, dropout_rate, end_sublayer, feed_forward, project

_STOCK = {TransformerModel, TransformerModelBase, TransformerEncoder, TransformerEncoderBase}
_STOCK |= {TransformerDecoder, TransformerDecoderBase, TransformerEncoderLayerBase, TransformerDecoderLayerBase}
_STOCK |= {MultiheadAttention, FairseqDropout, nn.ModuleList, nn.Linear, nn.LayerNorm}
# Parts that only some options build, and that `forward` below leaves out.
_EXTRAS = {"quant_noise", "project_in_dim", "project_out_dim", "cross_self_attention", "c_attn", "attn_ln", "w_resid"}
_EXTRAS |= {"ffn_layernorm", "bias_k", "add_zero_attn", "use_xformers"}
_PARAMETER = re.compile(
    r"(en|de)coder\.(?!layers\.)(embed_\w+|layer_norm|layernorm_embedding|output_projection|adaptive_softmax)\..*"
    r"|(en|de)coder\.layers\.\d+\.((self|encoder)_attn(\.(q|k|v|out)_proj|_layer_norm)|fc[12]|final_layer_norm)\.\w+"
    r"|encoder\.layers\.\d+\.\w+_(weight|bias)"  # spare copies in official 0.12.2, which training never reads
)


def can_pack(model: Any) -> bool:
    """Return whether the model is the stock Transformer, with no added part that `forward` would leave out."""
    if type(model) not in (TransformerModel, TransformerModelBase):
        return False
    stacks = (model.encoder, model.decoder)
    layers = [module for stack in stacks for module in stack.layers.modules()]
    parameters = dict(model.named_parameters())
    dtypes = {parameter.dtype for parameter in parameters.values()}
    return (
        all(map(_is_stock_module, (model, *stacks, *layers)))
        and all(layer.encoder_attn is not None for layer in model.decoder.layers)
        and all(map(_PARAMETER.fullmatch, parameters))
        and len(dtypes) == 1
        and dtypes <= DTYPES.keys()
        and library(*dtypes) is not None
    )


def forward(model: Any, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor) -> tuple[Tensor, None]:
    """Run the Transformer without padding. Return its logits, zero at the target's padding, and no attention."""
    encoder, decoder = model.encoder, model.decoder
    multiple = 64 if prefers_few_shapes(decoder.embed_tokens.weight) else 1
    source = Packing(src_tokens != encoder.padding_idx, multiple)
    rows = source.pack(encoder.forward_embedding(src_tokens)[0])
    for layer in encoder.layers:
        rows = _attention(layer, rows, source)
        rows = feed_forward(layer, rows, source)
    memory = apply_if_any(encoder.layer_norm, rows)

    target = Packing(prev_output_tokens != decoder.padding_idx, multiple)
    embedded = decoder.embed_scale * decoder.embed_tokens(prev_output_tokens)
    if decoder.embed_positions is not None:
        embedded = embedded + decoder.embed_positions(prev_output_tokens)
    rows = target.pack(decoder.dropout_module(apply_if_any(decoder.layernorm_embedding, embedded)))
    for layer in decoder.layers:
        rows = _attention(layer, rows, target, causal=True)
        rows = _attention(layer, rows, target, (memory, source))
        rows = feed_forward(layer, rows, target)
    return decoder.output_layer(target.unpack(apply_if_any(decoder.layer_norm, rows))), None


def _is_stock_module(module: Any) -> bool:
    own = vars(module) | module._modules | module._parameters
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or "forward" in own
    has_extras = any(isinstance(own[name], Tensor) or own[name] for name in own.keys() & _EXTRAS)
    lacks_bias = "bias" in own and own["bias"] is None
    drops_all = type(module) is FairseqDropout and module.p >= 1
    return type(module) in _STOCK and not (hooked or has_extras or lacks_bias or drops_all)


def _attention(
    layer: Any, rows: Tensor, packing: Packing, memory: tuple[Tensor, Packing] | None = None, causal: bool = False
) -> Tensor:
    """Run a layer's self-attention sublayer or, given the encoder's `memory`, its cross-attention."""
    attention = layer.encoder_attn if memory else layer.self_attn
    norm = layer.encoder_attn_layer_norm if memory else layer.self_attn_layer_norm
    inputs, keys_and_values = norm(rows) if layer.normalize_before else rows, (attention.k_proj, attention.v_proj)
    if memory is None:
        own, other, keys = project(inputs, attention.q_proj, *keys_and_values), None, packing
    else:
        own, other, keys = project(inputs, attention.q_proj), project(memory[0], *keys_and_values), memory[1]
    mixed = attend(own, other, packing, keys, attention.num_heads, causal, dropout_rate(attention.dropout_module))
    return end_sublayer(layer, attention.out_proj, mixed, rows, norm, packing)
