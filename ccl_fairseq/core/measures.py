"""Difficulty (Eq. 3): the measures that score a sentence, the table of those scores, and their scaling to [0, 1].

A higher score is harder, and no score is below 0.
"""

import math
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import CCLError
from .loss import SentenceLosses, reduce_tokens
from .registry import Registry

_NOT_SEEN = -1.0


class Measure:
    """A measure of difficulty that scores a sentence by its losses, each time that the model trains on it.

    Attributes:
        reduction: --ccl-reduction, for a measure that can be a sum or a mean over tokens.

    Example:
        >>> @register_measure("cl_share")
        ... class ShareOfCL(Measure):
        ...     def score(self, losses):
        ...         return losses.cl / (losses.cl + losses.nll)
    """

    def __init__(self, reduction: str = "sum") -> None:
        self.reduction = reduction

    def score(self, losses: SentenceLosses) -> Tensor:
        """Return a score for each sentence of the batch. NaN leaves a sentence the score that it had."""
        raise NotImplementedError(f"{type(self).__name__} needs a method score(self, losses).")

    def of_batch(self, losses: SentenceLosses) -> Tensor:
        """Return `score`, after checking a user's own. The built-in ones are trusted, so a GPU is not waited for."""
        scores = self.score(losses)
        if type(self) in (CLMeasure, NLLMeasure):
            return scores
        if not isinstance(scores, Tensor) or scores.shape != losses.cl.shape or (scores < 0).any():
            raise CCLError(f"{type(self).__name__}.score must give each sentence a score of at least 0, as a tensor.")
        return scores


class FixedMeasure:
    """A measure of difficulty that scores a sentence by its tokens, once before training.

    Example:
        >>> @register_measure("expansion")
        ... class Expansion(FixedMeasure):
        ...     def score(self, source, target):
        ...         return len(target) / len(source)
    """

    def score(self, source: Tensor, target: Tensor) -> float:
        """Return one pair's score from its token ids, without padding. A speech source is frames or samples."""
        raise NotImplementedError(f"{type(self).__name__} needs a method score(self, source, target).")

    def of_corpus(self, corpus: Any) -> Tensor:
        """Return the score of every training sentence, read from a `Host`."""
        scores = torch.tensor([float(self.score(source, target)) for source, target in corpus.sentence_pairs()])
        if len(wrong := (~(scores.isfinite() & (scores >= 0))).nonzero()):
            raise CCLError(
                f"{type(self).__name__}.score gave {scores[wrong[0]].item()} for training sentence "
                f"{wrong[0].item() + 1}; a score must be a number of at least 0."
            )
        return scores


MEASURES: Registry[Measure | FixedMeasure] = Registry("--ccl-difficulty", Measure, FixedMeasure)
register_measure = MEASURES.register


@register_measure("cl")
class CLMeasure(Measure):
    """The paper's measure: how far the two views' predictions disagree."""

    def score(self, losses: SentenceLosses) -> Tensor:
        return reduce_tokens(losses.cl, losses.tokens, self.reduction)


@register_measure("nll")
class NLLMeasure(Measure):
    """How unlikely the model finds the target."""

    def score(self, losses: SentenceLosses) -> Tensor:
        return reduce_tokens(losses.nll, losses.tokens, self.reduction)


@register_measure("file")
@register_measure("frames")
@register_measure("objects")
@register_measure("length")
class HostMeasure(FixedMeasure):
    """A measure that the host counts itself, or reads from the user's file."""

    def of_corpus(self, corpus: Any) -> Tensor:
        return corpus.fixed_difficulty()


def make_measure(name: str, reduction: str) -> Measure | FixedMeasure:
    kind = MEASURES.find(name)
    return kind(reduction) if issubclass(kind, Measure) else kind()


class ScoreTable:
    """The latest score of each training sentence; NaN where there is none yet.

    With `keeps_sums` it also adds up every score that a sentence has had, for its mean over the run (Figure 5).
    """

    def __init__(self, size: int, device: torch.device, keeps_sums: bool = False) -> None:
        self.scores = torch.full((size,), math.nan, device=device)
        self._pending = torch.full((size,), _NOT_SEEN, device=device)
        dtypes = {"totals": torch.float32, "counts": torch.int32} if keeps_sums else {}
        self.sums = {name: torch.zeros(size, dtype=dtype, device=device) for name, dtype in dtypes.items()}

    def record(self, ids: Tensor, scores: Tensor) -> None:
        """Overwrite rows, so that a batch which the host replays counts once. Skip non-finite scores."""
        scores = scores.float()
        self._pending[ids] = scores.clamp(min=0).where(scores.isfinite(), self._pending[ids])

    def merge(self, group: "dist.ProcessGroup | None" = None) -> None:
        """Move the recorded scores into the table. With a group, every rank must call this, and all end up equal."""
        if group is not None:
            dist.all_reduce(self._pending, dist.ReduceOp.MAX, group)
        if self.sums:
            self.sums["totals"] += self._pending.clamp(min=0)
            self.sums["counts"] += self._pending != _NOT_SEEN
        self.scores = self.latest()
        self._pending.fill_(_NOT_SEEN)

    def latest(self) -> Tensor:
        """Return the scores, with this rank's unmerged records. It needs no other rank."""
        return self._pending.where(self._pending != _NOT_SEEN, self.scores)

    def latest_sums(self) -> dict[str, Tensor]:
        """Return each sentence's total and count of scores, with this rank's unmerged records."""
        totals, counts = self.sums.values()
        return {"totals": totals + self._pending.clamp(min=0), "counts": counts + (self._pending != _NOT_SEEN)}


class Sorter:
    """Sorts scores with torch. `kernels.cpu.FastSorter` is faster on a large table."""

    def ascending(self, values: Tensor) -> Tensor:
        return values.sort().values

    def order(self, values: Tensor) -> Tensor:
        """Return the indices that sort the values in ascending order."""
        return values.argsort()


def difficulty(scores: Tensor, normalize: str = "max", sorter: Sorter | None = None) -> Tensor:
    """Turn scores into difficulties in [0, 1]: by Eq. 3 ("max"), or as the share of lower scores ("rank")."""
    if normalize == "max":
        return (scores - scores.min()).div_(scores.max().clamp(min=torch.finfo(scores.dtype).tiny))
    sorter = sorter or Sorter()
    # The scores are looked up in their sorted order: in the corpus's, every search would miss the cache.
    order, ordered = sorter.order(scores), sorter.ascending(scores)
    shares = torch.empty(len(scores), device=scores.device)
    for rows, values in zip(order.split(2**20), ordered.split(2**20), strict=True):
        shares[rows] = torch.searchsorted(ordered, values) / len(scores)
    return shares
