"""The VL-T5 authors' checkpoints: bare state dicts under transformers' names."""

import pickle
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ...data.images.options import MAX_REGIONS
from ...errors import CCLError
from ..pretrained import renamed

_VISUAL = "encoder.visual_embedding."
_RULES = [
    (r"^module\.", ""),
    (r"^vis_encoder\.", "encoder."),
    (r"EncDecAttention\.relative_attention_bias", None),  # early T5 files have it, and nothing reads it
]


def read_authors_checkpoint(path: Path) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """T5's weights, and the visual embedding's."""
    try:
        state: Any = torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise CCLError(f"Cannot read --vl-t5-checkpoint {path}: {error.strerror}.") from None
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError):
        state = None
    weights = renamed(state, _RULES) if isinstance(state, dict) else {}
    if not {"shared.weight", f"{_VISUAL}feat_embedding.0.weight"} <= weights.keys():
        raise CCLError(f"{path} is damaged, or is not one of the VL-T5 authors' checkpoints, such as Epoch30.pth.")
    visual = {name.removeprefix(_VISUAL): weights.pop(name) for name in list(weights) if name.startswith(_VISUAL)}
    # Region j is the token table's row j from the end.
    tokens = weights["shared.weight"]
    visual["obj_order_embedding.weight"] = tokens[-1 - torch.arange(MAX_REGIONS) % len(tokens)]
    return weights, visual
