"""Choosing what a second view changes."""

import torch
from torch import Tensor


def draw_mask(allowed: Tensor, probability: float, generator: torch.Generator | None = None) -> Tensor:
    """Each allowed place of [examples, places] with that probability, and at least one in each example that has any."""
    draws = torch.rand(allowed.shape, device=allowed.device, generator=generator).masked_fill(~allowed, 2)
    # The lowest draw is in the mask already unless nothing is, and then it is a uniform choice.
    return (draws < probability).scatter(1, draws.argmin(1, keepdim=True), True) & allowed
