"""The mixin that gives a fairseq task its curriculum."""

from argparse import Namespace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.logging import metrics
from fairseq.modules import FairseqDropout
from torch import Tensor, nn

from ..compat.checkpoints import STATE_KEY
from ..core.batch_plan import ALIGNED_PARTS, BatchPlan
from ..core.inputs import scaled_dropout
from ..core.probe import sum_and_count
from ..core.settings import CCLSettings
from ..criterions.base import ConsistencyCriterion
from ..criterions.net_inputs import CAPTURED_KEY, CCL_KEY, token_embeddings
from ..data.difficulty_file import read_scaled_difficulties
from ..errors import CCLError, exit_on_error
from ..kernels.cpu import reuse_large_blocks
from ..kernels.fairseq_layers import decoding_faster, sped_up
from ..kernels.optimizer_step import speed_up_optimizer
from .captured import CapturedStep
from .host import FairseqHost
from .lookahead import Lookahead
from .probe import probe_batch

if TYPE_CHECKING:
    from fairseq.tasks import FairseqTask as _Task
else:
    _Task = object


class CurriculumHook(_Task):
    """A mixin that gives a fairseq task its curriculum. List it first among the task's bases.

    A task may override `fixed_difficulty`, `starts_pretrained`, `probe_dataset`, `obstacle_to_stage` and
    `staged_sample`. The other methods are fairseq's own, and an override of one of them must call super().

    Example:
        ```python
        @register_task("my_task", dataclass=TranslationConfig)
        class MyTask(CurriculumHook, TranslationTask):
            pass
        ```
    """

    takes_one_view = False  # whether a plain criterion may train, with no curriculum

    ccl_loaded: tuple[str | None, Any] = None, None  # the checkpoint that training starts from, and our state in it
    _ccl_cfg: Any = None  # fairseq's whole configuration
    _ccl_criterion: Any = None  # decoding builds none
    _ccl_model: nn.Module
    _ccl_batches: Any
    _ccl_host: FairseqHost | None = None
    _ccl_lookahead: Lookahead | None = None

    @property
    def ccl_settings(self) -> CCLSettings | None:
        """The criterion's settings, or None unless it is one with two views."""
        return self._ccl_criterion.settings if isinstance(self._ccl_criterion, ConsistencyCriterion) else None

    @property
    def _ccl_training_set(self) -> Any:
        return None if self._ccl_cfg is None else self.datasets.get(self._ccl_cfg.dataset.train_subset)

    @property
    def _ccl_prepared_folder(self) -> Path | None:
        """The data folder, if the training set is the one that `ccl prepare` would have written there."""
        data = getattr(self._ccl_cfg.task, "data", None)
        return Path(data) if data and self._ccl_cfg.dataset.train_subset in ("train", "train_st") else None

    def fixed_difficulty(self, settings: CCLSettings, dataset: Any) -> Tensor:
        """Return a score for each training sentence, under a measure that does not depend on the model."""
        if settings.ccl_difficulty_file:
            folder = self._ccl_prepared_folder
            return torch.from_numpy(read_scaled_difficulties(Path(settings.ccl_difficulty_file), len(dataset), folder))
        if settings.measure == "length" and (lengths := getattr(dataset, "src_sizes", None)) is not None:
            return torch.tensor(lengths)
        raise CCLError(
            f"This task's data has no {settings.measure} to measure; "
            "choose another --ccl-difficulty, such as cl, or give --ccl-difficulty-file."
        )

    def starts_pretrained(self) -> bool:
        """Return whether the model is built with trained weights. Loaded checkpoints count as such anyway."""
        return bool(getattr(self._ccl_model, "is_pretrained", False))

    def probe_dataset(self, valid: Any, train: Any) -> Any:
        """Return the validation set as training would load it, if the task augments only its training data."""
        return valid

    def obstacle_to_stage(self, part: str) -> str | None:
        """Return why a part of the stages, such as "reversed", cannot be done, or None if it can."""
        if part in (*ALIGNED_PARTS, "unglossed"):
            return "only text under --task ccl_translation has it"
        if part in ("reversed", "subword_dropout", "drop_implausible"):
            return "only text under --task ccl_translation or ccl_multimodal_translation has it"
        return "the model has no embed_tokens" if part == "cutoff" and not token_embeddings(self._ccl_model) else None

    def staged_sample(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        """Return the batch with its text changed as the plan says, if the task can do that."""
        return sample

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> nn.Module:
        self._ccl_cfg = convert_namespace_to_omegaconf(cfg) if isinstance(cfg, Namespace) else cfg._get_root()
        self._ccl_criterion = super().build_criterion(cfg, *args, **kwargs)
        return self._ccl_criterion

    def get_batch_iterator(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        # The training iterator is the only thing that knows when an epoch ends.
        batches = super().get_batch_iterator(dataset, *args, **kwargs)
        if dataset is self._ccl_training_set:
            self._ccl_batches = batches
        return batches

    @exit_on_error()
    def begin_epoch(self, epoch: int, model: nn.Module) -> None:
        """Keep the model for scoring, and refuse a one-view criterion unless the task takes one."""
        super().begin_epoch(epoch, model)
        self._ccl_model = model
        if self.ccl_settings is None and not self.takes_one_view:  # not earlier: fairseq-validate builds the task too
            raise CCLError(
                f"{type(self._ccl_criterion).__name__} has one view, so there would be no CL loss and no curriculum; "
                "use --criterion ccl_rdrop, or the stock task (--task translation or speech_to_text) for a baseline."
            )

    @exit_on_error()
    def train_step(
        self,
        sample: dict[str, Any],
        model: nn.Module,
        criterion: ConsistencyCriterion,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
        **kwargs: Any,
    ) -> tuple[Tensor, int, dict[str, Any]]:
        """Train on a batch as the curriculum plans it, and record its sentences' losses as scores."""
        if self.ccl_settings is None:
            return super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad, **kwargs)
        if self._ccl_host is None:
            self._ccl_host = FairseqHost(self, update_num)
            if self._ccl_criterion.speeds_up_model:
                speed_up_optimizer(optimizer)
                if sample["id"].is_cpu:
                    reuse_large_blocks()
            if self._ccl_criterion.captures_step and not (step := CapturedStep(self)).is_hindered():
                self._ccl_lookahead = Lookahead(self, optimizer, step)
        self._ccl_host.before_step()
        # A dummy batch has real ids, and they may be the validation set's.
        plan = self._ccl_host.engine.plan(torch.zeros_like(sample["id"]) if ignore_grad else sample["id"])
        if ignore_grad:
            plan.chunked = plan.swapped = plan.stand_ins = 0.0
        sample = {**(self._ccl_lookahead or self).staged_sample(sample, plan), CCL_KEY: plan}
        speeds_up = self._ccl_criterion.speeds_up_model and CAPTURED_KEY not in sample
        dropouts = (module for module in model.modules() if isinstance(module, FairseqDropout | nn.Dropout))
        with scaled_dropout(dropouts, plan.dropout_scale), sped_up(model, speeds_up):
            loss, size, log = super().train_step(sample, model, criterion, optimizer, update_num, ignore_grad, **kwargs)
        losses = log.pop(CCL_KEY)
        if not ignore_grad:
            self._ccl_host.engine.record(plan, losses)
        if self._ccl_lookahead is not None:
            self._ccl_lookahead.after_backward(log, self._ccl_host.engine)
        return loss, size, log

    def valid_step(self, sample: dict[str, Any], model: nn.Module, criterion: Any, **kwargs: Any) -> Any:
        """Validate a batch with the fast layers, and under fairseq-validate measure its CL loss too."""
        with sped_up(model, isinstance(criterion, ConsistencyCriterion) and criterion.speeds_up_model):
            loss, size, log = super().valid_step(sample, model, criterion, **kwargs)
        if self._ccl_host is None and isinstance(criterion, ConsistencyCriterion):  # fairseq-validate
            losses = probe_batch(model, criterion, sample, self._ccl_cfg.common.seed)
            log["_cl_sum"], log["_cl_count"] = sum_and_count(losses, criterion.settings.ccl_reduction).tolist()
        return loss, size, log

    def inference_step(self, generator: Any, *args: Any, **kwargs: Any) -> Any:
        with decoding_faster(generator):
            return super().inference_step(generator, *args, **kwargs)

    @exit_on_error()
    def reduce_metrics(self, logging_outputs: list[dict[str, Any]], criterion: nn.Module) -> None:
        """Log fairseq's metrics, and tell the curriculum of a finished update, or else log valid_cl."""
        super().reduce_metrics(logging_outputs, criterion)
        if self._ccl_host is not None and criterion.training:
            # fairseq's only call after an update that counted, and before it validates or saves.
            self._ccl_host.after_update()
        elif count := sum(log.get("_cl_count", 0) for log in logging_outputs):
            total = sum(log.get("_cl_sum", 0) for log in logging_outputs)
            metrics.log_scalar("valid_cl", total / count, count, round=4)

    @exit_on_error()
    def begin_valid_epoch(self, epoch: int, model: nn.Module) -> None:
        super().begin_valid_epoch(epoch, model)
        if self._ccl_host is not None:
            self._ccl_host.before_validation()

    def post_validate(self, model: nn.Module, stats: dict[str, Any], agg: Any) -> None:
        if inherited := getattr(super(), "post_validate", None):  # fairseq's base task has none
            inherited(model, stats, agg)
        if self._ccl_host is not None:
            self._ccl_host.after_validation(stats)

    def set_run_length(self, updates: int) -> None:
        """Fit the stages to a length that has changed during the run."""
        if self._ccl_host is not None:
            self._ccl_host.engine.set_length(updates)

    def state_dict(self) -> dict[str, Any]:
        ours = {} if self._ccl_host is None else {STATE_KEY: self._ccl_host.state_dict()}
        return {**super().state_dict(), **ours}
