"""Faster forms of a model's layers, for the length of a step on a CPU. Its weights and classes stay as they are."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from fairseq.modules import FairseqDropout, MultiheadAttention
from torch import Tensor, nn

from ..core.dropout import fast_dropout
from ..core.head import replaced_forward
from ..core.products import fast_linear


@contextmanager
def sped_up(model: Any, enabled: bool) -> Iterator[None]:
    """The block must hold the backward pass too: --checkpoint-activations draws the masks again there."""
    with ExitStack() as stack:
        for module in model.modules() if enabled and next(model.parameters()).is_cpu else ():
            if "forward" in vars(module):
                continue  # someone else's replacement
            if type(module) is nn.Linear:
                stack.enter_context(replaced_forward(module, partial(fast_linear, module)))
            elif type(module) in (FairseqDropout, nn.Dropout):
                stack.enter_context(replaced_forward(module, partial(_dropout, module)))
            elif type(module) is MultiheadAttention and not getattr(module, "use_xformers", False):
                # It then runs fairseq's own attention, through its layers, and not torch's, which takes bare weights.
                stack.callback(setattr, module, "skip_embed_dim_check", module.skip_embed_dim_check)
                module.skip_embed_dim_check = True
        yield


def _dropout(module: Any, features: Tensor, inplace: bool = False) -> Tensor:
    if not module.p or not (module.training or getattr(module, "apply_during_inference", False)):
        return features
    dropped = fast_dropout(features, module.p)
    return features.copy_(dropped) if inplace or getattr(module, "inplace", False) else dropped
