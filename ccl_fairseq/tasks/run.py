"""One fairseq-train process as the engine's host."""

import functools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import utils
from fairseq.logging import metrics
from torch import Tensor, nn

from ..core import host as engine_host
from ..core.average import RunningAverage
from ..core.batch_plan import BatchPlan
from ..core.engine import Engine
from ..core.history import VALIDATION_SCORES
from ..core.host import Scores, Setup
from ..core.progress import check_state
from ..criterions import ConsistencyCriterion
from ..errors import CCLError
from ..kernels.cpu import FastSorter
from .datasets import check_ids, mean_target_length
from .host import STATE_KEY, Host
from .scoring import Scorer

logger = logging.getLogger(__name__)


class Run(engine_host.Host):
    """Made on the first training step, which is when fairseq first tells a task the update count."""

    def __init__(
        self, task: Any, host: Host, model: nn.Module, criterion: ConsistencyCriterion, batches: Any, num_updates: int
    ) -> None:
        self._task, self._host, self._criterion, self._batches = task, host, criterion, batches
        self._scorer = Scorer(model, criterion, host.seed, host.group)
        self._view = {} if criterion.ccl_chosen_view is None else {"view": criterion.ccl_chosen_view}
        self._validating = False
        check_ids(batches.dataset)
        self._valid = None if host.valid_subset is None else _validation_batches(task, host, model, batches.dataset)

        device, loaded = next(model.parameters()).device, host.loaded_checkpoint()
        if loaded and not num_updates:
            logger.warning("The update count is 0, so a new curriculum starts on the model from %s.", loaded)
        setup = Setup(
            sentences=len(batches.dataset),
            length=host.run_length(batches, num_updates),
            folder=Path(host.cfg.checkpoint.save_dir) if host.rank == 0 else None,
            default_alpha=criterion.alpha,
            seed=host.seed,
            pretrained=bool(loaded) or task.starts_pretrained(),
            device=device,
            group=host.group,
            description={"criterion": host.cfg.criterion._name, **self._view},
            sorter=FastSorter(),
            obstacle_to=functools.cache(task.obstacle_to_stage),
        )
        saved = self._checked(host.saved_state(device), num_updates) if num_updates else None
        self.engine = Engine(criterion.settings, setup, self, saved)
        self.curriculum = self.engine.curriculum
        if self.engine.stages.drop_implausible and setup.folder is not None:
            task.sieve.write_list(Path(setup.folder), host.data_folder)
        reach = self.engine.stages.average
        self._average = RunningAverage(model, reach, saved and saved["average"]) if reach else None
        if self.curriculum.plan.t_max is not None:
            host.store_t_max(self.curriculum.plan.t_max)

    def before_step(self, batches: Any) -> None:
        if self._average is not None:
            self._average.hide()
        self._batches = batches  # some options make fairseq build a new iterator for each epoch
        # A subclass may change its alpha as it goes.
        self.engine.alpha = self._criterion.ccl_planned_alpha = self._criterion.alpha
        self.engine.enter_epoch(batches.epoch)

    def planned(self, sample: dict[str, Any], is_dummy: bool) -> tuple[dict[str, Any], BatchPlan]:
        """The batch as it is to be trained on, and its plan."""
        # A dummy batch has real ids, and they may be the validation set's.
        plan = self.engine.plan(torch.zeros_like(sample["id"]) if is_dummy else sample["id"])
        if is_dummy:
            plan.swapped = 0.0
        return self._task.staged_sample(sample, plan), plan

    def after_update(self) -> None:
        if self._average is not None:
            self._average.update(self.engine.num_updates + 1)
        may_save = self._host.may_save_unvalidated(self.engine.num_updates + 1)
        self.engine.after_update(self._batches.epoch, self._batches.end_of_epoch(), may_save)
        for key, value in self.engine.logged_values().items():
            metrics.log_scalar(key, value, weight=0, priority=350, round=4)

    def before_validation(self) -> None:
        self._validating = True
        self.engine.catch_up(self._batches.end_of_epoch())
        if self._average is not None:
            self._average.show()

    def after_validation(self, stats: dict[str, Any]) -> None:
        if not self._validating:
            return  # a second subset
        self._validating = False
        stats.update({key: round(value, 4) for key, value in self.engine.logged_values().items()})
        self.engine.after_validation({key: stats[key] for key in VALIDATION_SCORES if key in stats})
        if self._host.runs_out_of_patience(stats):
            self.engine.stop_early("raise --patience")

    def state_dict(self) -> dict[str, Any]:
        if self._average is None:
            return {**self.engine.state_dict(), **self._view}
        self._average.show()  # in place, so the model's state that fairseq has just taken holds it too
        return {**self.engine.state_dict(), **self._view, "average": self._average.state_dict()}

    def score_training_set(self) -> Scores:
        return self._scorer.score(self._batches.dataset, self._batches.frozen_batches)

    def score_validation_set(self) -> Scores | None:
        return None if self._valid is None else self._scorer.score(self._valid.dataset, self._valid.frozen_batches)

    def mean_target_lengths(self) -> tuple[float, float] | None:
        if self._valid is None:
            return None
        return mean_target_length(self._batches.dataset), mean_target_length(self._valid.dataset)

    def fixed_difficulty(self) -> Tensor:
        return self._task.fixed_difficulty(self._criterion.settings, self._batches.dataset)

    def sentence_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        dataset, padding = self._batches.dataset, self._criterion.padding_idx
        for index in range(len(dataset)):
            sample = dataset.collater([dataset[index]])
            (source,), (target,) = sample["net_input"]["src_tokens"], sample["target"]
            yield source if source.is_floating_point() else source[source != padding], target[target != padding]

    def is_last_epoch(self, epoch: int) -> bool:
        return self._host.is_at_limit(0, epoch)

    def _checked(self, state: dict[str, Any] | None, num_updates: int) -> dict[str, Any]:
        remedy = "start a new run from its model with --finetune-from-model and a new --save-dir"
        state = check_state(state, num_updates, remedy)
        default = self._criterion.own_view or "dropout"
        if (theirs := state.get("view", default)) != (ours := self._view.get("view", default)):
            raise CCLError(
                f"The checkpoint's run has --ccl-view {theirs} and this command has {ours}; "
                f"resume with the run's own flags, or {remedy}."
            )
        return state


def trained_weights(checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    """Nothing, unless the checkpoint's model is their average."""
    return checkpoint.get("task_state", {}).get(STATE_KEY, {}).get("average", {}).get("trained", {})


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
