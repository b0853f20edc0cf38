"""Measuring CL losses without training, and without leaving a trace."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm


@contextmanager
def probing(model: nn.Module, seed: int, *, dropout: bool = True) -> Iterator[None]:
    """No gradients, a fixed seed and dropout on; the modes and the random stream are put back after."""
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
