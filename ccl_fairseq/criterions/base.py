"""The fairseq criterions: one adapter to the loss, and three subclasses that differ in their second view."""

import functools
import logging
import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Optional

from fairseq.criterions import register_criterion
from fairseq.criterions.label_smoothed_cross_entropy import (
    LabelSmoothedCrossEntropyCriterion,
    LabelSmoothedCrossEntropyCriterionConfig,
)
from fairseq.logging import metrics
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.utils import get_perplexity
from torch import Tensor, nn

from ..core.batch_plan import BatchPlan
from ..core.consistency_loss import ConsistencyLoss, Losses
from ..core.loss import ROUNDING_CL, Objective, SentenceLosses, TokenLosses
from ..core.probe import all_modules
from ..core.recipes import RECIPE_ALPHA
from ..core.settings import CCLSettings, read_settings, setting
from ..core.views import VIEWS, View
from ..errors import CCLError, exit_on_error
from ..kernels.consistency_loss import FusedConsistencyLoss
from ..kernels.fairseq_layers import without_padding
from .net_inputs import CAPTURED_KEY, CCL_KEY, NetInput, noise_inside, plan_of, stack_views, two_inputs
from .output_layer import can_fuse, log_probabilities, output_head

logger = logging.getLogger(__name__)


@dataclass
class ConsistencyCriterionConfig(LabelSmoothedCrossEntropyCriterionConfig, CCLSettings):
    ccl_stock_layers: bool = setting(False, "use fairseq's own layers, dropout and Adam in place of the faster ones")
    ccl_capture: bool = setting(False, "compile the step into one graph, which a GPU replays as a CUDA graph")
    ccl_view: Optional[str] = setting(  # noqa: UP045, which fairseq cannot read
        None, "for ccl_rdrop, the second view: dropout (default), cutoff, substitution, framemask, cipher or your own"
    )


