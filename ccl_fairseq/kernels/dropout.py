"""Dropout for a CPU, where torch draws a mask's values one at a time."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


def fast_dropout(features: Tensor, probability: float) -> Tensor:
    """Distributed as `F.dropout(features, probability)`, with 32 fresh bits for each element.

    The bits are seeded by one draw from torch's generator, so whatever seeds, saves or replays that governs them too.
    """
    if not features.is_cpu or not 0 < probability < 1:
        return torch.nn.functional.dropout(features, probability)
    bits = random_bits(features.numel())
    kept = bits >= np.uint32(least_kept(probability))
    noise = np.multiply(kept, np.float32(1 / (1 - probability)), out=bits.view(np.float32))
    return features * torch.from_numpy(noise).view(features.shape).to(features.dtype)


def seeded_generator() -> np.random.SFC64:
    return np.random.SFC64(int(torch.randint(2**63 - 1, ())))


def random_bits(size: int) -> NDArray[np.uint32]:
    return seeded_generator().random_raw((size + 1) // 2).view(np.uint32)[:size]


def least_kept(probability: float) -> int:
    """An element is dropped if its bits are below this."""
    return int(probability * 2**32)
