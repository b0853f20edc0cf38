"""Weights from elsewhere, under our models' names.

MERGED: Whether two sets of named weights belong to one architecture.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor


class Pretrained(NamedTuple):
    source: str
    weights: dict[str, Tensor]
    shape: dict[str, Any]  # the settings that the weights fix
    covers: str  # the prefix of the model's weights that must all be there


def renamed(weights: Mapping[str, Tensor], rules: Sequence[tuple[str, str | None]]) -> dict[str, Tensor]:
    """Apply each rule in turn to each name. A rule that leads to None drops the weight."""
    result = {}
    for name, value in weights.items():
        for pattern, replacement in rules:
            if replacement is not None:
                name = re.sub(pattern, replacement, name)
            elif re.search(pattern, name):
                break
        else:
            result[name] = value
    return result


def first_mismatch(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> str | None:
    """The first name that one side lacks, or has in another shape."""
    first, second = ({(name, value.shape) for name, value in each.items()} for each in (ours, theirs))
    return min((name for name, _ in first ^ second), default=None)
