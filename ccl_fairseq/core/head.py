"""Getting at a model's output projection from outside its forward pass."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from torch import Tensor, nn

logger = logging.getLogger(__name__)


def fuses_unless(obstacle: str | None) -> bool:
    """Log which loss will run."""
    if obstacle:
        logger.warning("Using the plain loss, which is slower and takes more memory: %s.", obstacle)
    else:
        logger.info("Using the fused loss.")
    return obstacle is None


@contextmanager
def replaced_forward(head: nn.Module, forward: Callable[[Tensor], Tensor]) -> Iterator[None]:
    """Run `forward` in the head's place, for the length of the block.

    The fused loss must use the head's weight inside the model's forward pass. DDP with
    find_unused_parameters would otherwise take the weight for unused, and then fail.
    """
    own = vars(head).get("forward")
    vars(head)["forward"] = forward
    try:
        yield
    finally:
        if own is None:
            del vars(head)["forward"]
        else:
            vars(head)["forward"] = own
