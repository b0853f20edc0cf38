"""Getting at a model's output projection from outside its forward pass."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from torch import Tensor, nn

from ..core.consistency_loss import Losses
from ..core.loss import TokenLosses

logger = logging.getLogger(__name__)

WithTotal = TypeVar("WithTotal", TokenLosses, Losses)


def fuses_unless(obstacle: str | None) -> bool:
    """Log which loss will run."""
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


def replaced_forward(head: nn.Module, forward: Callable[..., Any]) -> AbstractContextManager[None]:
    """Run `forward` in the head's place, for the length of the block."""
    return replaced_method(head, "forward", forward)


@contextmanager
def replaced_method(module: nn.Module, name: str, method: Callable[..., Any]) -> Iterator[None]:
    own = vars(module).get(name)
    vars(module)[name] = method
    try:
        yield
    finally:
        if own is None:
            del vars(module)[name]
        else:
            vars(module)[name] = own
