"""Competence (Eq. 4), and the weight that it gives a sentence (Eq. 5)."""

import math

from torch import Tensor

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
