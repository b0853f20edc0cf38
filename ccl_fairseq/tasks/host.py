"""A fairseq-train process as the engine's host: what its flags say, and what it does at each step."""

import functools
import logging
import math
from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils, utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.logging import metrics
from torch import Tensor, nn

from ..core.average import RunningAverage
from ..core.batch_plan import BatchPlan
from ..core.engine import Engine, check_state
from ..core.history import VALIDATION_SCORES
from ..core.host import Host, Scores, Setup
from ..core.plan import RunLength
from ..core.settings import CCLSettings
from ..criterions import ConsistencyCriterion
from ..errors import CCLError
from ..kernels.cpu import FastSorter
from .datasets import check_ids, mean_target_length
from .probe import BatchScorer

logger = logging.getLogger(__name__)

STATE_KEY = "ccl"


def task_folder(task_cfg: Any) -> Path:
    """Return a task's data folder, which is the first if there are shards."""
    return Path(utils.split_paths(task_cfg.data)[0])


class RunConfig:
    """fairseq's whole configuration, reached from the criterion's part of it."""

    def __init__(self, criterion_cfg: Any) -> None:
        legacy = isinstance(criterion_cfg, Namespace)
        self.cfg = convert_namespace_to_omegaconf(criterion_cfg) if legacy else criterion_cfg._get_root()
        self.group = distributed_utils.get_data_parallel_group()
        self.rank = 0 if self.group is None else distributed_utils.get_rank(self.group)
        splits, data = self.cfg.dataset, getattr(self.cfg.task, "data", None)
        self.seed, self.train_subset = int(self.cfg.common.seed), str(splits.train_subset)
        # The first validation set is the one that fairseq selects checkpoints on.
        self.valid_subset = None if splits.disable_validation else str(splits.valid_subset.split(",")[0])
        # None unless the training set is the one that `ccl prepare` would have written there.
        self.data_folder = Path(data) if data and self.train_subset in ("train", "train_st") else None
        self._best_score = -math.inf
        self._validations_since_best = 0

    def refuse_unfit_options(self, task: Any, settings: CCLSettings) -> None:
        """Refuse the fairseq options under which the curriculum would be idle or wrong."""
        cfg = self.cfg
        if self.valid_subset is None and settings.weighs_sentences:
            raise CCLError(
                "The curriculum measures the CL loss on the validation set; "
                "drop --disable-validation, or use --ccl-schedule off."
            )
        if self.valid_subset == self.train_subset:
            raise CCLError("The validation set is the training set, so there is no gap; change --valid-subset.")
        if task.has_sharded_data(self.train_subset):
            raise CCLError(
                "Sharded data (a:b:c) gives the same ids to different sentences in each epoch; "
                "prepare the corpus as one folder."
            )
        if cfg.checkpoint.best_checkpoint_metric in ("train_cl", "valid_cl", "competence", "mean_weight"):
            raise CCLError("The curriculum's readings do not rank models; use --best-checkpoint-metric loss or bleu.")
        if cfg.common.tpu:
            raise CCLError("TPUs are not supported, and with torch_xla installed --bf16 asks for one; uninstall it.")
        if cfg.distributed_training.ddp_backend == "fully_sharded":
            raise CCLError("The probe cannot run a sharded model; use --ddp-backend legacy_ddp or pytorch_ddp.")

    def run_length(self, batches: Any, num_updates: int) -> RunLength:
        """Count the updates of an epoch and of the run, from inside an update. Update 0 may be in any epoch."""
        optimization = self.cfg.optimization
        frequencies = list(optimization.update_freq)

        def frequency(epoch: int) -> int:
            return frequencies[min(epoch, len(frequencies)) - 1]

        def updates_in(epoch: int) -> int:
            if optimization.skip_remainder_batch:
                return (len(batches) - 1) // frequency(epoch)
            return math.ceil(len(batches) / frequency(epoch))

        done_in_epoch = math.ceil(batches.iterations_in_epoch / frequency(batches.epoch)) - 1
        to_come = sum(map(updates_in, range(batches.epoch, optimization.max_epoch + 1))) - done_in_epoch
        by_max_epoch = num_updates + to_come if optimization.max_epoch else None
        return RunLength(updates_in(batches.epoch), optimization.max_update or None, by_max_epoch)

    def may_save_unvalidated(self, num_updates: int) -> bool:
        """Return whether fairseq could write a checkpoint now, in mid-epoch, without validating first."""
        return self.valid_subset is None or num_updates < self.cfg.dataset.validate_after_updates

    def runs_out_of_patience(self, stats: dict[str, Any]) -> bool:
        """Return whether fairseq will stop early, which it does not tell a task. Call once a validation."""
        checkpoint = self.cfg.checkpoint
        if checkpoint.patience <= 0 or checkpoint.best_checkpoint_metric not in stats:
            return False
        score = stats[checkpoint.best_checkpoint_metric] * (1 if checkpoint.maximize_best_checkpoint_metric else -1)
        self._validations_since_best = 0 if score > self._best_score else self._validations_since_best + 1
        self._best_score = max(self._best_score, score)
        return bool(self._validations_since_best >= checkpoint.patience)

    def store_t_max(self, t_max: float) -> None:
        """Put T_max into the configuration, so that checkpoints hold the number and not the pilot's path."""
        for section in (self.cfg.criterion, self.cfg.model, self.cfg.task):
            if section is self.cfg.criterion or isinstance(section, Namespace):  # a Namespace holds every flag
                section.ccl_t_max = repr(t_max)

    def loaded_checkpoint(self) -> str | None:
        """Return the file that fairseq loaded at the start, by its own order of preference."""
        checkpoint = self.cfg.checkpoint
        suffix = checkpoint.checkpoint_suffix or ""
        if checkpoint.restore_file != "checkpoint_last.pt":
            candidates = [checkpoint.restore_file.replace(".pt", f"{suffix}.pt")]
        else:
            last = str(Path(checkpoint.save_dir, f"checkpoint_last{suffix}.pt"))
            candidates = [last, checkpoint.continue_once, checkpoint.finetune_from_model]
        return next((path for path in candidates if path and PathManager.isfile(path)), None)

    def saved_state(self, device: torch.device) -> dict[str, Any] | None:
        """Read our entry in that checkpoint. fairseq saves a task's state, but does not restore it for training."""
        state = None
        if self.rank == 0 and (path := self.loaded_checkpoint()):
            state = checkpoint_utils.load_checkpoint_to_cpu(path).get("task_state", {}).get(STATE_KEY)
        if self.group is not None:
            state = distributed_utils.broadcast_object(state, 0, self.group, device)
        return state


