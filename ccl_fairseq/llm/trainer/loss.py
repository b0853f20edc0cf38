"""The earlier interface of `two_view_loss`, until `ccl difficulty` uses that."""

from typing import Any

from ...core.batch_plan import BatchPlan
from . import two_view_loss
from .batches import IDS


def second_view_of(model: Any, tokenizer: Any, view: Any, seed: int) -> Any:
    return tokenizer, seed


class TwoViewLoss:
    def __init__(self, model: Any, settings: Any, second: Any, smoothing: float) -> None:
        self._loss = two_view_loss.TwoViewLoss(model, second[0], settings, second[1], smoothing)
        self.fuse_if_possible = self._loss.fuse_if_possible

    def __call__(self, model: Any, batch: Any, update: int) -> Any:
        return self._loss(model, batch, BatchPlan.unweighted(batch[IDS], num_updates=update))
