"""The plan of one batch: its weights, alpha, views and noise."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..errors import CCLError

# Training's updates count from 0, so no probe shares their draws.
PROBE_UPDATE = -1
# The fields that change a batch's text. The first ones build on the training set's alignment.
ALIGNED_PARTS = ("chunked", "swapped", "stand_ins")
TEXT_PARTS = (*ALIGNED_PARTS, "unglossed", "reversed", "subword_dropout")
# The fields that only some hosts can follow, with the value that asks nothing of them.
HOST_NOISES = {**dict.fromkeys(TEXT_PARTS, 0.0), "cutoff": 0.0, "dropout_scale": 1.0}


@dataclass(slots=True)  # so that a schedule's misspelt field is an error
class BatchPlan:
    """How to train on one batch. `Engine.plan` makes it, and a schedule's `adjust` may change it.

    Attributes:
        ids: Each sentence's index in the training set.
        weights: What each sentence's whole loss is multiplied by.
        alpha: The weight of the CL loss: one number, or one for each sentence.
        views: 2, or 1 to run the model once and leave the CL loss out. The cross-entropy then counts twice,
            so that the loss keeps its scale.
        noise: What the view's strength is multiplied by: one number, or one for each sentence.
        num_updates: The updates made so far.
        difficulty: For `adjust`, each sentence's difficulty in [0, 1]; 0.5 until it has been scored.
        swapped: The chance that a phrase and its translation give way to another phrase and its translation.
        reversed: The share of the pairs that are trained from target to source.
        subword_dropout: The chance that a merge is skipped when the words of both sides are split afresh.
        cutoff: The chance that a token's embedding is zeroed, in every view and on both sides.
        dropout_scale: What the model's dropout is multiplied by.
        chunked: The share of the pairs that give way to rows strung together from aligned chunks.
        stand_ins: The chance that a name, a number or a rare phrase gives way to a slot or an invented name.
        unglossed: The share of the sources that lose their glosses. Half as many of the other glosses go too.

    Example:
        >>> plan = BatchPlan.unweighted(torch.arange(3))
        >>> plan.alpha = torch.tensor([0.0, 2.5, 5.0])
        >>> plan.weights
        tensor([1., 1., 1.])
    """

    ids: Tensor
    weights: Tensor
    alpha: float | Tensor = 1.0
    views: int = 2
    noise: float | Tensor = 1.0
    num_updates: int = PROBE_UPDATE
    difficulty: Tensor | None = None
    swapped: float = 0.0
    reversed: float = 0.0
    subword_dropout: float = 0.0
    cutoff: float = 0.0
    dropout_scale: float = 1.0
    chunked: float = 0.0
    stand_ins: float = 0.0
    unglossed: float = 0.0

    @classmethod
    def unweighted(cls, ids: Tensor, alpha: float = 1.0, num_updates: int = PROBE_UPDATE) -> "BatchPlan":
        """Return a plan with two views and every weight 1."""
        return cls(ids, torch.ones(len(ids), device=ids.device), alpha, num_updates=num_updates)

    @property
    def scales_noise(self) -> bool:
        return isinstance(self.noise, Tensor) or self.noise != 1

    def settle(self) -> None:
        """Check the values that a schedule has set, and make its tensors fp32. A GPU's values are not waited for."""
        if self.views not in (1, 2):
            raise CCLError(f"The schedule set plan.views to {self.views!r}; it must be 1 or 2.")
        for name, off in HOST_NOISES.items():
            value, most = getattr(self, name), math.inf if off else 1
            if isinstance(value, Tensor) or not 0 <= value <= most:
                raise CCLError(f"The schedule set plan.{name} to {value}; it must be one number from 0 to {most}.")
        for name in ("weights", "alpha", "noise"):
            value = getattr(self, name)
            if isinstance(value, Tensor):
                if value.shape != self.ids.shape:
                    raise CCLError(
                        f"The schedule gave plan.{name} the shape {list(value.shape)}; "
                        f"it needs one value for each of the batch's {len(self.ids)} sentences."
                    )
                if value.is_cpu and not (value.isfinite() & (value >= 0)).all():
                    raise CCLError(f"The schedule must fill plan.{name} with finite numbers of at least 0.")
                setattr(self, name, value.to(self.ids.device, torch.float32))
            elif name == "weights":
                raise CCLError("The schedule set plan.weights to a number; give one for each sentence, as a tensor.")
            elif not 0 <= value < math.inf:
                raise CCLError(f"The schedule set plan.{name} to {value}; it must be a number of at least 0.")
