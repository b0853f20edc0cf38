"""The curriculum: from recorded losses to the next weights."""

from dataclasses import asdict
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import CCLError
from .batch_plan import BatchPlan
from .history import HEAVIEST, QUANTILES
from .loss import SentenceLosses
from .measures import Measure, ScoreTable, Sorter, difficulty, make_measure
from .plan import Plan
from .schedules import SCHEDULES, Moment, Schedule
from .stages import Stages

_CPU = torch.device("cpu")
_UNSCORED_DIFFICULTY = 0.5


class Reading(NamedTuple):
    """The curriculum's statistics at one update, as a history row records them."""

    train_cl: float | None
    valid_cl: float | None
    gap: float | None
    competence: float | None
    mean_weight: float
    curriculum_ended: bool
    scored: int
    difficulty_quantiles: list[float]
    weight_quantiles: list[float]
    weight_of_heaviest: float | None

    def summary(self) -> str:
        values = {key: getattr(self, key) for key in ("train_cl", "valid_cl", "gap", "competence", "mean_weight")}
        return ", ".join(f"{key} {value:.4f}" for key, value in values.items() if value is not None)


class Curriculum:
    """The table of scores and the weights that follow from it. `Engine` decides when it is updated.

    `fixed` holds a score for each sentence, for the measures that do not depend on the model.
    With a `group`, all its ranks must call `merge`, `preview` and `update` together.

    Example:
        >>> curriculum = Curriculum(Plan("linear", duration=100), size=3)
        >>> cl = torch.tensor([1.0, 2.0, 4.0])
        >>> curriculum.record(torch.arange(3), SentenceLosses(cl, nll=cl, tokens=torch.ones(3)))
        >>> curriculum.update(num_updates=25, valid_cl=None).competence
        0.25
        >>> curriculum.weights(torch.arange(3), num_updates=25)
        tensor([1.1170, 1.7183, 0.6487])
    """

    def __init__(
        self,
        plan: Plan,
        size: int,
        fixed: Tensor | None = None,
        device: torch.device = _CPU,
        group: "dist.ProcessGroup | None" = None,
        *,
        seed: int = 1,
        sorter: Sorter | None = None,
    ) -> None:
        self.plan = plan
        self.schedule = SCHEDULES.find(plan.schedule)()
        self._seed, self._sorter = seed, sorter or Sorter()
        self._latest_cl: list[float | None] = [None, None]  # in training and in validation
        # Difficulties are kept only for a schedule that can read them: for 100 million sentences they take 400 MB.
        adjusts = type(self.schedule).adjust is not Schedule.adjust
        self._difficulties = torch.full((size,), _UNSCORED_DIFFICULTY, device=device) if adjusts else None
        self.competence = None if plan.schedule == "off" else 0.0
        self._mean_weight = 1.0
        self._group = group
        self._weights = torch.ones(size, device=device)
        measures = {name: make_measure(name, plan.reduction) for name in ("cl", plan.difficulty)}
        self._measures = {name: measure for name, measure in measures.items() if isinstance(measure, Measure)}
        self._tables = {name: ScoreTable(size, device, keeps_sums=name == "cl") for name in self._measures}
        self._fixed = None if fixed is None else fixed.to(device, torch.float32)
        if self._fixed is not None and self._fixed.min() == self._fixed.max():
            raise CCLError(
                f"All sentences have the same difficulty ({plan.difficulty}), so all would get the same weight; "
                "choose another --ccl-difficulty or --ccl-difficulty-file."
            )

    def weights(self, ids: Tensor, num_updates: int) -> Tensor:
        """Return the loss weights of the sentences `ids`, which are 1 once the curriculum has ended."""
        if self.plan.has_ended(num_updates):
            return self._weights.new_ones(len(ids))
        return self._weights[ids]

    def plan_batch(self, ids: Tensor, num_updates: int, alpha: float, stages: Stages | None = None) -> BatchPlan:
        """Return a batch's plan: its sentences' weights, changed by the stages and then by the schedule."""
        batch = BatchPlan(ids, self.weights(ids, num_updates), alpha, num_updates=num_updates)
        if stages is not None:
            stages.adjust(batch)
        if self._difficulties is not None:
            batch.difficulty = self._difficulties[ids]
            returned = self.schedule.adjust(batch, self._moment_for_schedule(num_updates, *self._latest_cl))  # type: ignore[func-returns-value]
            if returned is not None and returned is not batch:
                raise CCLError(f"The schedule {self.plan.schedule} returned a new plan; change the given one in place.")
            batch.settle()
        return batch

    def mean_weight(self, num_updates: int) -> float:
        return 1.0 if self.plan.has_ended(num_updates) else self._mean_weight

    def record(self, ids: Tensor, losses: SentenceLosses) -> None:
        """Score the sentences `ids` by their losses, under each measure of difficulty."""
        for name, table in self._tables.items():
            table.record(ids, self._measures[name].of_batch(losses))

    def merge(self) -> None:
        """Move the scores that every rank has recorded into the tables."""
        for table in self._tables.values():
            table.merge(self._group)

    def update(self, num_updates: int, valid_cl: float | None) -> Reading:
        """Set the competence and the weights that hold until the next update."""
        reading, self._weights = self._compute_weights(num_updates, valid_cl, self._difficulties)
        self._latest_cl = [reading.train_cl, reading.valid_cl]
        self.competence, self._mean_weight = reading.competence, reading.mean_weight
        return reading

    def preview(self, num_updates: int, valid_cl: float | None) -> Reading:
        """Return the statistics that `update` would give now, without changing any weight."""
        return self._compute_weights(num_updates, valid_cl, None)[0]

    def _compute_weights(self, num_updates: int, valid_cl: float | None, kept: Tensor | None) -> tuple[Reading, Tensor]:
        """Return the statistics and every sentence's weight, and write the difficulties into `kept`."""
        self.merge()
        scored = ~self._tables["cl"].scores.isnan()
        cl = _select(self._tables["cl"].scores, scored)
        if len(cl) and cl.max() == 0:
            raise CCLError(
                "Every CL loss is 0, so the two views never differed: the model has no --dropout, or ignores its input."
            )
        train_cl = _mean_in_fp64(cl) if len(cl) else None
        competence = self._scheduled_competence(num_updates, train_cl, valid_cl)
        ended = self.plan.has_ended(num_updates)

        scores = self._tables[self.plan.difficulty].scores if self._fixed is None else self._fixed
        # A schedule that adjusts its batches may leave the CL loss out, and another measure does without it.
        scored = ~scores.isnan() & (scored | (self._difficulties is not None))
        scores = _select(scores, scored)
        difficulties = difficulty(scores, self.plan.normalize, self._sorter) if len(scores) else scores
        if kept is not None:
            kept.masked_scatter_(scored, difficulties)
        if competence is None or ended or not len(difficulties):
            scored_weights = torch.ones_like(difficulties)
        else:
            scored_weights = self._scheduled_weights(competence, difficulties, num_updates)
        weights = scored_weights
        if len(scores) < len(scored):
            weights = torch.ones_like(self._weights).masked_scatter_(scored, scored_weights)
        difficulty_quantiles = _quantiles_of_sorted(self._sorter.ascending(difficulties))  # one sorted copy at a time
        by_weight = self._sorter.ascending(scored_weights)
        reading = Reading(
            train_cl=train_cl,
            valid_cl=valid_cl,
            gap=None if train_cl is None or valid_cl is None else valid_cl - train_cl,
            competence=competence,
            mean_weight=_mean_in_fp64(scored_weights) if len(difficulties) else 1.0,
            curriculum_ended=ended,
            scored=len(difficulties),
            difficulty_quantiles=difficulty_quantiles,
            weight_quantiles=_quantiles_of_sorted(by_weight),
            weight_of_heaviest=_weight_of_heaviest(by_weight),
        )
        return reading, weights

    def _scheduled_competence(self, num_updates: int, train_cl: float | None, valid_cl: float | None) -> float | None:
        competence = self.schedule.competence(self._moment_for_schedule(num_updates, train_cl, valid_cl))
        if competence is not None and not 0 <= competence <= 1:
            raise CCLError(f"The schedule {self.plan.schedule} gave the competence {competence}; it must be in [0, 1].")
        return self.competence if competence is None else float(competence)

    def _moment_for_schedule(self, num_updates: int, train_cl: float | None, valid_cl: float | None) -> Moment:
        return Moment(num_updates, self.plan.duration, self.competence, train_cl, valid_cl, self.plan.t_max)

    def _scheduled_weights(self, competence: float, difficulties: Tensor, num_updates: int) -> Tensor:
        weights = self.schedule.weights(competence, difficulties).to(difficulties)
        if weights.shape != difficulties.shape or not 0 <= weights.min() <= weights.max() < torch.inf:
            raise CCLError(f"The schedule {self.plan.schedule} must give each sentence a weight of at least 0.")
        if not self.plan.shuffle_weights:
            return weights
        # Its own generator: every rank draws the same order, and training's stream is untouched.
        generator = torch.Generator().manual_seed(((self._seed - 1) * 1_000_003 + num_updates) % 2**32)
        return weights[torch.randperm(len(weights), generator=generator).to(weights.device)]

    def state_dict(self) -> dict[str, Any]:
        """Return the state as tensors, numbers and strings, so that opening a checkpoint needs no class of ours."""
        return {
            "plan": asdict(self.plan),
            "competence": self.competence,
            "mean_weight": self._mean_weight,
            "weights": self._weights,
            "scores": {name: table.latest() for name, table in self._tables.items()},
            "cl_sums": self._tables["cl"].latest_sums(),
            "fixed": self._fixed,
            "latest_cl": self._latest_cl,
            "difficulties": self._difficulties,
        }

    @classmethod
    def from_state_dict(
        cls,
        state: dict[str, Any],
        size: int,
        device: torch.device = _CPU,
        group: "dist.ProcessGroup | None" = None,
        **options: Any,
    ) -> "Curriculum":
        if len(state["weights"]) != size:
            raise CCLError(
                f"The checkpoint's curriculum has {len(state['weights']):,} sentences and the training set has "
                f"{size:,}; resume on the same data, or start a new run from its model."
            )
        curriculum = cls(Plan(**state["plan"]), size, state["fixed"], device, group, **options)
        curriculum.competence, curriculum._mean_weight = state["competence"], state["mean_weight"]
        curriculum._weights.copy_(state["weights"])
        for name, table in curriculum._tables.items():
            table.scores.copy_(state["scores"][name])
        for name, sums in curriculum._tables["cl"].sums.items():
            sums.copy_(state["cl_sums"][name])
        curriculum._latest_cl = state.get("latest_cl", [None, None])
        if curriculum._difficulties is not None and state.get("difficulties") is not None:
            curriculum._difficulties.copy_(state["difficulties"])
        return curriculum


