"""Reading, renaming and comparing the weights of pretrained models."""

import pickle
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import CCLError


def load_weights_file(path: Path, flag: str) -> dict[str, Any]:
    """Return the dict in a torch file, without running any code that the file names."""
    try:
        state = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise CCLError(f"Cannot read {flag} {path}: {error.strerror}.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        state = None
    if not isinstance(state, dict):
        raise CCLError(f"{flag} {path} is damaged, or holds objects that a checkpoint does not.")
    return state


def load_config(transformers: Any, name: str, **changes: Any) -> Any:
    """Return a Hugging Face model's configuration, without the code or the downloadable attention that it names."""
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False, **changes)
    config._attn_implementation = None
    return config


def renamed(weights: Mapping[str, Tensor], rules: Sequence[tuple[str, str | None]]) -> dict[str, Tensor]:
    """Return the weights with each (pattern, replacement) rule applied to their names. None drops the weight."""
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
    """Return the first weight's name that one side lacks or has in another shape, or None."""
    first, second = ({(name, value.shape) for name, value in each.items()} for each in (ours, theirs))
    return min((name for name, _ in first ^ second), default=None)
