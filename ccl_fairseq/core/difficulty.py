"""The table of scores, and difficulty (Eq. 3)."""

import math

import torch
import torch.distributed as dist
from torch import Tensor

from .settings import CHOICES, check_choice

_NOT_SEEN = -1.0


class ScoreTable:
    """The latest score of each training sentence; NaN where there is none yet.

    Not an nn.Module, so that no cast to half precision reaches it.
    """

    def __init__(self, size: int, device: torch.device) -> None:
        self.scores = torch.full((size,), math.nan, device=device)
        self._pending = torch.full((size,), _NOT_SEEN, device=device)

    def record(self, ids: Tensor, scores: Tensor) -> None:
        """Overwrite rows, so that a batch which the host replays counts once. Skip non-finite scores."""
        scores = scores.float()
        self._pending[ids] = scores.clamp(min=0).where(scores.isfinite(), self._pending[ids])

    def merge(self, group: "dist.ProcessGroup | None" = None) -> None:
        """Take in what was recorded. With a group, every rank must call this, and all end up equal."""
        if group is not None:
            dist.all_reduce(self._pending, dist.ReduceOp.MAX, group)
        self._take_in()

    def _take_in(self) -> None:
        self.scores = self.latest()
        self._pending.fill_(_NOT_SEEN)

    def latest(self) -> Tensor:
        """The scores with this rank's unmerged records; needs no other rank."""
        return self._pending.where(self._pending != _NOT_SEEN, self.scores)


class AveragingTable(ScoreTable):
    """Also adds up every score that a sentence has had, for its mean over the run (Figure 5)."""

    def __init__(self, size: int, device: torch.device) -> None:
        super().__init__(size, device)
        self._totals = torch.zeros(size, device=device)
        self._counts = torch.zeros(size, dtype=torch.int32, device=device)

    def latest_sums(self) -> dict[str, Tensor]:
        """With this rank's unmerged records. A sentence's mean is its total over its count."""
        return {
            "totals": self._totals + self._pending.clamp(min=0),
            "counts": self._counts + (self._pending != _NOT_SEEN),
        }

    def load_sums(self, sums: dict[str, Tensor]) -> None:
        self._totals.copy_(sums["totals"])
        self._counts.copy_(sums["counts"])

    def _take_in(self) -> None:
        self._totals += self._pending.clamp(min=0)
        self._counts += self._pending != _NOT_SEEN
        super()._take_in()


def ascending(values: Tensor) -> Tensor:
    return values.sort().values


class Sorter:
    """Sorts by torch. `kernels.sorting` has a faster one for a large table."""

    def ascending(self, values: Tensor) -> Tensor:
        return ascending(values)

    def order(self, values: Tensor) -> Tensor:
        return values.argsort()


def difficulty(scores: Tensor, normalize: str = "max", sorter: Sorter | None = None) -> Tensor:
    """S in [0, 1]: Eq. 3, or the share of scores that are lower, so that ties stay tied."""
    check_choice("ccl_normalize", normalize, CHOICES["ccl_normalize"])
    if normalize == "rank":
        return _share_below(scores, sorter or Sorter())
    return (scores - scores.min()).div_(scores.max().clamp(min=torch.finfo(scores.dtype).tiny))


def _share_below(scores: Tensor, sorter: Sorter) -> Tensor:
    """The scores are looked up in their sorted order: in the corpus's, every search would miss the cache."""
    order, ordered = sorter.order(scores), sorter.ascending(scores)
    shares = torch.empty(len(scores), device=scores.device)
    for rows, values in zip(order.split(2**20), ordered.split(2**20), strict=True):
        shares[rows] = torch.searchsorted(ordered, values) / len(scores)
    return shares


def reduce_tokens(sums: Tensor, tokens: Tensor, reduction: str) -> Tensor:
    """A sentence's score from its sum over tokens. One choice serves Eq. 3 and Eq. 4."""
    check_choice("ccl_reduction", reduction, CHOICES["ccl_reduction"])
    return sums if reduction == "sum" else sums / tokens
