"""The fused loss as a module."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from ..core.batch_plan import BatchPlan
from ..core.consistency_loss import ConsistencyLoss, Losses
from ..core.loss import TokenLosses
from .fused_loss import fused_loss
from .patching import loss_in_head


class FusedConsistencyLoss(ConsistencyLoss):
    """`ConsistencyLoss` fused with the output layer, in less time and memory. Give it that layer's input.

    Args:
        head: The model's output projection.
        kernel: As --ccl-kernel.
        count_correct: Whether to fill in `tokens.correct`.
        **options: Those of `ConsistencyLoss`.

    Example:
        >>> import torch
        >>> head, features, target = nn.Linear(8, 20), torch.randn(2 * 3, 5, 8), torch.randint(20, (3, 5))
        >>> fused, plain = FusedConsistencyLoss(head)(features, target), ConsistencyLoss()(head(features), target)
        >>> torch.allclose(fused.total, plain.total)
        True
    """

    def __init__(self, head: nn.Linear, kernel: str = "auto", count_correct: bool = False, **options: Any) -> None:
        super().__init__(**options)
        self.head, self.kernel, self.count_correct = head, kernel, count_correct

    def of_model(
        self, logits: Callable[[], Tensor], target: Tensor, plan: BatchPlan | None = None, rows: Tensor | None = None
    ) -> Losses:
        """Run the model with the loss in the head's place. `logits` must return the head's output unchanged."""
        return loss_in_head(self.head, lambda features: self(features, target, plan, rows), logits)

    def _token_losses(self, outputs: Tensor, target: Tensor, weights: Tensor, alpha: float | Tensor) -> TokenLosses:
        head = self.head
        inputs = (outputs, head.weight, head.bias, target, weights, self._objective(alpha, len(head.weight)))
        return fused_loss(*inputs, count_correct=self.count_correct, kernel=self.kernel)
