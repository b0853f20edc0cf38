"""A running average of a model's weights, which validates and decodes better than the latest ones."""

from typing import Any

import torch
from torch import Tensor, nn


class RunningAverage:
    """A running average of a model's weights. It reaches further back as the run goes on, so needs no decay.

    Args:
        model: Its trainable parameters are averaged, in fp32.
        reach: The mean age of what is averaged is about this share of the updates so far.
        saved: What `state_dict` gave. The model must hold the trained weights, not the average.

    Example:
        >>> model = nn.Linear(1, 1, bias=False)
        >>> average = RunningAverage(model, reach=1.0)  # the plain mean
        >>> for update, value in enumerate([1.0, 2.0, 6.0], 1):
        ...     _ = nn.init.constant_(model.weight, value)
        ...     average.update(update)
        >>> average.show()
        >>> model.weight.item()
        3.0
    """

    def __init__(self, model: nn.Module, reach: float, saved: dict[str, Any] | None = None) -> None:
        self._model, self._reach = model, reach
        self._live = [parameter for parameter in model.parameters() if parameter.requires_grad]
        starts = saved["average"] if saved else self._live
        pairs = zip(starts, self._live, strict=True)
        self._average = [start.detach().to(live.device, torch.float32, copy=True) for start, live in pairs]
        # Room for 16-bit weights in fp32, so that one call converts them all.
        is_narrow = any(each.dtype is not torch.float32 for each in self._live)
        self._wide = [torch.empty_like(each) for each in self._average] if is_narrow else None
        self._trained: list[Tensor] | None = None

    @torch.no_grad()
    def update(self, num_updates: int) -> None:
        """Add the model's weights to the average, after the optimiser's step. Updates count from 1."""
        rate = 1 / (1 + self._reach * (num_updates - 1))
        if self._wide:
            torch._foreach_copy_(self._wide, self._live)  # type: ignore[arg-type]
        torch._foreach_lerp_(self._average, self._wide or self._live, rate)  # type: ignore[arg-type]

    @torch.no_grad()
    def show(self) -> None:
        """Put the average into the model, in place, until `hide`."""
        if self._trained is None:
            self._trained = [parameter.detach().clone() for parameter in self._live]
            torch._foreach_copy_(self._live, self._average)  # type: ignore[arg-type]

    @torch.no_grad()
    def hide(self) -> None:
        """Put the trained weights back into the model."""
        if self._trained is not None:
            torch._foreach_copy_(self._live, self._trained)  # type: ignore[arg-type]
            self._trained = None

    def state_dict(self) -> dict[str, Any]:
        """Return the average, and the trained weights under each of their names in the model's own state."""
        trained = dict(zip(map(id, self._live), self._trained or self._live, strict=True))
        named = self._model.named_parameters(remove_duplicate=False)
        return {
            "average": self._average,
            "trained": {name: trained[id(each)].detach() for name, each in named if id(each) in trained},
        }
