"""A checkpoint of adapters leaves out the model beneath them. A sample of that tells it from another."""

from typing import Any

import torch
from torch import Tensor, nn

from ...errors import CCLError

_MATRICES, _VALUES = 16, 64
_ROW = 8  # past the embedding of padding, which is 0 in many models
_PLAIN_DTYPES = (torch.float32, torch.bfloat16, torch.float16)


def sample_frozen_weights(model: Any) -> dict[str, Tensor]:
    """Sharded and quantised matrices are left out."""
    frozen = [
        (name, weight)
        for name, weight in model.named_parameters()
        if type(weight) is nn.Parameter and not (weight.requires_grad or weight.is_meta)
        if weight.dtype in _PLAIN_DTYPES and weight.dim() == 2 and len(weight) > _ROW
    ]
    spread = frozen[:: max(1, len(frozen) // _MATRICES)]
    return {name: weight[_ROW, :_VALUES].to("cpu", torch.float32, copy=True) for name, weight in spread}


def check_frozen_weights(sample: dict[str, Tensor], saved: dict[str, Tensor]) -> None:
    """The same model in another precision passes."""
    for name in sorted(sample.keys() & saved.keys()):
        if sample[name].shape != saved[name].shape or not sample[name].allclose(saved[name], rtol=1e-2, atol=1e-6):
            raise CCLError(
                f"The checkpoint was trained on another base model, whose {name} differs; "
                "resume with the run's own, or start a new run."
            )
