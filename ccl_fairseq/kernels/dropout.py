"""Dropout for a CPU, where torch draws a mask's values one at a time.

Only each row and each column draws a key, and an element's random bits are a hash of its two keys. Any three elements
are then independent, and layers.c can make one row of a mask without the others.
"""

import math

import numpy as np
import torch
from torch import Tensor

_MIXER = np.uint32(0x9E3779B1)  # odd, so that the product is still uniform; layers.c has it too


def fast_dropout(features: Tensor, probability: float) -> Tensor:
    """Apply dropout as `F.dropout(features, probability)` does. torch's generator decides the mask."""
    if not features.is_cpu or not features.dim() or not 0 < probability < 1:
        return torch.nn.functional.dropout(features, probability)
    columns = features.shape[-1]
    keys = draw_keys(math.prod(features.shape[:-1]), columns).numpy().view(np.uint32)
    bits = keys[columns:, None] ^ keys[:columns]
    kept = np.multiply(bits, _MIXER, out=bits) >= np.uint32(drop_threshold(probability))
    noise = np.multiply(kept, np.float32(1 / (1 - probability)), out=bits.view(np.float32))
    return features * torch.from_numpy(noise).view(features.shape).to(features.dtype)


def draw_keys(rows: int, columns: int) -> Tensor:
    """Return a mask's random keys of 32 bits: the columns', and then the rows'."""
    return torch.randint(-(2**31), 2**31, (columns + rows,), dtype=torch.int32)


def drop_threshold(probability: float) -> int:
    """Return the 32-bit number below which an element's random bits drop it."""
    return int(probability * 2**32)
