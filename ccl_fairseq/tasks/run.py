"""The curriculum of one fairseq-train process: when it starts, updates, reports and is saved."""

import logging
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.logging import metrics
from torch import nn

from ..core.curriculum import Curriculum
from ..core.history import VALIDATION_SCORES, History
from ..core.plan import make_plan, warn_of_idle_stages
from ..core.probe import warn_of_unequal_lengths
from ..core.progress import Progress, check_state
from ..criterions import ConsistencyCriterion
from ..datasets.checks import check_ids, mean_target_length
from .host import Host
from .scoring import Scorer

logger = logging.getLogger(__name__)


class Run:
    """Made on the first training step, which is when fairseq first tells a task the update count."""

    def __init__(
        self, task: Any, host: Host, model: nn.Module, criterion: ConsistencyCriterion, batches: Any, num_updates: int
    ) -> None:
        self._host, self._criterion, self._batches = host, criterion, batches
        self._device = next(model.parameters()).device
        self._scorer = Scorer(model, criterion, host.seed, host.group)
        self._folder = Path(host.cfg.checkpoint.save_dir) if host.rank == 0 else None
        self._num_updates = num_updates
        self._open_epoch: int | None = None  # has been trained in, and its end has not been acted on
        self._validating = False

        check_ids(batches.dataset)
        self._valid = None if host.valid_subset is None else _validation_batches(task, host, model, batches.dataset)
        if self._valid is not None and criterion.settings.ccl_reduction == "sum":
            warn_of_unequal_lengths(mean_target_length(batches.dataset), mean_target_length(self._valid.dataset))
        self._length = host.run_length(batches, num_updates)
        self.curriculum, history, elapsed_seconds = self._resume() if num_updates else self._begin(task)
        settings = {
            "criterion": host.cfg.criterion._name,
            "alpha": criterion.alpha,
            "alpha_warmup": criterion.settings.ccl_alpha_warmup,
            "seed": host.seed,
        }
        self._progress = Progress(self.curriculum, history, self._probe, settings, elapsed_seconds)

        plan = self.curriculum.plan
        warn_of_idle_stages(plan, criterion.settings, self._length)
        if plan.t_max is not None:
            host.store_t_max(plan.t_max)
        if plan.prescore and not num_updates:
            logger.info("Prescoring %d training sentences.", len(batches.dataset))
            self._progress.prescore(self._scorer.score(batches.dataset, batches.frozen_batches))

    def _begin(self, task: Any) -> tuple[Curriculum, History, float]:
        settings, dataset, loaded = self._criterion.settings, self._batches.dataset, self._host.loaded_checkpoint()
        if loaded:
            logger.warning("The update count is 0, so a new curriculum starts on the model from %s.", loaded)
        plan = make_plan(settings, self._length, pretrained=bool(loaded) or task.starts_pretrained())
        fixed = None if plan.difficulty in ("cl", "nll") else task.fixed_difficulty(settings, dataset)
        return Curriculum(plan, len(dataset), fixed, self._device, self._host.group), History(self._folder), 0.0

    def _resume(self) -> tuple[Curriculum, History, float]:
        remedy = "start a new run from its model with --finetune-from-model and a new --save-dir"
        state = check_state(self._host.saved_state(self._device), self._num_updates, remedy)
        size = len(self._batches.dataset)
        curriculum = Curriculum.from_state_dict(state["curriculum"], size, self._device, self._host.group)
        curriculum.plan.check_resumable_with(self._criterion.settings)
        self._open_epoch = state["open_epoch"]
        logger.info("Resumed the curriculum at update %d, with its saved %s.", self._num_updates, curriculum.plan)
        return curriculum, History(self._folder, state), state["elapsed_seconds"]

    def before_step(self, batches: Any) -> None:
        self._batches = batches  # some options make fairseq build a new iterator for each epoch
        if self._open_epoch not in (None, self._batches.epoch):
            self._update(epoch_ended=True)  # the last epoch's final batch overflowed, so no update closed it
        self._open_epoch = self._batches.epoch

    def after_update(self) -> None:
        self._num_updates += 1
        if self._batches.end_of_epoch() or self.curriculum.plan.is_due(self._num_updates):
            self._update(epoch_ended=self._batches.end_of_epoch())
        elif self._host.is_at_limit(self._num_updates, None):
            self._preview()
        elif self._host.group is not None and self._host.may_save_unvalidated(self._num_updates):
            self.curriculum.merge()
        for key, value in self._progress.logged_values(self._num_updates).items():
            metrics.log_scalar(key, value, weight=0, priority=350, round=4)

    def before_validation(self) -> None:
        """Any validation may be a run's last, so the history must be up to date, and rank 0's table too."""
        self._validating = True
        if self._open_epoch is not None and self._batches.end_of_epoch():
            self._update(epoch_ended=True)
        elif not self._progress.has_row_for(self._num_updates):
            self._preview()

    def after_validation(self, stats: dict[str, Any]) -> None:
        if not self._validating:
            return  # a second subset
        self._validating = False
        stats.update({key: round(value, 4) for key, value in self._progress.logged_values(self._num_updates).items()})
        self._progress.add_validation(self._num_updates, {key: stats[key] for key in VALIDATION_SCORES if key in stats})
        if self._host.runs_out_of_patience(stats):
            self._progress.stop_early(self._num_updates, "raise --patience")

    def state_dict(self) -> dict[str, Any]:
        return {**self._progress.state_dict(self._num_updates), "open_epoch": self._open_epoch}

    def _update(self, epoch_ended: bool) -> None:
        finished = self._host.is_at_limit(self._num_updates, self._open_epoch if epoch_ended else None)
        self._progress.update(self._open_epoch, self._num_updates, finished)
        if epoch_ended:
            self._open_epoch = None

    def _preview(self) -> None:
        self._progress.preview(self._open_epoch, self._num_updates, self._host.is_at_limit(self._num_updates, None))

    def _probe(self) -> float | None:
        return None if self._valid is None else self._scorer.mean_cl(self._valid.dataset, self._valid.frozen_batches)


def _validation_batches(task: Any, host: Host, model: Any, train: Any) -> Any:
    """The batches that fairseq validates on, but all of them, whatever --max-valid-steps says."""
    options = host.cfg.dataset
    return task.get_batch_iterator(
        dataset=task.probe_dataset(task.dataset(host.valid_subset), train),
        max_tokens=options.max_tokens_valid,
        max_sentences=options.batch_size_valid,
        max_positions=utils.resolve_max_positions(task.max_positions(), model.max_positions()),
        ignore_invalid_inputs=options.skip_invalid_size_inputs_valid_test,
        required_batch_size_multiple=options.required_batch_size_multiple,
        seed=host.seed,
        disable_iterator_cache=True,
    )
