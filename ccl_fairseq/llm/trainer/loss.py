"""Eq. 6 for a transformers model: both views in one forward pass, and the loss on the response tokens."""

import math
from typing import Any

import torch
from torch import Tensor

from ...core.loss import ROUNDING_CL, Objective, SentenceLosses, TokenLosses, by_sentence, plain_loss
from ...kernels.fused_loss import fused_loss
from ...kernels.head import loss_in_head
from .batches import IDS, IGNORED, TEXT_MASK, Batch, target_mask
from .head import can_fuse
from .settings import TrainerSettings
from .substitution import Substitution


class TwoViewLoss:
    """With no `substitution` the views are the same input, and differ by their dropout."""

    def __init__(
        self, model: Any, settings: TrainerSettings, substitution: Substitution | None, smoothing: float
    ) -> None:
        self._model, self._settings, self._substitution, self._smoothing = model, settings, substitution, smoothing
        self._causal = not model.config.is_encoder_decoder
        self._fused = False

    def fuse_if_possible(self, batch: Batch, compiled: bool) -> None:
        if not self._settings.ccl_plain_loss:
            self._fused = can_fuse(self._model, self._model_inputs(batch), compiled)

    def __call__(
        self, wrapped: Any, batch: Batch, num_updates: int, weights: Tensor | None = None, alpha: float = 1.0
    ) -> tuple[Tensor, SentenceLosses]:
        """The weighted sum, and each example's own losses. `wrapped` is the model as DDP or FSDP holds it."""
        inputs = self._both_views(batch, num_updates)
        counted = target_mask(batch, self._causal)
        example, position = counted.nonzero(as_tuple=True)
        target = batch["labels"][example, position + self._causal].long()
        token_weights = torch.ones_like(target, dtype=torch.float32) if weights is None else weights[example]

        def counted_rows(stacked: Tensor) -> Tensor:
            # Counted from the end, since prompt tuning puts positions of its own in front.
            return stacked[torch.stack([example, example + len(counted)]), position - counted.shape[1]]

        head = self._model.get_output_embeddings()

        def fused(features: Tensor) -> TokenLosses:
            objective = self._objective(alpha, len(head.weight))
            arguments = (counted_rows(features), head.weight, head.bias, target, token_weights, objective)
            return fused_loss(*arguments, kernel=self._settings.ccl_kernel)

        if self._fused:
            losses = loss_in_head(head, fused, lambda: wrapped(**inputs, return_dict=True).logits)
        else:
            logits = counted_rows(wrapped(**inputs, return_dict=True).logits)
            losses = plain_loss(logits, target, token_weights, self._objective(alpha, logits.shape[-1]))
        return losses.total, self._scores(losses, counted)

    def _scores(self, losses: TokenLosses, counted: Tensor) -> SentenceLosses:
        """An example with no target has no score. Nor has one under LoRA's dropout while the adapter is still 0."""
        scores = by_sentence(losses, counted)
        unscored = scores.cl <= ROUNDING_CL * scores.tokens if self._substitution is None else scores.tokens == 0
        return scores._replace(cl=scores.cl.masked_fill(unscored, math.nan))

    def _objective(self, alpha: float, types: int) -> Objective:
        # transformers spreads smoothing over all V types, and `Objective` over V - 1.
        return Objective(alpha, self._smoothing * (types - 1) / types, self._settings.ccl_divergence)

    def _both_views(self, batch: Batch, num_updates: int) -> dict[str, Any]:
        first = self._model_inputs(batch)
        second = first
        if self._substitution is not None:
            second = {**first, "input_ids": self._substitution.second_view(batch, num_updates)}
        return {
            name: torch.cat([value, second[name]]) if isinstance(value, Tensor) and value.dim() else value
            for name, value in first.items()
        }

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs = {name: value for name, value in batch.items() if name not in ("labels", IDS, TEXT_MASK)}
        if "position_ids" in inputs:  # one row may serve the whole batch
            inputs["position_ids"] = inputs["position_ids"].expand(len(batch["labels"]), -1)
        if not self._causal and inputs.get("decoder_input_ids") is None:
            inputs["decoder_input_ids"] = self._decoder_inputs(batch["labels"])
        return inputs

    def _decoder_inputs(self, labels: Tensor) -> Tensor:
        if hasattr(self._model, "prepare_decoder_input_ids_from_labels"):
            return self._model.prepare_decoder_input_ids_from_labels(labels=labels)
        # M2M-100, NLLB and Whisper do this inside their forward pass, and only when given labels.
        config, shifted = self._model.config, labels.roll(1, 1)
        shifted[:, 0] = config.decoder_start_token_id
        return shifted.masked_fill(shifted == IGNORED, config.pad_token_id)
