"""Faster forms of a model's layers, for the length of a step. Its weights and classes stay as they are."""

import logging
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import torch
from fairseq.models import BaseFairseqModel
from fairseq.modules import FairseqDropout, MultiheadAttention
from fairseq.sequence_generator import SequenceGenerator
from torch import Tensor, nn

from ..core.probe import all_modules, probing
from .dropout import fast_dropout
from .packed import decoding, transformer
from .packed.sublayers import dropout_rate
from .patching import replaced_forward, without_cudnn_attention
from .products import fast_linear

logger = logging.getLogger(__name__)

_USUAL_INPUTS = {"src_tokens", "src_lengths", "prev_output_tokens"}
# The model under `sped_up`, if it can run without its padding.
_packable: ContextVar[nn.Module | None] = ContextVar("packable", default=None)
_passed_trial: WeakKeyDictionary[nn.Module, bool] = WeakKeyDictionary()


@contextmanager
def sped_up(model: Any, enabled: bool) -> Iterator[None]:
    """Run the model with faster linear layers, dropout and attention within the block.

    The block must hold the backward pass too: --checkpoint-activations draws the masks again there.
    """
    is_cpu = next(model.parameters()).is_cpu
    modules = all_modules(model) if enabled and is_cpu else []
    bare = next((module for module in modules if isinstance(module, BaseFairseqModel)), None)
    # A module that has a forward of its own keeps it.
    faster = {each: found for each in modules if "forward" not in vars(each) and (found := _faster_forward(each))}
    token = _packable.set(bare if transformer.can_pack(bare) else None)
    try:
        for module, forward in faster.items():
            vars(module)["forward"] = partial(forward, module)
        with without_cudnn_attention() if enabled and not is_cpu else nullcontext():
            yield
    finally:
        _packable.reset(token)
        for module in faster:
            vars(module).pop("forward", None)


def without_padding(net_input: dict[str, Any], counted: Tensor) -> AbstractContextManager[None]:
    """Return a context, for use within `sped_up`, in which only the `counted` positions' logits are computed."""
    model: Any = _packable.get()
    if model is None or net_input.keys() != _USUAL_INPUTS or torch.is_autocast_enabled("cpu"):
        return nullcontext()
    is_padding = net_input["prev_output_tokens"] == model.decoder.padding_idx
    if is_padding.shape != counted.shape or (is_padding & counted).any():
        return nullcontext()
    if model not in _passed_trial:
        _passed_trial[model] = _packed_matches_own(model, {name: value[:2] for name, value in net_input.items()})
    return replaced_forward(model, partial(transformer.forward, model)) if _passed_trial[model] else nullcontext()


def decoding_faster(generator: Any) -> AbstractContextManager[None]:
    """Return a context, for use within `sped_up`, in which fairseq's beam search runs the packed decoder."""
    model: Any = _packable.get()
    if model is None or model.training or not _passed_trial.get(model) or type(generator) is not SequenceGenerator:
        return nullcontext()
    searched = [getattr(each, "decoder", None) for each in generator.model.models]
    return decoding.sharing_the_source(model) if searched == [model.decoder] else nullcontext()


def _packed_matches_own(model: Any, net_input: dict[str, Tensor]) -> bool:
    """Return whether the packed forward pass gives the model's own output, which an edited fairseq's would not."""
    outputs, is_real = [], net_input["prev_output_tokens"] != model.decoder.padding_idx
    for forward in (model.forward, partial(transformer.forward, model)):
        with probing(model, seed=0):
            outputs.append(forward(**net_input)[0][is_real])
    own, packed = outputs
    if (own - packed).float().norm() > (0.05 if own.dtype is torch.bfloat16 else 1e-4) * own.float().norm():
        logger.warning("This fairseq's Transformer is not the stock one, so it keeps its own, slower forward pass.")
        return False
    return True


def _faster_forward(module: nn.Module) -> Any:
    if type(module) is MultiheadAttention and _is_plain_attention(module):
        return _attend
    if type(module) in (FairseqDropout, nn.Dropout):
        return _fast_dropout_forward
    return fast_linear if type(module) is nn.Linear else None


def _fast_dropout_forward(module: Any, features: Tensor, inplace: bool = False) -> Tensor:
    if not dropout_rate(module):
        return features
    dropped = fast_dropout(features, module.p)
    return features.copy_(dropped) if inplace or getattr(module, "inplace", False) else dropped


def _is_plain_attention(attention: Any) -> bool:
    """Return whether the layer has no xformers and no hooks, such as those of quantisation noise."""
    hooked = any(layer._forward_pre_hooks or layer._forward_hooks for layer in attention._modules.values())
    return not (hooked or getattr(attention, "use_xformers", False) or attention.skip_embed_dim_check)


def _attend(module: Any, query: Tensor, key: Tensor | None, value: Tensor | None, *args: Any, **kwargs: Any) -> Any:
    """Run attention through its linear layers, which are sped up, on the calls where that equals torch's routine."""
    mask = kwargs.get("attn_mask")
    usual_inputs = not args and key is value and (query is key or not module.self_attention)
    module.skip_embed_dim_check = usual_inputs and (mask is None or (mask.dim() == 2 and mask.is_floating_point()))
    try:
        return MultiheadAttention.forward(module, query, key, value, *args, **kwargs)
    finally:
        module.skip_embed_dim_check = False
