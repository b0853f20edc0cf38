"""The engine: what each batch is asked for, and when the curriculum starts, updates, reports and is saved."""

import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..errors import CCLError
from .batch_plan import HOST_NOISES, BatchPlan
from .curriculum import Curriculum
from .history import History
from .host import Host, Setup
from .loss import SentenceLosses
from .measures import FixedMeasure, make_measure
from .plan import make_plan, warn_of_idle_stages
from .probe import mean_cl, warn_of_unequal_lengths
from .progress import Progress, check_format
from .settings import CCLSettings
from .stages import Stages, make_stages

logger = logging.getLogger(__name__)


class _NoHost(Host):
    pass


class Engine:
    """The whole method but the model. Ask it for a `plan`, `record` the losses, and tell it of each update.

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
        self._settings, self._setup, self._host = settings, setup, host or _NoHost()
        self._device = torch.device(setup.device)
        self.alpha = setup.default_alpha if settings.ccl_alpha is None else settings.ccl_alpha
        self.num_updates: int = saved["num_updates"] if saved else 0
        self.curriculum = self._resumed_curriculum(saved) if saved else self._new_curriculum()
        self.stages = self._resumed_stages(saved) if saved else self._new_stages()
        # It has been trained in, and its end has not been acted on.
        self._open_epoch: int | None = saved.get("open_epoch") if saved else None
        self._prescore_pending = saved.get("prescore_pending", False) if saved else self.curriculum.plan.prescore
        self._scores_of_update: dict[int, dict[str, Any]] = {}
        self._check_run()

        history = History(None if setup.folder is None else Path(setup.folder), saved)
        described = {**setup.description, "alpha": self.alpha, "alpha_warmup": settings.ccl_alpha_warmup}
        if settings.ccl_strength is not None:
            described["strength"] = settings.ccl_strength
        if self.stages:
            described["stages"] = self.stages.state_dict()
        elapsed = saved["elapsed_seconds"] if saved else 0.0
        self._progress = Progress(self.curriculum, history, self._probe, {**described, "seed": setup.seed}, elapsed)
        if not saved:
            self._prescore_if_pending()

    def plan(self, ids: Tensor) -> BatchPlan:
        """How to train on the sentences with these ids."""
        alpha = 0.0 if self.num_updates < self._settings.ccl_alpha_warmup else self.alpha
        plan = self.curriculum.plan_batch(ids, self.num_updates, alpha, self.stages)
        for name, off in HOST_NOISES.items():
            if getattr(plan, name) != off and (obstacle := self._setup.obstacle_to(name)):
                raise CCLError(f"The plan sets {name}, which cannot be done here: {obstacle}.")
        return plan

    def record(self, plan: BatchPlan, losses: SentenceLosses) -> None:
        """Take in the batch's losses. A sentence whose second view was left out or unchanged keeps its CL loss."""
        if plan.views == 1 or plan.scales_noise:
            is_measured = torch.full_like(losses.cl, plan.views - 1) * plan.noise > 0
            losses = losses._replace(cl=losses.cl.where(is_measured, torch.nan))
        self.curriculum.record(plan.ids, losses)

    def after_update(self, epoch: int, epoch_ended: bool, may_save: bool = True) -> None:
        """Call it after each step of the optimiser, before validating or saving. Epochs count from 1.

        `may_save=False` spares the ranks an exchange of their scores, when no checkpoint can follow at once.
        """
        self.num_updates += 1
        self._open_epoch = epoch
        if self._setup.group is not None and may_save:
            self.curriculum.merge()
        if epoch_ended or self.curriculum.plan.is_due(self.num_updates):
            self._update(epoch_ended)
        elif self._is_at_limit():
            self._preview()

    def enter_epoch(self, epoch: int) -> None:
        """For a host that may skip an epoch's last update, as fp16 does on an overflow: call it before each batch."""
        if self._open_epoch not in (None, epoch):
            self._update(epoch_ended=True)
        self._open_epoch = epoch

    def catch_up(self, epoch_ended: bool = False) -> None:
        """Bring the history and the first rank's table up to date, at a moment that may be the run's last."""
        if epoch_ended and self._open_epoch is not None:
            self._update(epoch_ended=True)
        elif not self._progress.has_row_for(self.num_updates):
            self._preview()

    def after_validation(self, scores: Mapping[str, Any]) -> None:
        """Keep the host's own scores, such as `loss` and `bleu`, for the history and the report."""
        self._scores_of_update = {self.num_updates: dict(scores)}
        self._progress.add_validation(self.num_updates, dict(scores))

    def stop_early(self, remedy: str = "stop later") -> None:
        """Mark a run as finished before its limit, after `catch_up`."""
        if self.stages.values_at(self.num_updates) != self.stages.values_at(self.stages.updates or 0):
            logger.warning("Early stopping came before the last stage, where the model is at its best; %s.", remedy)
        self._progress.stop_early(self.num_updates, remedy)

    def logged_values(self) -> dict[str, float]:
        """The latest CL losses, the competence and the mean weight."""
        return self._progress.logged_values(self.num_updates)

    def state_dict(self) -> dict[str, Any]:
        """Tensors, numbers and strings only. Save it with the model, and give it back as `saved`."""
        own: dict[str, Any] = {"open_epoch": self._open_epoch, "prescore_pending": self._prescore_pending}
        if self.stages:
            own["stages"] = self.stages.state_dict()
        return {**self._progress.state_dict(self.num_updates), **own}

    def _new_curriculum(self) -> Curriculum:
        setup = self._setup
        plan = make_plan(self._settings, setup.length, setup.pretrained)
        measure = make_measure(plan.difficulty, plan.reduction)
        fixed = measure.of_corpus(self._host) if isinstance(measure, FixedMeasure) else None
        return Curriculum(plan, setup.sentences, fixed, self._device, setup.group, seed=setup.seed, sorter=setup.sorter)

    def _resumed_curriculum(self, saved: dict[str, Any]) -> Curriculum:
        setup = self._setup
        check_format(saved)
        curriculum = Curriculum.from_state_dict(
            saved["curriculum"], setup.sentences, self._device, setup.group, seed=setup.seed, sorter=setup.sorter
        )
        curriculum.plan.check_resumable_with(self._settings)
        logger.info("Resumed the curriculum at update %d, with its saved %s.", self.num_updates, curriculum.plan)
        return curriculum

    def _new_stages(self) -> Stages:
        setup = self._setup
        return make_stages(self._settings, setup.length, setup.sentences, setup.pretrained, setup.obstacle_to)

    def _resumed_stages(self, saved: dict[str, Any]) -> Stages:
        stages = Stages.from_state_dict(saved.get("stages", {}))
        stages.check_resumable_with(self._settings)
        if stages.curves and stages.updates not in (None, self._setup.length.total):
            logger.warning("The stages keep the length that the run began with, %d updates.", stages.updates)
        return stages

    def _check_run(self) -> None:
        plan = self.curriculum.plan
        if self._host.score_validation_set() is None:
            if self.curriculum.schedule.needs_validation:
                raise CCLError(
                    f"The {plan.schedule} schedule measures the CL loss on a validation set; give an eval_dataset, "
                    "or in a loop of your own a host with score_validation_set."
                )
        elif plan.reduction == "sum" and (lengths := self._host.mean_target_lengths()):
            warn_of_unequal_lengths(*lengths)
        warn_of_idle_stages(plan, self._settings, self._setup.length)

    def _prescore_if_pending(self) -> None:
        if not self._prescore_pending:
            return
        if not self._host.views_differ():
            logger.info("The adapter is still 0, so its dropout changes nothing; prescoring waits for it to move.")
            return
        self._prescore_pending = False
        logger.info("Prescoring %d training sentences.", self._setup.sentences)
        self._progress.prescore(self._host.score_training_set())

    def _update(self, epoch_ended: bool) -> None:
        self._prescore_if_pending()
        was_last = epoch_ended and self._open_epoch is not None and self._host.is_last_epoch(self._open_epoch)
        self._progress.update(self._open_epoch, self.num_updates, self._is_at_limit() or was_last)
        if epoch_ended:
            self._open_epoch = None

    def _preview(self) -> None:
        self._progress.preview(self._open_epoch, self.num_updates, self._is_at_limit())
        if self.num_updates in self._scores_of_update:  # the validation came before its row
            self._progress.add_validation(self.num_updates, self._scores_of_update[self.num_updates])

    def _is_at_limit(self) -> bool:
        limit = self._setup.length.by_max_update
        return limit is not None and self.num_updates >= limit

    def _wants_probe(self) -> bool:
        """A small corpus has hundreds of epochs, so stages with no schedule probe in each tenth of the run only."""
        if not self.stages.has_two_views:
            return False
        if not (self.stages and self.stages.updates and self.curriculum.plan.schedule == "off"):
            return True
        tenth = self.num_updates * 10 // self.stages.updates
        return tenth > self._progress.last_probed() * 10 // self.stages.updates or not self._progress.last_probed()

    def _probe(self) -> float | None:
        if not self._wants_probe() or (scores := self._host.score_validation_set()) is None:
            return None
        losses = (losses for _, losses in scores)
        return mean_cl(losses, self.curriculum.plan.reduction, self._device, self._setup.group)
