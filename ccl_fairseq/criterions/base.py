"""What all two-view criterions share. A subclass says only how its views are made."""

import functools
import logging
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from fairseq.tasks.speech_to_text import SpeechToTextTask
from torch import Tensor, nn

from ..core.loss import (
    ROUNDING_CL,
    Objective,
    SentenceLosses,
    TokenLosses,
    by_sentence,
    loss_positions,
    only_counted,
    plain_loss,
)
from ..core.settings import CCLSettings, read_settings, setting
from ..errors import CCLError, exit_on_error
from ..kernels.fused_loss import fused_loss
from ..kernels.head import loss_in_head
from .head import can_fuse, log_probabilities, output_head

logger = logging.getLogger(__name__)

# The hook puts a Step into the sample under this key, and takes SentenceLosses out of the logging output.
CCL_KEY = "ccl"

NetInput = dict[str, Any]


class Step(NamedTuple):
    weights: Tensor
    num_updates: int


@dataclass
class ConsistencyCriterionConfig(LabelSmoothedCrossEntropyCriterionConfig, CCLSettings):
    ccl_stock_layers: bool = setting(False, "on a CPU, use fairseq's own dropout, linear layers and attention")


class ConsistencyCriterion(LabelSmoothedCrossEntropyCriterion):
    """Eq. 6 in training. In evaluation, the stock single-view loss, which compares with a baseline's."""

    @exit_on_error()
    def __init__(self, cfg: ConsistencyCriterionConfig, task: Any) -> None:
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy)
        self.settings = read_settings(cfg)
        self.settings.check()
        self.speeds_up_model = not cfg.ccl_stock_layers
        self._fused = False if self.settings.ccl_plain_loss else None
        self._has_trained = False

    @functools.cached_property
    def alpha(self) -> float:
        """Not before it is needed, since a task may infer it from the training set."""
        if self.settings.ccl_alpha is not None:
            return self.settings.ccl_alpha
        if hasattr(self.task, "inferred_alpha"):
            return self.task.inferred_alpha()
        return 0.9 if isinstance(self.task, SpeechToTextTask) else 5.0  # the paper's Table 6

    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        """Two inputs of equal shapes, each like the sample's `net_input`. It must not change the sample."""
        raise NotImplementedError

    def forward(self, model: nn.Module, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, Any]:
        if not model.training:
            return super().forward(model, sample, reduce)
        step: Step | None = sample.get(CCL_KEY)
        if step is None and not self._has_trained:
            self._check_without_hook()
        alpha = 0.0 if step and step.num_updates < self.settings.ccl_alpha_warmup else self.alpha
        losses, counted = self._two_view_losses(model, sample, step.weights if step else None, alpha)
        if not self._has_trained:
            self._check_views_differ(losses)
            self._has_trained = True

        sentences = len(sample["target"])
        sample_size = sentences if self.sentence_avg else sample["ntokens"]
        # Unweighted, and summed over both views, as fairseq's R-Drop logs them.
        log: dict[str, Any] = {
            "loss": losses.ce.sum() + alpha * losses.cl.sum(),
            "nll_loss": losses.nll.sum(),
            "cl_loss": losses.cl.sum(),
            "weighted_loss": losses.total.detach().clone(),
            "ntokens": sample["ntokens"],
            "nsentences": sentences,
            "sample_size": sample_size,
        }
        if self.report_accuracy and losses.correct is not None:
            log.update(n_correct=losses.correct.sum(), total=2 * counted.sum())
        if step:
            log[CCL_KEY] = by_sentence(losses, counted)
        # A copy, because fairseq zeroes a dummy batch's loss in place.
        return losses.total.clone(), sample_size, log

    def sentence_losses(self, model: nn.Module, sample: dict[str, Any]) -> SentenceLosses:
        """Each sentence's losses, with the model in whatever mode it is in."""
        return by_sentence(*self._two_view_losses(model, sample, None, alpha=1.0))

    def _two_view_losses(
        self, model: Any, sample: dict[str, Any], weights: Tensor | None, alpha: float
    ) -> tuple[TokenLosses, Tensor]:
        if self._fused is None:
            self._fused = can_fuse(model, sample)
        is_recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
        net_input, rows = _stack(*self.two_views(sample), by_length=is_recurrent)
        counted = sample["target"] != self.padding_idx
        counted[:, : self.ignore_prefix_size] = False
        sentence, position = loss_positions(counted)
        target, counts = sample["target"][sentence, position], counted[sentence, position]
        token_weights = counts.float() if weights is None else weights[sentence] * counts
        objective = Objective(alpha, self.eps, self.settings.ccl_divergence)

        def counted_rows(stacked: Tensor) -> Tensor:
            return stacked[rows[:, sentence], position]

        head = output_head(model)

        def fused(features: Tensor) -> TokenLosses:
            inputs = (counted_rows(features), head.weight, head.bias, target, token_weights, objective)
            return fused_loss(*inputs, count_correct=self.report_accuracy, kernel=self.settings.ccl_kernel)

        if self._fused:
            losses = loss_in_head(head, fused, lambda: model(**net_input)[0])
        else:
            log_probs = log_probabilities(model, model(**net_input))
            losses = plain_loss(counted_rows(log_probs), target, token_weights, objective)
        return only_counted(losses, counts), counted

    @exit_on_error()
    def _check_without_hook(self) -> None:
        if self.settings.ccl_schedule != "off" or self.settings.ccl_alpha_warmup:
            raise CCLError(
                f"{type(self.task).__name__} has no curriculum hook, which every schedule and --ccl-alpha-warmup "
                "need; use --task ccl_translation or ccl_speech_to_text, "
                "or --ccl-schedule off for plain consistency learning."
            )
        logger.warning("This task has no curriculum hook, so no history is written; the ccl_ tasks have one.")

    @exit_on_error()
    def _check_views_differ(self, losses: TokenLosses) -> None:
        if losses.cl.mean() < ROUNDING_CL:
            raise CCLError("The first batch's CL loss is 0, so the two views are the same; set --dropout above 0.")

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        super().reduce_metrics(logging_outputs)
        sample_size = sum(log.get("sample_size", 0) for log in logging_outputs)
        for key in ("cl_loss", "weighted_loss"):
            if any(key in log for log in logging_outputs):
                total = sum(log.get(key, 0) for log in logging_outputs)
                metrics.log_scalar(key, total / sample_size / math.log(2), sample_size, round=4)


def _stack(first: NetInput, second: NetInput, by_length: bool) -> tuple[NetInput, Tensor]:
    """Both views as one batch, and the row of each [view, sentence] in it.

    One above the other, they draw the masks of fairseq's R-Drop. An RNN needs its rows sorted by length.
    """
    tensors = {name: torch.cat([value, second[name]]) for name, value in first.items() if isinstance(value, Tensor)}
    some = next(iter(tensors.values()))
    rows = torch.arange(len(some), device=some.device)
    if by_length:
        order = tensors["src_lengths"].argsort(descending=True, stable=True)
        tensors, rows = {name: value[order] for name, value in tensors.items()}, order.argsort()
    return {**first, **tensors}, rows.view(2, -1)
