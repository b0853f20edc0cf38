"""Schedules: how competence grows (Eq. 4), and the weight that it gives a sentence (Eq. 5)."""

import math
from typing import ClassVar, NamedTuple

from torch import Tensor

from .batch_plan import BatchPlan
from .registry import Registry


class Moment(NamedTuple):
    """Where a run stands, as a schedule sees it.

    Attributes:
        num_updates: The updates made so far.
        duration: The update at which the curriculum ends.
        competence: The competence in force.
        train_cl: The training sentences' mean CL loss at the curriculum's latest update; None before the first.
        valid_cl: The validation set's mean CL loss then; None without one.
        t_max: The gap between the two at which the paper's competence is 1.

    Example:
        >>> Moment(num_updates=20, duration=80).progress
        0.25
    """

    num_updates: int
    duration: int | None
    competence: float | None = None
    train_cl: float | None = None
    valid_cl: float | None = None
    t_max: float | None = None

    @property
    def progress(self) -> float:
        """The share of the curriculum that has passed: from 0 at the start to 1 at its end, and 1 after it."""
        return min(1.0, self.num_updates / self.duration) if self.duration else 0.0


class Schedule:
    """A rule for the competence, the weights and each batch's plan.

    Override any of the three methods. Keep no state of your own, and a resumed run equals an unbroken one.

    Attributes:
        normalize: The default of --ccl-normalize: "rank" or "max".
        needs_validation: Whether to refuse a run that cannot measure `valid_cl`.

    Example:
        >>> @register_schedule("squared")
        ... class Squared(Schedule):
        ...     def competence(self, now):
        ...         return now.progress**2
    """

    normalize: ClassVar[str] = "rank"
    needs_validation: ClassVar[bool] = False

    def competence(self, now: Moment) -> float | None:
        """Return the competence in [0, 1], at each curriculum update. None keeps the one in force."""
        return now.progress

    def weights(self, competence: float, difficulty: Tensor) -> Tensor:
        """Return a weight for each difficulty S, at each curriculum update. By default Eq. 5: exp(1 - |C - S|) - 1."""
        return (competence - difficulty).abs_().neg_().add_(1).expm1_()  # in place, for a table of 100 million

    def adjust(self, plan: BatchPlan, now: Moment) -> None:
        """Change a batch's plan in place. It is called for every batch, after the curriculum's end too."""


SCHEDULES = Registry("--ccl-schedule", Schedule)
register_schedule = SCHEDULES.register


@register_schedule("gap")
class GapSchedule(Schedule):
    """The paper's curriculum (Eq. 4): competence follows the gap between the CL losses of validation and training."""

    normalize, needs_validation = "max", True

    def competence(self, now: Moment) -> float | None:
        """Return (valid_cl - train_cl) / T_max within [0, 1], or None until all three are known."""
        if now.t_max is None or now.train_cl is None or now.valid_cl is None:
            return None  # a side of the gap had no finite score
        # The paper has no floor, without which the weights could turn negative.
        return min(1.0, max(0.0, (now.valid_cl - now.train_cl) / now.t_max))


@register_schedule("linear")
class LinearSchedule(Schedule):
    """The linear curriculum, after Platanios et al. (2019): competence is the share of the duration that has passed."""


@register_schedule("sqrt")
class SqrtSchedule(Schedule):
    """A curriculum whose competence is the square root of the linear one, and so leaves the easy sentences sooner."""

    def competence(self, now: Moment) -> float | None:
        return math.sqrt(now.progress) if now.duration else None


@register_schedule("off")
class NoSchedule(Schedule):
    """Plain consistency learning: there is no competence, and every weight is 1."""

    normalize = "max"

    def competence(self, now: Moment) -> float | None:
        return None
