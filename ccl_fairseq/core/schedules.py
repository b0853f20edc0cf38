"""Schedules: how competence grows, and what follows from it for each batch.

MERGED: Competence (Eq. 4), and the weight that it gives a sentence (Eq. 5).
"""

import math
from typing import ClassVar, NamedTuple

from torch import Tensor

from .batch_plan import BatchPlan
from .registry import Registry
from .settings import check_choice


def gap_competence(train_cl: float, valid_cl: float, t_max: float) -> float:
    """Eq. 4. The floor is ours: without it the weights could turn negative."""
    return min(1.0, max(0.0, (valid_cl - train_cl) / t_max))


def timed_competence(schedule: str, num_updates: int, duration: int) -> float:
    """The `linear` and `sqrt` schedules, after Platanios et al. (2019)."""
    check_choice("ccl_schedule", schedule, ("linear", "sqrt"))
    share = min(1.0, num_updates / duration)
    return math.sqrt(share) if schedule == "sqrt" else share


def weight(competence: float, difficulty: Tensor) -> Tensor:
    """Eq. 5: exp(1 - |C - S|) - 1."""
    return (competence - difficulty).abs_().neg_().add_(1).expm1_()  # in place, for a table of 100 million


class Moment(NamedTuple):
    """Where a run stands, as a schedule sees it.

    Attributes:
        num_updates: The updates made so far.
        duration: The update at which the curriculum ends.
        competence: The competence in force.
        train_cl: The training sentences' mean CL loss at the curriculum's latest update; None before the first.
        valid_cl: The same of the validation set; None without one.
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
        """From 0 at the start to 1 at the curriculum's end, and 1 after it."""
        return timed_competence("linear", self.num_updates, self.duration) if self.duration else 0.0


class Schedule:
    """Override any of the three methods. Keep no state of your own, and a resumed run equals an unbroken one.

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
        """A number in [0, 1], at each update of the curriculum. None keeps the one in force."""
        return now.progress

    def weights(self, competence: float, difficulty: Tensor) -> Tensor:
        """A weight for each difficulty, at the same moments. By default Eq. 5, which peaks where the two are equal."""
        return weight(competence, difficulty)

    def adjust(self, plan: BatchPlan, now: Moment) -> None:
        """Change a batch's plan in place. It is called for every batch, after the curriculum's end too."""


SCHEDULES = Registry("--ccl-schedule", Schedule)
register_schedule = SCHEDULES.register


@register_schedule("gap")
class GapSchedule(Schedule):
    """The paper's: competence follows the gap between the CL losses of validation and training."""

    normalize, needs_validation = "max", True

    def competence(self, now: Moment) -> float | None:
        if now.t_max is None or now.train_cl is None or now.valid_cl is None:
            return None  # a side of the gap had no finite score
        return gap_competence(now.train_cl, now.valid_cl, now.t_max)


@register_schedule("linear")
class LinearSchedule(Schedule):
    """Competence is the share of the curriculum's updates that have been made."""


@register_schedule("sqrt")
class SqrtSchedule(Schedule):
    """Competence is the square root of that share, and so leaves the easy sentences sooner."""

    def competence(self, now: Moment) -> float | None:
        return timed_competence("sqrt", now.num_updates, now.duration) if now.duration else None


@register_schedule("off")
class NoSchedule(Schedule):
    """No competence, and so every weight is 1: plain consistency learning."""

    normalize = "max"

    def competence(self, now: Moment) -> float | None:
        return None
