"""The engine: what each batch is asked for, and when the curriculum starts, updates, reports and is saved."""

import logging
import math
import time
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import CCLError
from ..files.records import check_format
from .batch_plan import HOST_NOISES, BatchPlan
from .curriculum import Curriculum, Reading
from .history import History
from .host import Host, Setup
from .loss import SentenceLosses
from .measures import FixedMeasure, make_measure
from .plan import make_plan, warn_of_idle_settings
from .probe import sum_and_count, warn_of_unequal_lengths
from .settings import CCLSettings
from .stages import Stages, make_stages

logger = logging.getLogger(__name__)

STATE_FORMAT = 1


class Engine:
    """Runs the curriculum for a training loop: ask it for a `plan`, `record` the losses, and report each update.

    Args:
        settings: The ccl_* settings.
        setup: The facts of the run.
        host: Scores whole datasets, for prescoring and for the gap. The default settings need none.
        saved: What `state_dict` gave, to resume from.

    Example:
        >>> from ccl_fairseq.core import ConsistencyLoss, RunLength
        >>> engine = Engine(CCLSettings(), Setup(sentences=4, length=RunLength(one_epoch=1, by_max_update=10)))
        >>> plan = engine.plan(torch.arange(4))
        >>> losses = ConsistencyLoss()(torch.randn(plan.views * 4, 6, 50), torch.randint(50, (4, 6)), plan)
        >>> engine.record(plan, losses.sentences)
        >>> engine.after_update(epoch=1, epoch_ended=True)
        >>> engine.logged_values()["competence"]
        0.125
    """

    def __init__(
        self, settings: CCLSettings, setup: Setup, host: Host | None = None, saved: dict[str, Any] | None = None
    ) -> None:
        settings.check()
        self._settings, self._setup, self._host = settings, setup, host or Host()
        self._device = torch.device(setup.device)
        self.alpha = setup.default_alpha if settings.ccl_alpha is None else settings.ccl_alpha
        self._validation_at: dict[int, Mapping[str, Any]] = {}  # the latest, by its update
        state = saved or {}
        self.num_updates: int = state.get("num_updates", 0)
        self._open_epoch: int | None = state.get("open_epoch")  # trained in, and its end not yet acted on
        options = {"device": self._device, "group": setup.group, "seed": setup.seed, "sorter": setup.sorter}
        self.curriculum, self.stages = (
            self._restore_curriculum(saved, **options) if saved else self._build_curriculum(**options)
        )
        self._prescore_pending = state.get("prescore_pending", not saved and self.curriculum.plan.prescore)
        self._check_settings_suit_run()
        self._history = History(None if setup.folder is None else Path(setup.folder), saved)
        self._started = time.monotonic() - state.get("elapsed_seconds", 0.0)
        self._described = {**setup.description, "alpha": self.alpha, "alpha_warmup": settings.ccl_alpha_warmup}
        if settings.ccl_strength is not None:
            self._described["strength"] = settings.ccl_strength
        if not saved:
            self._prescore_if_pending()

    def plan(self, ids: Tensor) -> BatchPlan:
        """Return the plan for a batch of the sentences with these ids."""
        alpha = 0.0 if self.num_updates < self._settings.ccl_alpha_warmup else self.alpha
        plan = self.curriculum.plan_batch(ids, self.num_updates, alpha, self.stages)
        for name, off in HOST_NOISES.items():
            if getattr(plan, name) != off and (obstacle := self._setup.obstacle_to(name)):
                raise CCLError(f"The plan sets {name}, which cannot be done here: {obstacle}.")
        return plan

    def record(self, plan: BatchPlan, losses: SentenceLosses) -> None:
        """Record a batch's losses as scores. A sentence without a second, different view keeps its old CL loss."""
        if plan.views == 1 or plan.scales_noise:
            is_measured = torch.full_like(losses.cl, plan.views - 1) * plan.noise > 0
            losses = losses._replace(cl=losses.cl.where(is_measured, torch.nan))
        self.curriculum.record(plan.ids, losses)

    def after_update(self, epoch: int, epoch_ended: bool, may_save: bool = True) -> None:
        """Count a step of the optimiser, and update the curriculum if that is due. Epochs count from 1.

        Call it before validating or saving. `may_save=False` says that no checkpoint follows at once, and spares the
        ranks an exchange of their scores.
        """
        self.num_updates += 1
        self._open_epoch = epoch
        if self._setup.group is not None and may_save:
            self.curriculum.merge()
        if epoch_ended or self.curriculum.plan.is_due(self.num_updates):
            self._update_curriculum(epoch_ended)
        elif self._has_reached_max_update():
            self._add_provisional_row()

    def enter_epoch(self, epoch: int) -> None:
        """Close the previous epoch if its last update was skipped, as on an fp16 overflow. Call it before a batch."""
        if self._open_epoch not in (None, epoch):
            self._update_curriculum(epoch_ended=True)
        self._open_epoch = epoch

    def catch_up(self, epoch_ended: bool = False) -> None:
        """Bring the history and the first rank's table of scores up to date, since the run may stop here."""
        if epoch_ended and self._open_epoch is not None:
            self._update_curriculum(epoch_ended=True)
        elif not self._history_has_this_update():
            self._add_provisional_row()

    def after_validation(self, scores: Mapping[str, Any]) -> None:
        """Keep the host's own scores, such as `loss` and `bleu`, for the history and the report."""
        self._validation_at = {self.num_updates: dict(scores)}
        values = {f"valid_{key}": float(score) if abs(score) < math.inf else None for key, score in scores.items()}
        self._history.add_validation({"num_updates": self.num_updates, "elapsed_seconds": self._wall_time(), **values})
        if self._history_has_this_update():
            self._history.amend_last(**values)

    def stop_early(self, remedy: str = "stop later") -> None:
        """Mark a run as finished before its limit, after `catch_up`."""
        if self.stages.values_at(self.num_updates) != self.stages.values_at(self.stages.updates or 0):
            logger.warning("Early stopping came before the last stage, where the model is at its best; %s.", remedy)
        self._history.amend_last(finished=True)
        if self.curriculum.plan.schedule != "off" and not self.curriculum.plan.has_ended(self.num_updates):
            logger.warning(
                "Early stopping came at update %d, before the curriculum's end, so the unbiased stage never ran; "
                "lower --ccl-duration or %s.",
                self.num_updates,
                remedy,
            )

    def set_length(self, updates: int) -> None:
        """Change the length of a run in progress, and fit its stages to that. The weights keep their duration."""
        self._setup = replace(self._setup, length=self._setup.length._replace(by_max_update=updates))
        self.stages = make_stages(self._settings, self._setup)
        if self._has_reached_max_update() and self._history_has_this_update():
            self._history.amend_last(finished=True)  # this update's row was written while the run was still to go on

    def logged_values(self) -> dict[str, float]:
        """Return the latest mean CL losses, and the competence and mean weight that are in force."""
        values = {key: row[key] for row in self._history.rows[-1:] for key in ("train_cl", "valid_cl")}
        values.update(competence=self.curriculum.competence, mean_weight=self.curriculum.mean_weight(self.num_updates))
        return {key: value for key, value in values.items() if value is not None}

    def state_dict(self) -> dict[str, Any]:
        """Return the state to save with the model and give back as `saved`. It holds no class of this package."""
        return {
            "format": STATE_FORMAT,
            "num_updates": self.num_updates,
            "elapsed_seconds": time.monotonic() - self._started,
            "curriculum": self.curriculum.state_dict(),
            **self._history.state_dict(),
            "open_epoch": self._open_epoch,
            "prescore_pending": self._prescore_pending,
            **self._saved_stages(),
        }

    def _saved_stages(self) -> dict[str, Any]:
        return {"stages": self.stages.state_dict()} if self.stages else {}

    def _build_curriculum(self, **options: Any) -> tuple[Curriculum, Stages]:
        setup = self._setup
        plan = make_plan(self._settings, setup.length, setup.pretrained)
        measure = make_measure(plan.difficulty, plan.reduction)
        fixed = measure.of_corpus(self._host) if isinstance(measure, FixedMeasure) else None
        return Curriculum(plan, setup.sentences, fixed, **options), make_stages(self._settings, setup)

    def _restore_curriculum(self, saved: dict[str, Any], **options: Any) -> tuple[Curriculum, Stages]:
        check_format("The checkpoint's curriculum", saved.get("format"), STATE_FORMAT)
        curriculum = Curriculum.from_state_dict(saved["curriculum"], self._setup.sentences, **options)
        stages = Stages.from_state_dict(saved.get("stages", {}))
        curriculum.plan.check_resumable_with(self._settings)
        stages.check_resumable_with(self._settings)
        logger.info("Resumed the curriculum at update %d, with its saved %s.", self.num_updates, curriculum.plan)
        if stages.curves and stages.updates not in (None, self._setup.length.total):
            logger.warning("The stages keep the length that the run began with, %d updates.", stages.updates)
        return curriculum, stages

    def _check_settings_suit_run(self) -> None:
        plan = self.curriculum.plan
        if self._host.score_validation_set() is None:
            if self.curriculum.schedule.needs_validation:
                raise CCLError(
                    f"The {plan.schedule} schedule measures the CL loss on a validation set; give an eval_dataset, "
                    "or in a loop of your own a host with score_validation_set."
                )
        elif plan.reduction == "sum" and (lengths := self._host.mean_target_lengths()):
            warn_of_unequal_lengths(*lengths)
        warn_of_idle_settings(plan, self._settings, self._setup.length)

    def _prescore_if_pending(self) -> None:
        if not self._prescore_pending:
            return
        if not self._host.views_differ():
            logger.info("The adapter is still 0, so its dropout changes nothing; prescoring waits for it to move.")
            return
        self._prescore_pending = False
        logger.info("Prescoring %d training sentences.", self._setup.sentences)
        for ids, losses in self._host.score_training_set():
            self.curriculum.record(ids, losses)
        valid_cl = self._measure_valid_cl() if self.curriculum.schedule.needs_validation else None
        logger.info("Prescored: %s", self.curriculum.update(0, valid_cl).summary())

    def _update_curriculum(self, epoch_ended: bool) -> None:
        self._prescore_if_pending()
        was_last = epoch_ended and self._open_epoch is not None and self._host.is_last_epoch(self._open_epoch)
        reading = self.curriculum.update(self.num_updates, self._measure_valid_cl())
        logger.info("Curriculum at epoch %s, update %d: %s", self._open_epoch, self.num_updates, reading.summary())
        self._add_history_row(reading, provisional=False, finished=self._has_reached_max_update() or was_last)
        if epoch_ended:
            self._open_epoch = None

    def _add_provisional_row(self) -> None:
        """Write a history row that changes no weight, for a run that may stop between two curriculum updates."""
        reading = self.curriculum.preview(self.num_updates, self._measure_valid_cl())
        self._add_history_row(reading, provisional=True, finished=self._has_reached_max_update())
        if self.num_updates in self._validation_at:  # the validation came before its row
            self.after_validation(self._validation_at[self.num_updates])

    def _add_history_row(self, reading: Reading, **status: bool) -> None:
        row = {"epoch": self._open_epoch, "num_updates": self.num_updates, **reading._asdict(), **status}
        settings = {**self._described, **self._saved_stages(), "seed": self._setup.seed, **asdict(self.curriculum.plan)}
        self._history.add({**row, "elapsed_seconds": self._wall_time(), "settings": settings})

    def _history_has_this_update(self) -> bool:
        return any(row["num_updates"] == self.num_updates for row in self._history.rows[-1:])

    def _wall_time(self) -> float:
        return round(time.monotonic() - self._started, 1)

    def _has_reached_max_update(self) -> bool:
        limit = self._setup.length.by_max_update
        return limit is not None and self.num_updates >= limit

    def _is_valid_cl_due(self) -> bool:
        """Return whether to measure valid_cl now. Stages without weights do so only once in each tenth of the run."""
        if not self.stages.has_two_views:
            return False
        if not (self.stages and self.stages.updates and self.curriculum.plan.schedule == "off"):
            return True
        rows = (row for row in reversed(self._history.rows) if row["valid_cl"] is not None and not row["provisional"])
        last = next((row["num_updates"] for row in rows), 0)
        return not last or self.num_updates * 10 // self.stages.updates > last * 10 // self.stages.updates

    def _measure_valid_cl(self) -> float | None:
        """Return a validation sentence's mean CL loss over all ranks, or None if it is not measured now."""
        if not self._is_valid_cl_due() or (scores := self._host.score_validation_set()) is None:
            return None
        terms = torch.zeros(2, dtype=torch.float64, device=self._device)
        for _, losses in scores:
            terms += sum_and_count(losses, self.curriculum.plan.reduction)
        if self._setup.group is not None:
            torch.distributed.all_reduce(terms, group=self._setup.group)
        total, count = terms.tolist()
        return total / count if count else None


def check_state(state: dict[str, Any] | None, num_updates: int, remedy: str) -> dict[str, Any]:
    """Return an engine's saved state, or refuse one that is missing or belongs to another update."""
    if state is not None:
        check_format("The checkpoint's curriculum", state.get("format"), STATE_FORMAT)
    if state is None or state["num_updates"] != num_updates:
        raise CCLError(f"The checkpoint holds no curriculum for its update {num_updates}; {remedy}.")
    return state
