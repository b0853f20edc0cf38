"""Eq. 6 for a transformers model: both views in one forward pass, and the loss on the response tokens.

MERGED: A transformers batch as a view's `Source`, and the view's result as the second inputs.
"""

import functools
import logging
import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from ...core.batch_plan import BatchPlan
from ...core.consistency_loss import ConsistencyLoss
from ...core.inputs import changed_speech, changing_embeddings, cutoff_rates, cutting_off, stacked
from ...core.loss import ROUNDING_CL, SentenceLosses
from ...core.views import CutoffView, DropoutView, Source, SubstitutionView, View
from ...errors import CCLError
from ..records.prompts import as_ids, special_tokens
from .batches import IDS, IGNORED, TEXT_MASK, Batch, next_labels, prompt_mask
from .head import fused_loss_of
from .settings import TrainerSettings

logger = logging.getLogger(__name__)

_SPEECH_INPUTS = ("input_features", "input_values")


class SecondView:
    """For any view that changes its input. Under the dropout view there is none."""

    def __init__(self, model: Any, tokenizer: Any, view: View, seed: int) -> None:
        self.view, self._model, self._seed = view, model, seed
        self._causal = not model.config.is_encoder_decoder
        self.reads_text = view.acts_on != "frames"
        if self.reads_text:
            self._is_ordinary = ordinary_types(model, tokenizer)
            self._ordinary = self._is_ordinary.nonzero()[:, 0]

    def replaceable(self, batch: Batch) -> Tensor:
        """On the CPU: the prompt's ordinary tokens, without its template if the data marks that."""
        allowed = prompt_mask(batch, self._causal) & batch.get(TEXT_MASK, True)
        return allowed.cpu() & self._is_ordinary[batch["input_ids"].cpu()]

    def changed_inputs(self, batch: Batch, plan: BatchPlan) -> dict[str, Tensor]:
        """Those in which the second view differs. A view of embeddings has none, and acts in `embeddings`."""
        if self.view.acts_on == "tokens":
            return {"input_ids": self._changed(batch["input_ids"], batch, plan)}
        return {} if self.reads_text else self._changed_speech(batch, plan)

    def embeddings(self, batch: Batch, plan: BatchPlan) -> AbstractContextManager[None]:
        """Run the model on both views within this."""
        if self.view.acts_on != "embeddings" or isinstance(self.view, CutoffView):
            return nullcontext()
        layer = (self._model if self._causal else self._model.get_encoder()).get_input_embeddings()
        rows = len(plan.ids) + torch.arange(len(plan.ids), device=plan.ids.device)
        return changing_embeddings(layer, rows, lambda values, _: self._changed(values, batch, plan))

    def _changed(self, values: Tensor, batch: Batch, plan: BatchPlan) -> Tensor:
        update = plan.num_updates - (plan.num_updates < 0)  # Python gives -1 the hash of -2
        changeable, strengths = self.replaceable(batch).to(values.device), self.view.strengths(plan)
        return self.view.changed(Source(values, changeable, strengths, plan.ids, self._ordinary, (self._seed, update)))

    def _changed_speech(self, batch: Batch, plan: BatchPlan) -> dict[str, Tensor]:
        name = next((name for name in _SPEECH_INPUTS if name in batch), None)
        if name is None:
            raise CCLError(
                f"{type(self.view).__name__} acts on frames, and the batch has no {' or '.join(_SPEECH_INPUTS)}; "
                "choose another --ccl-view."
            )
        time = 2 if self._model.config.model_type == "whisper" else 1
        speech, present = batch[name].transpose(1, time), batch.get("attention_mask")
        lengths = torch.full_like(plan.ids, speech.shape[1]) if present is None else present.sum(1)
        return {name: changed_speech(self.view, plan, speech, lengths).transpose(1, time)}


class Substitution(SecondView):
    """The substitution view at a given probability."""

    def __init__(self, model: Any, tokenizer: Any, probability: float, seed: int) -> None:
        super().__init__(model, tokenizer, SubstitutionView(probability), seed)

    def second_view(self, batch: Batch, num_updates: int) -> Tensor:
        """An example's draws depend on the seed, the update and its id: not on its batch, padding or rank."""
        return self.changed_inputs(batch, BatchPlan.unweighted(batch[IDS], num_updates=num_updates))["input_ids"]


def second_view_of(model: Any, tokenizer: Any, view: View, seed: int) -> SecondView | None:
    return None if view.acts_on is None else SecondView(model, tokenizer, view, seed)


def ordinary_types(model: Any, tokenizer: Any) -> Tensor:
    """Not the special tokens, nor the spare rows that an embedding is padded with."""
    config = model.config.get_text_config()
    ordinary = torch.ones(max(config.vocab_size, model.get_input_embeddings().weight.shape[0]), dtype=torch.bool)
    if tokenizer is not None:
        ordinary[len(tokenizer) :] = False
        special = list(special_tokens(tokenizer))
    else:
        logger.warning(
            "The Trainer has no tokeniser (processing_class), so only the configuration's BOS, EOS and padding "
            "are known as special tokens, which substitution leaves alone."
        )
        special = [
            index for name in ("bos", "eos", "pad") for index in as_ids(getattr(config, f"{name}_token_id", None))
        ]
    ordinary[[index for index in special if index < len(ordinary)]] = False
    return ordinary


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
