"""What the curriculum needs to know of the fairseq run around it."""

import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from fairseq import checkpoint_utils
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager

from ..core.plan import RunLength
from ..core.settings import CCLSettings
from ..errors import CCLError

STATE_KEY = "ccl"


class Host:
    """A view of fairseq's whole configuration, reached from the criterion's part of it."""

    def __init__(self, criterion_cfg: Any) -> None:
        legacy = isinstance(criterion_cfg, Namespace)
        self.cfg = convert_namespace_to_omegaconf(criterion_cfg) if legacy else criterion_cfg._get_root()
        self.group = distributed_utils.get_data_parallel_group()
        self.rank = 0 if self.group is None else distributed_utils.get_rank(self.group)
        self._best_score = -math.inf
        self._validations_since_best = 0

    @property
    def seed(self) -> int:
        return int(self.cfg.common.seed)

    @property
    def train_subset(self) -> str:
        return str(self.cfg.dataset.train_subset)

    @property
    def data_folder(self) -> Path | None:
        """If the training set is the one that `ccl prepare` would have written there."""
        data = getattr(self.cfg.task, "data", None)
        return Path(data) if data and self.train_subset in ("train", "train_st") else None

    @property
    def valid_subset(self) -> str | None:
        """The first one, which is the one that fairseq selects checkpoints on."""
        return None if self.cfg.dataset.disable_validation else str(self.cfg.dataset.valid_subset.split(",")[0])

    def check(self, task: Any, settings: CCLSettings) -> None:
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
        """As seen from within an update. --reset-optimizer can put update 0 in any epoch."""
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

    def is_at_limit(self, num_updates: int, finished_epoch: int | None) -> bool:
        optimization = self.cfg.optimization
        return bool(0 < optimization.max_update <= num_updates or 0 < optimization.max_epoch <= (finished_epoch or 0))

    def may_save_unvalidated(self, num_updates: int) -> bool:
        """Whether fairseq could write a checkpoint now, in mid-epoch, without validating first."""
        return self.valid_subset is None or num_updates < self.cfg.dataset.validate_after_updates

    def runs_out_of_patience(self, stats: dict[str, Any]) -> bool:
        """Follow fairseq's early stopping, which tells the task nothing. Call once a validation."""
        checkpoint = self.cfg.checkpoint
        if checkpoint.patience <= 0 or checkpoint.best_checkpoint_metric not in stats:
            return False
        score = stats[checkpoint.best_checkpoint_metric] * (1 if checkpoint.maximize_best_checkpoint_metric else -1)
        self._validations_since_best = 0 if score > self._best_score else self._validations_since_best + 1
        self._best_score = max(self._best_score, score)
        return bool(self._validations_since_best >= checkpoint.patience)

    def store_t_max(self, t_max: float) -> None:
        """Checkpoints hold the configuration, and must name the number and not the pilot's path."""
        for section in (self.cfg.criterion, self.cfg.model, self.cfg.task):
            if section is self.cfg.criterion or isinstance(section, Namespace):  # a Namespace holds every flag
                section.ccl_t_max = repr(t_max)

    def loaded_checkpoint(self) -> str | None:
        """The file that fairseq loaded at the start, by its own order of preference."""
        checkpoint = self.cfg.checkpoint
        suffix = checkpoint.checkpoint_suffix or ""
        if checkpoint.restore_file != "checkpoint_last.pt":
            candidates = [checkpoint.restore_file.replace(".pt", f"{suffix}.pt")]
        else:
            last = str(Path(checkpoint.save_dir, f"checkpoint_last{suffix}.pt"))
            candidates = [last, checkpoint.continue_once, checkpoint.finetune_from_model]
        return next((path for path in candidates if path and PathManager.isfile(path)), None)

    def saved_state(self, device: torch.device) -> dict[str, Any] | None:
        """Our entry in that checkpoint: fairseq saves a task's state, but does not restore it for training."""
        state = None
        if self.rank == 0 and (path := self.loaded_checkpoint()):
            state = checkpoint_utils.load_checkpoint_to_cpu(path).get("task_state", {}).get(STATE_KEY)
        if self.group is not None:
            state = distributed_utils.broadcast_object(state, 0, self.group, device)
        return state
