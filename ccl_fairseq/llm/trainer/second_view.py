"""A transformers batch as a view's `Source`, and the view's result as the second inputs."""

import logging
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor

from ...core.batch_plan import BatchPlan
from ...core.inputs import changed_speech, changing_embeddings
from ...core.views import CutoffView, Source, SubstitutionView, View
from ...errors import CCLError
from ..records.prompts import as_ids, special_tokens
from .batches import IDS, TEXT_MASK, Batch, prompt_mask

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
