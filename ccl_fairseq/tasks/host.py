"""A fairseq-train process as the engine's host."""

import functools
import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fairseq import utils
from fairseq.distributed import utils as distributed_utils
from fairseq.logging import metrics
from torch import Tensor

from ..core.average import RunningAverage
from ..core.engine import Engine, check_state
from ..core.history import VALIDATION_SCORES
from ..core.host import Host, Scores, Setup
from ..core.plan import RunLength
from ..core.settings import refuse_changed_flag
from ..errors import CCLError
from ..kernels.cpu import FastSorter
from .datasets import check_ids, mean_target_length
from .probe import score_batches

logger = logging.getLogger(__name__)


class FairseqHost(Host):
    """Drives the engine for a task with the hook. It is made on the first step, when fairseq tells the update count."""

    def __init__(self, task: Any, num_updates: int) -> None:
        self._task, self._model, self._criterion = task, task._ccl_model, task._ccl_criterion
        self._cfg = cfg = task._ccl_cfg
        self._group = distributed_utils.get_data_parallel_group()
        self._view = {} if self._criterion.ccl_chosen_view is None else {"view": self._criterion.ccl_chosen_view}
        self._validating, self._best_score, self._validations_since_best = False, -math.inf, 0
        # The first validation set is the one that fairseq selects checkpoints on.
        valid_subset = None if cfg.dataset.disable_validation else cfg.dataset.valid_subset.split(",")[0]
        self._refuse_unfit_options(valid_subset)
        check_ids(task._ccl_training_set)
        self._valid: Any = None if valid_subset is None else self._validation_batches(valid_subset)

        (loaded, saved), task.ccl_loaded = task.ccl_loaded, (None, None)
        if loaded and not num_updates:
            logger.warning("The update count is 0, so a new curriculum starts on the model from %s.", loaded)
        saved = self._check_state_is_resumable(saved, num_updates) if num_updates else None
        is_first_rank = self._group is None or distributed_utils.get_rank(self._group) == 0
        setup = Setup(
            sentences=len(task._ccl_training_set),
            length=self._run_length(num_updates),
            folder=cfg.checkpoint.save_dir if is_first_rank else None,
            default_alpha=self._criterion.alpha,
            seed=cfg.common.seed,
            pretrained=bool(cfg.checkpoint.finetune_from_model if saved else loaded) or task.starts_pretrained(),
            device=next(self._model.parameters()).device,
            group=self._group,
            description={"criterion": cfg.criterion._name, **self._view},
            sorter=FastSorter(),
            obstacle_to=functools.cache(task.obstacle_to_stage),
        )
        self.engine = Engine(self._criterion.settings, setup, self, saved)
        if self.engine.stages.drop_implausible and is_first_rank:
            task.sieve.write_list(Path(cfg.checkpoint.save_dir), task._ccl_prepared_folder)
        reach = self.engine.stages.average
        self._average = RunningAverage(self._model, reach, saved and saved["average"]) if reach else None
        if (t_max := self.engine.curriculum.plan.t_max) is not None:  # checkpoints hold it, and not the pilot's path
            for section in (cfg.criterion, cfg.model, cfg.task):
                if section is cfg.criterion or isinstance(section, Namespace):  # a Namespace holds every flag
                    section.ccl_t_max = repr(t_max)

    def before_step(self) -> None:
        """Put the trained weights back in place of any average, and give the engine the alpha and the epoch."""
        if self._average is not None:
            self._average.hide()
        self.engine.alpha = self._criterion.alpha  # a subclass may change it as it goes
        self.engine.enter_epoch(self._task._ccl_batches.epoch)

    def after_update(self) -> None:
        """Update the weights' average and the curriculum, and log the curriculum's values."""
        batches, num_updates = self._task._ccl_batches, self.engine.num_updates + 1
        if self._average is not None:
            self._average.update(num_updates)
        # Otherwise fairseq validates before it saves in mid-epoch, and that merges the ranks' scores.
        may_save = self._valid is None or num_updates < self._cfg.dataset.validate_after_updates
        self.engine.after_update(batches.epoch, batches.end_of_epoch(), may_save)
        for key, value in self.engine.logged_values().items():
            metrics.log_scalar(key, value, weight=0, priority=350, round=4)

    def before_validation(self) -> None:
        """Bring the curriculum's history up to date, and put any averaged weights into the model."""
        self._validating = True
        self.engine.catch_up(self._task._ccl_batches.end_of_epoch())
        if self._average is not None:
            self._average.show()

    def after_validation(self, stats: dict[str, Any]) -> None:
        """Add the curriculum's values to `stats`, record the scores, and notice if --patience ends the run."""
        if not self._validating:
            return  # a second subset
        self._validating = False
        stats.update({key: round(value, 4) for key, value in self.engine.logged_values().items()})
        self.engine.after_validation({key: stats[key] for key in VALIDATION_SCORES if key in stats})
        options = self._cfg.checkpoint
        if options.patience > 0 and options.best_checkpoint_metric in stats:  # fairseq does not say that it will stop
            score = stats[options.best_checkpoint_metric] * (1 if options.maximize_best_checkpoint_metric else -1)
            self._validations_since_best = 0 if score > self._best_score else self._validations_since_best + 1
            self._best_score = max(self._best_score, score)
            if self._validations_since_best >= options.patience:
                self.engine.stop_early("raise --patience")

    def state_dict(self) -> dict[str, Any]:
        state = {**self.engine.state_dict(), **self._view}
        if self._average is not None:
            self._average.show()  # in place, so the model's state that fairseq has just taken holds it too
            state["average"] = self._average.state_dict()
        return state

    def score_training_set(self) -> Scores:
        return self._probe_batch_losses(self._task._ccl_batches)

    def score_validation_set(self) -> Scores | None:
        return None if self._valid is None else self._probe_batch_losses(self._valid)

    def mean_target_lengths(self) -> tuple[float, float]:
        return mean_target_length(self._task._ccl_training_set), mean_target_length(self._valid.dataset)

    def fixed_difficulty(self) -> Tensor:
        return self._task.fixed_difficulty(self._criterion.settings, self._task._ccl_training_set)

    def sentence_pairs(self) -> Iterator[tuple[Tensor, Tensor]]:
        dataset, padding = self._task._ccl_training_set, self._criterion.padding_idx
        for index in range(len(dataset)):
            sample = dataset.collater([dataset[index]])
            (source,), (target,) = sample["net_input"]["src_tokens"], sample["target"]
            yield source if source.is_floating_point() else source[source != padding], target[target != padding]

    def is_last_epoch(self, epoch: int) -> bool:
        return 0 < self._cfg.optimization.max_epoch <= epoch

    def _probe_batch_losses(self, batches: Any) -> Scores:
        return score_batches(self._model, self._criterion, batches, self._cfg.common.seed, self._group)

    def _refuse_unfit_options(self, valid_subset: str | None) -> None:
        """Refuse the fairseq options under which the curriculum would be idle or wrong."""
        cfg = self._cfg
        if valid_subset is None and self._criterion.settings.weighs_sentences:
            raise CCLError(
                "The curriculum measures the CL loss on the validation set; "
                "drop --disable-validation, or use --ccl-schedule off."
            )
        if valid_subset == cfg.dataset.train_subset:
            raise CCLError("The validation set is the training set, so there is no gap; change --valid-subset.")
        if self._task.has_sharded_data(cfg.dataset.train_subset):
            raise CCLError(
                "Sharded data (a:b:c) gives the same ids to different sentences in each epoch; "
                "prepare the corpus as one folder."
            )
        if cfg.checkpoint.best_checkpoint_metric in ("train_cl", "valid_cl", "competence", "mean_weight"):
            raise CCLError("The curriculum's readings do not rank models; use --best-checkpoint-metric loss or bleu.")
        if cfg.common.tpu:
            raise CCLError("TPUs are not supported, and with torch_xla installed --bf16 asks for one; uninstall it.")
        if cfg.distributed_training.ddp_backend == "fully_sharded":
            raise CCLError("A sharded model cannot be scored; use --ddp-backend legacy_ddp or pytorch_ddp.")

    def _run_length(self, num_updates: int) -> RunLength:
        """Count the updates of an epoch and of the run, from inside an update. Update 0 may be in any epoch."""
        batches, optimization = self._task._ccl_batches, self._cfg.optimization

        def frequency(epoch: int) -> int:
            return optimization.update_freq[min(epoch, len(optimization.update_freq)) - 1]

        def updates_in(epoch: int) -> int:
            if optimization.skip_remainder_batch:
                return (len(batches) - 1) // frequency(epoch)
            return math.ceil(len(batches) / frequency(epoch))

        done_in_epoch = math.ceil(batches.iterations_in_epoch / frequency(batches.epoch)) - 1
        to_come = sum(map(updates_in, range(batches.epoch, optimization.max_epoch + 1))) - done_in_epoch
        by_max_epoch = num_updates + to_come if optimization.max_epoch else None
        return RunLength(updates_in(batches.epoch), optimization.max_update or None, by_max_epoch)

    def _validation_batches(self, subset: str) -> Any:
        """Return all the batches that fairseq validates on, whatever --max-valid-steps says."""
        task, options = self._task, self._cfg.dataset
        return task.get_batch_iterator(
            dataset=task.probe_dataset(task.dataset(subset), task._ccl_training_set),
            max_tokens=options.max_tokens_valid,
            max_sentences=options.batch_size_valid,
            max_positions=utils.resolve_max_positions(task.max_positions(), self._model.max_positions()),
            ignore_invalid_inputs=options.skip_invalid_size_inputs_valid_test,
            required_batch_size_multiple=options.required_batch_size_multiple,
            seed=self._cfg.common.seed,
            disable_iterator_cache=True,
        )

    def _check_state_is_resumable(self, state: dict[str, Any] | None, num_updates: int) -> dict[str, Any]:
        remedy = "start a new run from its model with --finetune-from-model and a new --save-dir"
        state, default = check_state(state, num_updates, remedy), self._criterion.own_view or "dropout"
        refuse_changed_flag("view", state.get("view", default), self._view.get("view", default))
        return state