class ConsistencyCriterion(LabelSmoothedCrossEntropyCriterion):
    """Trains on Eq. 6, and evaluates with fairseq's own one-view loss, which compares with a baseline's.

    A registered `View` serves both hosts. Subclass this only for a second view that needs the whole sample.

    Example:
        ```python
        @register_criterion("no_image", dataclass=ConsistencyCriterionConfig)
        class NoImage(ConsistencyCriterion):
            def two_views(self, sample):
                first = sample["net_input"]
                return first, {**first, "regions": 0 * first["regions"]}
        ```
    """

    own_view: ClassVar[str | None] = None  # in place of --ccl-view

    @exit_on_error()
    def __init__(self, cfg: ConsistencyCriterionConfig, task: Any) -> None:
        super().__init__(task, cfg.sentence_avg, cfg.label_smoothing, cfg.ignore_prefix_size, cfg.report_accuracy)
        self.settings = read_settings(cfg)
        self.settings.check()
        self.ccl_chosen_view: str | None = getattr(cfg, "ccl_view", None)
        self.ccl_view = self._build_configured_view()
        self.speeds_up_model = not cfg.ccl_stock_layers
        self.captures_step = cfg.ccl_capture
        if cfg.ccl_capture and cfg.ccl_stock_layers:
            raise CCLError(
                "--ccl-capture does not run fairseq's own layers, which --ccl-stock-layers asks for; drop one."
            )
        self._fused = False if self.settings.ccl_plain_loss else None
        self._has_trained = False

    @functools.cached_property
    def alpha(self) -> float:
        """The factor on the CL loss. It is found on first use, since a task may infer it from the training set."""
        if self.settings.ccl_alpha is not None:
            return self.settings.ccl_alpha
        if self.settings.ccl_recipe is not None and not isinstance(self.task, SpeechToTextTask):
            return RECIPE_ALPHA
        if hasattr(self.task, "inferred_alpha"):
            return self.task.inferred_alpha()
        return 0.9 if isinstance(self.task, SpeechToTextTask) else 5.0  # the paper's Table 6

    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        """Return two inputs of equal shapes, each like the sample's `net_input`. It must not change the sample."""
        return two_inputs(self.ccl_view, sample, self.task)

    def forward(self, model: nn.Module, sample: dict[str, Any], reduce: bool = True) -> tuple[Tensor, int, Any]:
        """Return the two-view loss, the sample size and the log; in evaluation, fairseq's one-view ones."""
        if not model.training:
            return super().forward(model, sample, reduce)
        has_hook = sample.get(CCL_KEY) is not None
        plan = sample[CCL_KEY] if has_hook else replace(plan_of(sample), alpha=self.alpha)
        losses = self._compute_losses_under_plan(model, sample, plan)
        if not self._has_trained:
            self._refuse_ineffective_settings(plan, losses.tokens, has_hook)
        self._has_trained = True

        tokens, sentences = losses.tokens, len(sample["target"])
        sample_size = sentences if self.sentence_avg else sample["ntokens"]
        cl = losses.sentences.cl if isinstance(plan.alpha, Tensor) else tokens.cl.sum()
        # The log sums two views, as fairseq's R-Drop does. It counts a lone view once, though Eq. 6 repeats it.
        taught_views = Objective(0, divergence=self.settings.ccl_divergence).taught_views
        repeats = taught_views if plan.views == 1 else 1
        log: dict[str, Any] = {
            "loss": tokens.ce.sum() / repeats + (plan.alpha * cl).sum(),
            "nll_loss": tokens.nll.sum() / repeats,
            "_nll_of_a_view": tokens.nll.sum() / taught_views,
            "cl_loss": tokens.cl.sum(),
            "weighted_loss": losses.total.detach() / repeats,
            "ntokens": sample["ntokens"],
            "nsentences": sentences,
            "sample_size": sample_size,
        }
        if self.report_accuracy and tokens.correct is not None:
            log.update(
                n_correct=tokens.correct.sum() * plan.views // 2, total=plan.views * losses.sentences.tokens.sum()
            )
        if has_hook:
            log[CCL_KEY] = losses.sentences
        # A copy, because fairseq zeroes a dummy batch's loss in place.
        return losses.total.clone(), sample_size, log

    def sentence_losses(self, model: nn.Module, sample: dict[str, Any]) -> SentenceLosses:
        """Return each sentence's losses under two views, with the model in whatever mode it is in."""
        return self._compute_losses_under_plan(model, sample, plan_of({**sample, CCL_KEY: None})).sentences

    def likelihoods(self, model: nn.Module, sample: dict[str, Any]) -> SentenceLosses:
        """Return each sentence's losses under one view, and so with no CL loss."""
        plan = replace(plan_of({**sample, CCL_KEY: None}), views=1)
        return self._compute_losses_under_plan(model, sample, plan).sentences

    def _build_configured_view(self) -> View:
        has_own = self.own_view or type(self).two_views is not ConsistencyCriterion.two_views
        if has_own and self.ccl_chosen_view not in (None, self.own_view):
            raise CCLError(
                f"{type(self).__name__} has its own view, and would ignore --ccl-view; use --criterion ccl_rdrop."
            )
        view = VIEWS.find(self.own_view or self.ccl_chosen_view or "dropout")(self.settings.ccl_strength)
        if view.acts_on == "ciphertexts" and not hasattr(self.task, "with_cipher_views"):
            raise CCLError(f"{type(self.task).__name__} does not load enciphered views; use --task ccl_translation.")
        return view

    def _compute_losses_under_plan(self, model: Any, sample: dict[str, Any], plan: BatchPlan) -> Losses:
        target = sample["target"].clone()
        target[:, : self.ignore_prefix_size] = self.padding_idx
        first, second = sample["net_input"], None
        if plan.views == 2:
            self.ccl_view.check_noise(plan)
            first, second = self.two_views({**sample, CCL_KEY: plan})
        is_recurrent = any(isinstance(module, nn.RNNBase) for module in all_modules(model))
        net_input, rows = stack_views(first, second, by_length=is_recurrent)
        if CAPTURED_KEY in sample and (losses := sample[CAPTURED_KEY](model, net_input, target, plan)):
            return losses
        if self._fused is None:
            self._fused = can_fuse(model, sample)

        # Built for each batch: as an attribute, the fused loss's head would count among the criterion's parameters.
        options: dict[str, Any] = {"ignore_index": self.padding_idx, "label_smoothing": self.eps, "never_wait": True}
        options |= {"divergence": self.settings.ccl_divergence, "smooth_wrong_types_only": True}
        with (
            without_padding(net_input, (target != self.padding_idx).repeat(plan.views, 1)),
            noise_inside(model, self.ccl_view, plan, self.task, rows),
        ):
            if not self._fused:
                return ConsistencyLoss(**options)(log_probabilities(model, model(**net_input)), target, plan, rows)
            loss = FusedConsistencyLoss(output_head(model), self.settings.ccl_kernel, self.report_accuracy, **options)
            return loss.of_model(lambda: model(**net_input)[0], target, plan, rows)

    @exit_on_error()
    def _refuse_ineffective_settings(self, plan: BatchPlan, losses: TokenLosses, has_hook: bool) -> None:
        settings = self.settings
        if not has_hook and (settings.weighs_sentences or settings.ccl_alpha_warmup or settings.has_stages):
            raise CCLError(
                f"{type(self.task).__name__} has no curriculum hook, which schedules, stages and --ccl-alpha-warmup "
                "need; use --task ccl_translation or ccl_speech_to_text, "
                "or --ccl-schedule off for plain consistency learning."
            )
        if not has_hook:
            logger.warning("This task has no curriculum hook, so no history is written; the ccl_ tasks have one.")
        if plan.views == 2 and not plan.scales_noise and plan.dropout_scale and losses.cl.mean() < ROUNDING_CL:
            raise CCLError("The first batch's CL loss is 0, so the two views are the same; set --dropout above 0.")

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        """Log fairseq's figures and the CL losses. ppl is one view's: that of two views' summed NLL is its square."""
        ntokens = sum(log.get("ntokens", 0) for log in logging_outputs)
        nll = sum(log.get("_nll_of_a_view", log.get("nll_loss", 0)) for log in logging_outputs)
        metrics.log_scalar("_nll_of_a_view", nll / ntokens / math.log(2), ntokens)
        metrics.log_derived("ppl", lambda meters: get_perplexity(meters["_nll_of_a_view"].avg))  # the first one stays
        super().reduce_metrics(logging_outputs)
        sample_size = sum(log.get("sample_size", 0) for log in logging_outputs)
        for key in ("cl_loss", "weighted_loss"):
            if any(key in log for log in logging_outputs):
                total = sum(log.get(key, 0) for log in logging_outputs)
                metrics.log_scalar(key, total / sample_size / math.log(2), sample_size, round=4)


