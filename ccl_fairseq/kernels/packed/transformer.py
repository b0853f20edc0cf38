"""fairseq's Transformer on packed rows: the same weights and dropout masks and, but for rounding, the same result."""

import re
from collections.abc import Container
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
from ..products import filler_multiple
from .attention import attend
from .packing import Packing, library
from .sublayers import ResidualStream, dropout_rate, project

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
    packs_itself = hasattr(getattr(model, "encoder", None), "encode_rows")  # as our speech encoder does
    if type(model) not in (TransformerModel, TransformerModelBase) and not packs_itself:
        return False
    stacks = (model.encoder, model.decoder)
    layers = [module for stack in stacks for module in stack.layers.modules()]
    parameters = dict(model.named_parameters())
    dtypes = {parameter.dtype for parameter in parameters.values()}
    return (
        all(map(is_stock_module, (*([model.decoder] if packs_itself else [model, *stacks]), *layers)))
        and all(layer.encoder_attn is not None for layer in model.decoder.layers)
        and (packs_itself or all(map(_PARAMETER.fullmatch, parameters)))
        and len(dtypes) == 1
        and dtypes <= DTYPES.keys()
        and library(*dtypes) is not None
    )


def forward(model: Any, src_tokens: Tensor, src_lengths: Tensor, prev_output_tokens: Tensor) -> tuple[Tensor, None]:
    """Run the Transformer without padding. Return its logits, zero at the target's padding, and no attention."""
    encoder, decoder = model.encoder, model.decoder
    if hasattr(encoder, "encode_rows"):
        memory = encoder.encode_rows(src_tokens, src_lengths, filler_multiple(src_tokens), _encoder_layer)
    else:
        source = _encode(encoder.layers, _embed(encoder, src_tokens))
        memory = source.rows, source.packing
    target = _embed(decoder, prev_output_tokens)
    for layer in decoder.layers:
        _attention(layer, target, causal=True)
        _attention(layer, target, memory)
        target.feed_forward(layer)
    return decoder.output_layer(target.packing.unpack(target.rows)), None


def _embed(stack: Any, tokens: Tensor) -> ResidualStream:
    """Start an encoder's or a decoder's stream. A view may hook the embedding layer, so that sees the padded batch."""
    embedded = stack.embed_tokens(tokens)
    packing = Packing(tokens != stack.padding_idx, filler_multiple(embedded))
    rows = stack.embed_scale * packing.pack(embedded)
    if stack.embed_positions is not None:
        rows = rows + packing.pack(stack.embed_positions(tokens))
    return ResidualStream.of_stack(stack, rows, packing)


def _encoder_layer(layer: Any, rows: Tensor, packing: Packing) -> Tensor:
    return _encode([layer], ResidualStream([layer], rows, packing)).rows


def _encode(layers: Any, stream: ResidualStream) -> ResidualStream:
    for layer in layers:
        _attention(layer, stream)
        stream.feed_forward(layer)
    return stream


def is_stock_module(module: Any, also: Container[type] = ()) -> bool:
    """Return whether the module is a part of the stock Transformer, or of a type in `also`, with nothing added."""
    own = vars(module) | module._modules | module._parameters
    hooked = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks or "forward" in own
    has_extras = any(isinstance(own[name], Tensor) or own[name] for name in own.keys() & _EXTRAS)
    lacks_bias = "bias" in own and own["bias"] is None and type(module) not in also
    drops_all = type(module) is FairseqDropout and module.p >= 1
    return (type(module) in _STOCK or type(module) in also) and not (hooked or has_extras or lacks_bias or drops_all)


def _attention(
    layer: Any, stream: ResidualStream, memory: tuple[Tensor, Packing] | None = None, causal: bool = False
) -> None:
    """Run a layer's self-attention sublayer or, given the encoder's `memory`, its cross-attention."""
    attention = layer.encoder_attn if memory else layer.self_attn
    keys_and_values, dropout = (attention.k_proj, attention.v_proj), dropout_rate(attention.dropout_module)
    if memory is None:
        own, other, keys = project(stream.rows, attention.q_proj, *keys_and_values), None, stream.packing
    else:
        own, other, keys = project(stream.rows, attention.q_proj), project(memory[0], *keys_and_values), memory[1]
    mixed = attend(own, other, stream.packing, keys, attention.num_heads, causal, dropout)
    stream.end_sublayer(layer, attention.out_proj, mixed)