def mean_cl_of_run(state: dict[str, Any]) -> Tensor:
    """Return each sentence's mean CL loss so far, from a curriculum's `state_dict`. NaN if it was never seen."""
    return state["cl_sums"]["totals"] / state["cl_sums"]["counts"]


def _select(values: Tensor, mask: Tensor) -> Tensor:
    """Return values[mask], with no copy if the mask is all true: for 100 million sentences a copy takes 1.2 GB."""
    return values if mask.all() else values[mask]


def _mean_in_fp64(values: Tensor) -> float:
    """Return the mean in fp64, without an fp64 copy of the whole tensor."""
    return torch.stack([part.sum(dtype=torch.float64) for part in values.split(2**22)]).sum().item() / len(values)


def _quantiles_of_sorted(ordered: Tensor) -> list[float]:
    # torch.quantile refuses more than 16 million values.
    return ordered[[round(share * (len(ordered) - 1)) for share in QUANTILES]].tolist() if len(ordered) else []


def _weight_of_heaviest(ordered: Tensor) -> float | None:
    """Return the share of all the weight that the heaviest sentences hold, from the sorted weights."""
    count = int(HEAVIEST * len(ordered))
    if not count or not ordered[-1]:
        return None
    return _mean_in_fp64(ordered[-count:]) * count / (_mean_in_fp64(ordered) * len(ordered))
