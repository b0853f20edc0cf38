"""Eq. 6 for a transformers model: both views in one forward pass, and the loss on the response tokens."""

import functools
import logging
import math
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ...core.batch_plan import PROBE_UPDATE, BatchPlan
from ...core.consistency_loss import ConsistencyLoss
from ...core.inputs import changed_speech, changing_embeddings, cutoff_rates, cutting_off, stacked
from ...core.loss import ROUNDING_CL, SentenceLosses
from ...core.probe import batch_seed, probing
from ...core.views import CutoffView, Source
from ...errors import CCLError
from ..records.prompts import as_ids, special_tokens
from ..records.tokenizing import IGNORED, TEXT_MASK
from .batches import IDS, Batch, next_labels, prompt_mask
from .output_layer import fused_loss_of
from .trainer_settings import TrainerSettings

logger = logging.getLogger(__name__)

_SPEECH_INPUTS = ("input_features", "input_values")


class TwoViewLoss:
    """Makes the second view of a batch, runs the model on both views, and computes the loss."""

    def __init__(
        self, model: Any, tokenizer: Any, settings: TrainerSettings, seed: int, smoothing: float = 0.0
    ) -> None:
        self._model, self._tokenizer, self._settings, self._seed = model, tokenizer, settings, seed
        self._causal = not model.config.is_encoder_decoder
        self._options: dict[str, Any] = {"label_smoothing": smoothing, "divergence": settings.ccl_divergence}
        self._loss = ConsistencyLoss(**self._options)
        self.view = settings.make_view()
        self.changes_text = self.view.acts_on in ("tokens", "embeddings")

    def fuse_if_possible(self, batch: Batch, compiled: bool) -> None:
        """Switch to the fused loss, if the settings allow it and a trial on this batch shows that the model does."""
        if not self._settings.ccl_plain_loss:
            inputs, kernel = self._model_inputs(batch), self._settings.ccl_kernel
            self._loss = fused_loss_of(self._model, inputs, compiled, kernel, **self._options) or self._loss

    def __call__(self, wrapped: Any, batch: Batch, plan: BatchPlan) -> tuple[Tensor, SentenceLosses]:
        """Return the weighted sum and each example's own losses. `wrapped` is the model as DDP or FSDP holds it."""
        inputs, target = self._model_inputs(batch), next_labels(batch, self._causal)
        if plan.views == 2:
            self.view.check_noise(plan)
            inputs = stacked(inputs, inputs | self.changed_inputs(batch, plan))
        with self._changing_embeddings(batch, plan), self._cutting_off(plan):
            total, losses, _ = self._loss.of_model(lambda: wrapped(**inputs, return_dict=True).logits, target, plan)
        # An example with no target has no score. Nor has one under LoRA's dropout while the adapter is still 0.
        unscored = losses.tokens == 0 if self.view.acts_on else losses.cl <= ROUNDING_CL * losses.tokens
        return total, losses._replace(cl=losses.cl.masked_fill(unscored, math.nan))

    def probe(self, batch: Batch, draw: int = 0) -> SentenceLosses:
        """Return each example's losses in one draw of the views, without training and without waiting for DDP."""
        plan = BatchPlan.unweighted(batch[IDS], num_updates=PROBE_UPDATE - draw)
        with probing(self._model, batch_seed(self._seed + draw, batch[IDS])):
            return self(self._model, batch, plan)[1]

    def replaceable_mask(self, batch: Batch) -> Tensor:
        """Mark, on the CPU, the prompt tokens that a view may change: not special tokens, nor a marked template."""
        allowed = prompt_mask(batch, self._causal) & batch.get(TEXT_MASK, True)
        return allowed.cpu() & self._is_ordinary[batch["input_ids"].cpu()]

    def changed_inputs(self, batch: Batch, plan: BatchPlan) -> dict[str, Tensor]:
        """Return the second view's tokens or speech. A view that acts inside the model changes no input."""
        if self.view.acts_on == "tokens":
            return {"input_ids": self._apply_view_to_text(batch["input_ids"], batch, plan)}
        return self._apply_view_to_speech(batch, plan) if self.view.acts_on == "frames" else {}

    def _apply_view_to_text(self, values: Tensor, batch: Batch, plan: BatchPlan) -> Tensor:
        """Apply the view to tokens or embeddings. The draws depend only on the seed, the update and the ids."""
        update = plan.num_updates - (plan.num_updates < 0)  # Python gives -1 the hash of -2
        mask, strengths = self.replaceable_mask(batch).to(values.device), self.view.strengths(plan)
        return self.view.changed(Source(values, mask, strengths, plan.ids, self._plain_token_ids, (self._seed, update)))

    def _apply_view_to_speech(self, batch: Batch, plan: BatchPlan) -> dict[str, Tensor]:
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

    def _changing_embeddings(self, batch: Batch, plan: BatchPlan) -> AbstractContextManager[None]:
        """Return a context in which a view of embeddings acts on the second half of the model's batch."""
        if plan.views == 1 or self.view.acts_on != "embeddings" or isinstance(self.view, CutoffView):
            return nullcontext()
        layer = (self._model if self._causal else self._model.get_encoder()).get_input_embeddings()
        rows = len(plan.ids) + torch.arange(len(plan.ids), device=plan.ids.device)
        return changing_embeddings(layer, rows, lambda values, _: self._apply_view_to_text(values, batch, plan))

    def _cutting_off(self, plan: BatchPlan) -> AbstractContextManager[None]:
        """Return a context in which token embeddings are zeroed at the rates of the plan and the view."""
        rates = cutoff_rates(plan, self.view)
        if rates is None:
            return nullcontext()
        stacks = [self._model] if self._causal else [self._model.get_encoder(), self._model.get_decoder()]
        layers = [stack.get_input_embeddings() for stack in stacks]
        of_text = (layer for layer in layers if not isinstance(layer, torch.nn.Conv1d))  # not Whisper's encoder
        return cutting_off(dict.fromkeys(of_text, self._is_ordinary.to(rates.device)), rates.flatten())

    @functools.cached_property
    def _is_ordinary(self) -> Tensor:
        """A mask over the vocabulary: false on special tokens, and on spare rows of the embedding."""
        config = self._model.config.get_text_config()
        ordinary = torch.ones(max(config.vocab_size, len(self._model.get_input_embeddings().weight)), dtype=torch.bool)
        if self._tokenizer is not None:
            ordinary[len(self._tokenizer) :] = False
            special = list(special_tokens(self._tokenizer))
        else:
            logger.warning(
                "The Trainer has no tokeniser (processing_class), so only the configuration's BOS, EOS and padding "
                "are known as special tokens, which substitution leaves alone."
            )
            settings = (getattr(config, f"{name}_token_id", None) for name in ("bos", "eos", "pad"))
            special = [index for setting in settings for index in as_ids(setting)]
        ordinary[[index for index in special if index < len(ordinary)]] = False
        return ordinary

    @functools.cached_property
    def _plain_token_ids(self) -> Tensor:
        return self._is_ordinary.nonzero()[:, 0]

    def _model_inputs(self, batch: Batch) -> dict[str, Any]:
        """Return the model's arguments for one view. Without labels the model computes no loss of its own."""
        inputs = {name: value for name, value in batch.items() if name not in ("labels", IDS, TEXT_MASK)}
        if "position_ids" in inputs:  # one row may serve the whole batch
            inputs["position_ids"] = inputs["position_ids"].expand(len(batch["labels"]), -1)
        if not self._causal and inputs.get("decoder_input_ids") is None:
            inputs["decoder_input_ids"] = self._decoder_inputs(batch["labels"])
        return inputs

    def _decoder_inputs(self, labels: Tensor) -> Tensor:
        """Shift the labels right, as the model itself would. peft passes the lookup on to the model inside."""
        if shift := getattr(self._model, "prepare_decoder_input_ids_from_labels", None):
            return shift(labels=labels)
        # M2M-100, NLLB and Whisper do this inside their forward pass, and only when given labels.
        config, shifted = self._model.config, labels.roll(1, 1)
        shifted[:, 0] = config.decoder_start_token_id
        return shifted.masked_fill(shifted == IGNORED, config.pad_token_id)