# fairseq checks the class name on resume, so these three are part of the checkpoint format.
@register_criterion("ccl_rdrop", dataclass=ConsistencyCriterionConfig)
class CCLRDropCriterion(ConsistencyCriterion):
    """R-Drop: the same input twice, under different dropout. With --ccl-view, that view changes the second too.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_rdrop --dropout 0.3 ...
        ```
    """


@register_criterion("ccl_cipherdaug", dataclass=ConsistencyCriterionConfig)
class CCLCipherDAugCriterion(ConsistencyCriterion):
    """CipherDAug: the second view is the source's ciphertext under a random key. An image is mirrored.

    Example:
        ```sh
        ccl prepare text --train train --valid val -s en -t de --cipher-keys 1 2 --out bin
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_cipherdaug ...
        ```
    """

    own_view = "cipher"


@dataclass
class FrameMaskConfig(ConsistencyCriterionConfig):
    ccl_mask_prob: float = setting(0.01, "chance that a frame is zeroed in the second view")


@register_criterion("ccl_framemask", dataclass=FrameMaskConfig)
class CCLFrameMaskCriterion(ConsistencyCriterion):
    """Frame masking: the second view is the speech with some of its frames zeroed.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_speech_to_text --criterion ccl_framemask ...
        ```
    """

    own_view = "framemask"

    @exit_on_error()
    def __init__(self, cfg: FrameMaskConfig, task: Any) -> None:
        if not 0 < cfg.ccl_mask_prob < 1:
            raise CCLError(f"--ccl-mask-prob must lie between 0 and 1, not {cfg.ccl_mask_prob}.")
        super().__init__(cfg, task)
        if self.settings.ccl_strength is not None and cfg.ccl_mask_prob != FrameMaskConfig.ccl_mask_prob:
            raise CCLError("--ccl-strength would replace --ccl-mask-prob; drop one.")
        self.ccl_view.strength = self.settings.ccl_strength or cfg.ccl_mask_prob
