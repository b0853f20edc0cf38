"""Dropout for a CPU, where torch draws a mask's values one at a time."""

import numpy as np
import torch
from torch import Tensor


def fast_dropout(features: Tensor, probability: float) -> Tensor:
    """Apply dropout as `F.dropout(features, probability)` does, with 32 fresh bits for each element.

    The bits are seeded by one draw from torch's generator, so whatever seeds, saves or replays that governs them too.
    """
    if not features.is_cpu or not 0 < probability < 1:
        return torch.nn.functional.dropout(features, probability)
    bits = seeded_generator().random_raw((features.numel() + 1) // 2).view(np.uint32)[: features.numel()]
    kept = bits >= np.uint32(drop_threshold(probability))
    noise = np.multiply(kept, np.float32(1 / (1 - probability)), out=bits.view(np.float32))
    return features * torch.from_numpy(noise).view(features.shape).to(features.dtype)


def seeded_generator() -> np.random.SFC64:
    """Return a numpy bit generator seeded from torch's, so that torch's seed fixes the masks."""
    return np.random.SFC64(int(torch.randint(2**63 - 1, ())))


def drop_threshold(probability: float) -> int:
    """Return the 32-bit number below which an element's random bits drop it."""
    return int(probability * 2**32)
