"""Changing how a model runs for the length of a block, as the fused loss does with the output layer."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from ..core.consistency_loss import Losses
from ..core.loss import TokenLosses

logger = logging.getLogger(__name__)

WithTotal = TypeVar("WithTotal", TokenLosses, Losses)


def fuses_unless(obstacle: str | None) -> bool:
    """Log which loss will run, and return True if no obstacle rules out the fused one."""
    if obstacle:
        logger.warning("Using the plain loss, which is slower and takes more memory: %s.", obstacle)
    else:
        logger.info("Using the fused loss.")
    return obstacle is None


def loss_in_head(head: nn.Module, loss: Callable[[Tensor], WithTotal], logits: Callable[[], Tensor]) -> WithTotal:
    """Run the model by calling `logits`, with `loss` of the head's input in the head's place.

    The fused loss must use the head's weight inside the model's forward pass. DDP with
    find_unused_parameters would otherwise take the weight for unused, and then fail.
    """
    results: list[WithTotal] = []

    def total_for_logits(features: Tensor) -> Tensor:
        results.append(loss(features))
        return results[0].total

    with replaced_forward(head, total_for_logits):
        total = logits()  # as DDP hands it back, with its hooks on
    return results[0]._replace(total=total)


@contextmanager
def replaced_forward(module: nn.Module, method: Callable[..., Any], name: str = "forward") -> Iterator[None]:
    """Put `method` in the place of the module's forward, or of its method `name`, within the block."""
    own = vars(module).get(name)
    vars(module)[name] = method
    try:
        yield
    finally:
        if own is None:
            del vars(module)[name]
        else:
            vars(module)[name] = own


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Turn off cuDNN's attention within the block: its plan for each new shape takes longer than an update."""
    with ExitStack() as stack:
        stack.callback(torch.backends.cuda.enable_cudnn_sdp, torch.backends.cuda.cudnn_sdp_enabled())
        torch.backends.cuda.enable_cudnn_sdp(False)
        yield
