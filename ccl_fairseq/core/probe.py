"""Probing: measuring CL losses without training, and without changing the model or the random stream."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from .loss import SentenceLosses, reduce_tokens

logger = logging.getLogger(__name__)


def all_modules(model: nn.Module) -> list[nn.Module]:
    """Return the model and every module in it, far sooner than `model.modules()`, which also builds their names."""
    found = [model]
    for module in found:
        found += [each for each in module._modules.values() if each is not None]
    return found


@contextmanager
def probing(model: nn.Module, seed: int, *, dropout: bool = True) -> Iterator[None]:
    """Run the model without gradients, with a fixed seed and dropout on. Its modes and the seed are restored after."""
    modes = {module: module.training for module in model.modules()}
    gpus = list({parameter.device.index for parameter in model.parameters() if parameter.is_cuda})
    # Autocast would cache weights cast without gradients, and the training step around us would reuse them.
    no_autocast = torch.autocast("cuda" if gpus else "cpu", enabled=False)
    try:
        with torch.no_grad(), no_autocast, torch.random.fork_rng(gpus):
            torch.default_generator.manual_seed(seed)
            for gpu in gpus:
                torch.cuda.default_generators[gpu].manual_seed(seed)
            for module in modes:
                # BatchNorm's statistics would move even without gradients.
                module.training = dropout and not isinstance(module, _BatchNorm)
            yield
    finally:
        for module, training in modes.items():
            module.training = training


def batch_seed(seed: int, ids: Tensor) -> int:
    """Return a seed that depends on the batch alone, so that a probe is the same on any number of ranks."""
    return (seed * 1_000_003 + int(ids.min())) % 2**32


def sum_and_count(losses: SentenceLosses, reduction: str) -> Tensor:
    """Return the sum and the number of the sentences' finite CL losses."""
    scores = reduce_tokens(losses.cl, losses.tokens, reduction).double()
    finite = scores.isfinite()
    return torch.stack([scores[finite].sum(), finite.sum()])


def warn_of_unequal_lengths(train_mean: float, valid_mean: float) -> None:
    if abs(valid_mean - train_mean) > 0.1 * train_mean:
        logger.warning(
            "Targets have %.1f tokens on average in training and %.1f in validation, which alone makes a gap "
            "between summed CL losses; --ccl-reduction mean removes it.",
            train_mean,
            valid_mean,
        )
