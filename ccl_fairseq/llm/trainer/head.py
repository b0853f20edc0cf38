"""Whether a transformers model's output layer can be fused with the loss."""

from typing import Any

import torch
from torch import Tensor, nn

from ...core.probe import probing
from ...kernels.head import fuses_unless, replaced_forward

# No bias, scale or cap leaves this number as it is.
_MARKER = 12345.0


def can_fuse(model: Any, inputs: dict[str, Any], compiled: bool) -> bool:
    """Try the model once, and log which loss will run."""
    obstacle = "a compiled model would be compiled again for each batch" if compiled else _obstacle(model, inputs)
    return fuses_unless(obstacle)


def _obstacle(model: Any, inputs: dict[str, Any]) -> str | None:
    head = model.get_output_embeddings()
    # FSDP makes a subclass, whose hooks gather the weight around our stand-in too.
    if getattr(type(head), "forward", None) is not nn.Linear.forward or "forward" in vars(head):
        return "the model's head is not a bare nn.Linear"
    seen: list[Tensor] = []

    def marker_for_logits(features: Tensor) -> Tensor:
        seen.append(features)
        return torch.tensor(_MARKER, device=features.device)

    # The fused loss leaves the model as its "logits", so a lone number must pass through unchanged.
    with probing(model, seed=0, dropout=False), replaced_forward(head, marker_for_logits):
        try:
            logits = model(**inputs, return_dict=True).logits
        except (IndexError, RuntimeError, ValueError):
            if not seen:
                raise
            logits = None
    if len(seen) != 1 or seen[0].dim() != 3 or logits is None or logits.dim() or logits != _MARKER:
        return "the model's logits are not what its head returns"
    return None