class FairseqHost(Host):
    """Drives the engine. It is made on the first step, when fairseq first tells a task the update count."""

    def __init__(
        self,
        task: Any,
        config: RunConfig,
        model: nn.Module,
        criterion: ConsistencyCriterion,
        batches: Any,
        num_updates: int,
    ) -> None:
        self._task, self._config, self._criterion, self._batches = task, config, criterion, batches
        self._scorer = BatchScorer(model, criterion, config.seed, config.group)
        self._view = {} if criterion.ccl_chosen_view is None else {"view": criterion.ccl_chosen_view}
        self._validating = False
        check_ids(batches.dataset)
        self._valid = None if config.valid_subset is None else _validation_batches(task, config, model, batches.dataset)

        device, loaded = next(model.parameters()).device, config.loaded_checkpoint()
        if loaded and not num_updates:
            logger.warning("The update count is 0, so a new curriculum starts on the model from %s.", loaded)
        setup = Setup(
            sentences=len(batches.dataset),
            length=config.run_length(batches, num_updates),
            folder=Path(config.cfg.checkpoint.save_dir) if config.rank == 0 else None,
            default_alpha=criterion.alpha,
            seed=config.seed,
            pretrained=bool(loaded) or task.starts_pretrained(),
            device=device,
            group=config.group,
            description={"criterion": config.cfg.criterion._name, **self._view},
            sorter=FastSorter(),
            obstacle_to=functools.cache(task.obstacle_to_stage),
        )
        saved = self._check_saved_state(config.saved_state(device), num_updates) if num_updates else None
        self.engine = Engine(criterion.settings, setup, self, saved)
        if self.engine.stages.drop_implausible and setup.folder is not None:
            task.sieve.write_list(Path(setup.folder), config.data_folder)
        reach = self.engine.stages.average
        self._average = RunningAverage(model, reach, saved and saved["average"]) if reach else None
        if (t_max := self.engine.curriculum.plan.t_max) is not None:
            config.store_t_max(t_max)

    def before_step(self, batches: Any) -> None:
        if self._average is not None:
            self._average.hide()
        self._batches = batches  # some options make fairseq build a new iterator for each epoch
        # A subclass may change its alpha as it goes.
        self.engine.alpha = self._criterion.alpha
        self.engine.enter_epoch(batches.epoch)

    def plan_batch(self, sample: dict[str, Any], is_dummy: bool) -> tuple[dict[str, Any], BatchPlan]:
        """Return the batch as it is to be trained on, and its plan."""
        # A dummy batch has real ids, and they may be the validation set's.
        plan = self.engine.plan(torch.zeros_like(sample["id"]) if is_dummy else sample["id"])
        if is_dummy:
            plan.swapped = 0.0
        return self._task.staged_sample(sample, plan), plan

    def after_update(self) -> None:
        if self._average is not None:
            self._average.update(self.engine.num_updates + 1)
        may_save = self._config.may_save_unvalidated(self.engine.num_updates + 1)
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
        if self._config.runs_out_of_patience(stats):
            self.engine.stop_early("raise --patience")

    def state_dict(self) -> dict[str, Any]:
        state = {**self.engine.state_dict(), **self._view}
        if self._average is not None:
            self._average.show()  # in place, so the model's state that fairseq has just taken holds it too
            state["average"] = self._average.state_dict()
        return state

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
        return 0 < self._config.cfg.optimization.max_epoch <= epoch

    def _check_saved_state(self, state: dict[str, Any] | None, num_updates: int) -> dict[str, Any]:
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
    """Return the weights that training goes on from if the checkpoint's model is their average, else {}."""
    return checkpoint.get("task_state", {}).get(STATE_KEY, {}).get("average", {}).get("trained", {})


def _validation_batches(task: Any, config: RunConfig, model: Any, train: Any) -> Any:
    """Return all the batches that fairseq validates on, whatever --max-valid-steps says."""
    options = config.cfg.dataset
    return task.get_batch_iterator(
        dataset=task.probe_dataset(task.dataset(config.valid_subset), train),
        max_tokens=options.max_tokens_valid,
        max_sentences=options.batch_size_valid,
        max_positions=utils.resolve_max_positions(task.max_positions(), model.max_positions()),
        ignore_invalid_inputs=options.skip_invalid_size_inputs_valid_test,
        required_batch_size_multiple=options.required_batch_size_multiple,
        seed=config.seed,
        disable_iterator_cache=True,
    )
