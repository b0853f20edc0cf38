"""Token substitution, the paper's Data CL for language models."""

import logging
from typing import Any

import torch
from torch import Tensor

from ...core.views import draw_mask
from ..records.prompts import as_ids, special_tokens
from .batches import IDS, TEXT_MASK, Batch, prompt_mask

logger = logging.getLogger(__name__)


class Substitution:
    def __init__(self, model: Any, tokenizer: Any, probability: float, seed: int) -> None:
        self._causal = not model.config.is_encoder_decoder
        self._probability, self._seed = probability, seed
        self._is_ordinary = _ordinary_types(model, tokenizer)
        self._ordinary = self._is_ordinary.nonzero()[:, 0]

    def replaceable(self, batch: Batch) -> Tensor:
        """On the CPU: the prompt's ordinary tokens, without its template if the data marks that."""
        allowed = prompt_mask(batch, self._causal) & batch.get(TEXT_MASK, True)
        return allowed.cpu() & self._is_ordinary[batch["input_ids"].cpu()]

    def second_view(self, batch: Batch, num_updates: int) -> Tensor:
        """An example's draws depend on the seed, the update and its id: not on its batch, padding or rank."""
        tokens = batch["input_ids"].to("cpu", copy=True)
        generator = torch.Generator()
        for row, allowed, example in zip(tokens, self.replaceable(batch), batch[IDS].tolist(), strict=True):
            places = allowed.nonzero()[:, 0]
            if len(places):
                generator.manual_seed(hash((self._seed, num_updates, example)) % 2**32)
                drawn = places[draw_mask(allowed[None, places], self._probability, generator)[0]]
                choices = torch.randint(len(self._ordinary), drawn.shape, generator=generator)
                row[drawn] = self._ordinary[choices].to(row.dtype)
        return tokens.to(batch["input_ids"].device)


def _ordinary_types(model: Any, tokenizer: Any) -> Tensor:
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
