"""Eq. 6 for a transformers model: both views in one forward pass, and the loss on the response tokens."""

import functools
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from ...core.batch_plan import BatchPlan
from ...core.consistency_loss import ConsistencyLoss
from ...core.inputs import stacked
from ...core.loss import ROUNDING_CL, SentenceLosses
from ...core.noise import cutoff_rates, cutting_off
from ...core.views import DropoutView
from .batches import IDS, IGNORED, TEXT_MASK, Batch, next_labels
from .head import fused_loss_of
from .second_view import SecondView, ordinary_types
from .settings import TrainerSettings


@runtime_checkable
class _ShiftsLabels(Protocol):
    def prepare_decoder_input_ids_from_labels(self, labels: Tensor) -> Tensor: ...


class TwoViewLoss:
    """`substitution` is any second view. With none the views are the same input, and differ by their dropout."""

    def __init__(
        self,
        model: Any,
        settings: TrainerSettings,
        substitution: SecondView | None,
        smoothing: float,
        tokenizer: Any = None,
    ) -> None:
        self._tokenizer = tokenizer
        self._model, self._settings, self._second = model, settings, substitution
        self._options: dict[str, Any] = {"label_smoothing": smoothing, "divergence": settings.ccl_divergence}
        self._causal = not model.config.is_encoder_decoder
        self._loss = ConsistencyLoss(**self._options)
        # Under peft it is the wrapped model.
        self._shifting = next((module for module in model.modules() if isinstance(module, _ShiftsLabels)), None)

    def fuse_if_possible(self, batch: Batch, compiled: bool) -> None:
        if not self._settings.ccl_plain_loss:
            inputs, kernel = self._model_inputs(batch), self._settings.ccl_kernel
            self._loss = fused_loss_of(self._model, inputs, compiled, kernel, **self._options) or self._loss

    def __call__(
        self, wrapped: Any, batch: Batch, num_updates: int, weights: Tensor | None = None, alpha: float = 1.0
    ) -> tuple[Tensor, SentenceLosses]:
        """`planned`, for two views."""
        ids = batch[IDS] if IDS in batch else torch.arange(len(batch["labels"]), device=batch["labels"].device)
        plan = BatchPlan.unweighted(ids, alpha, num_updates)
        return self.planned(wrapped, batch, plan if weights is None else replace(plan, weights=weights))

    def planned(self, wrapped: Any, batch: Batch, plan: BatchPlan) -> tuple[Tensor, SentenceLosses]:
        """The weighted sum, and each example's own losses. `wrapped` is the model as DDP or FSDP holds it."""
        inputs, second = self._model_inputs(batch), self._second if plan.views == 2 else None
        if plan.views == 2:
            (second.view if second else DropoutView()).check_noise(plan)
            inputs = stacked(inputs, inputs | (second.changed_inputs(batch, plan) if second else {}))
        with second.embeddings(batch, plan) if second else nullcontext(), self._cutoff(plan):
            target = next_labels(batch, self._causal)
            losses = self._loss.of_model(lambda: wrapped(**inputs, return_dict=True).logits, target, plan)
        return losses.total, self._scores(losses.sentences)

    def _cutoff(self, plan: BatchPlan) -> AbstractContextManager[None]:
        rates = cutoff_rates(plan, self._second.view if self._second else None)
        if rates is None:
            return nullcontext()
        stacks = [self._model] if self._causal else [self._model.get_encoder(), self._model.get_decoder()]
        reads_text = (
            stack for stack in stacks if not isinstance(stack.get_input_embeddings(), torch.nn.Conv1d)
        )  # Whisper
        layers = {stack.get_input_embeddings(): self._is_ordinary.to(rates.device) for stack in reads_text}
        return cutting_off(layers, rates.flatten())

    @functools.cached_property
    def _is_ordinary(self) -> Tensor:
        return ordinary_types(self._model, self._tokenizer)

    def _scores(self, scores: SentenceLosses) -> SentenceLosses:
        """An example with no target has no score. Nor has one under LoRA's dropout while the adapter is still 0."""
        unscored = scores.cl <= ROUNDING_CL * scores.tokens if self._second is None else scores.tokens == 0
        return scores._replace(cl=scores.cl.masked_fill(unscored, math.nan))

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = {name: value for name, value in batch.items() if name not in ("labels", IDS, TEXT_MASK)}
        if "position_ids" in inputs:  # one row may serve the whole batch
            inputs["position_ids"] = inputs["position_ids"].expand(len(batch["labels"]), -1)
        if not self._causal and inputs.get("decoder_input_ids") is None:
            inputs["decoder_input_ids"] = self._decoder_inputs(batch["labels"])
        return inputs

    def _decoder_inputs(self, labels: Tensor) -> Tensor:
        if self._shifting is not None:
            return self._shifting.prepare_decoder_input_ids_from_labels(labels=labels)
        # M2M-100, NLLB and Whisper do this inside their forward pass, and only when given labels.
        config, shifted = self._model.config, labels.roll(1, 1)
        shifted[:, 0] = config.decoder_start_token_id
        return shifted.masked_fill(shifted == IGNORED, config.pad_token_id)
