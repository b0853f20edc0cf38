"""A trial that lets the paper's gap set the stages: the more the model memorises, the more noise it meets."""

import torch
from torch import Tensor

from ccl_fairseq.core import BatchPlan, Schedule, register_schedule
from ccl_fairseq.core.schedules import Moment

# The gap's share of the validation CL loss at which the noise is full. R-Drop reaches it a third of the way in.
FULL = 0.25


@register_schedule("gap_sets_noise")
class GapSetsNoise(Schedule):
    needs_validation = True

    def competence(self, now: Moment) -> float | None:
        if now.train_cl is None or not now.valid_cl:
            return None
        reading = min(1, max(0, (1 - now.train_cl / now.valid_cl) / FULL))
        return (reading + (now.competence or 0)) / 2  # noise lowers the next reading, and would otherwise swing

    def weights(self, competence: float, difficulty: Tensor) -> Tensor:
        return torch.ones_like(difficulty)

    def adjust(self, plan: BatchPlan, now: Moment) -> None:
        # After the curriculum's end, the run finishes on the clean task, as the recipe does.
        memorising = (now.competence or 0) if now.progress < 1 else 0
        plan.reversed, plan.swapped = 0.5 * memorising, 0.3 * memorising
