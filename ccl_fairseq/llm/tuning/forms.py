"""The two forms in which a model is given its examples: as prompts, or as its family of translators expects."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..families.encoding import PairEncoder, pad_pairs
from ..families.family import Family
from ..families.search import Validation
from ..records.encoding import EncodedDataset, Encoder, pad_batch, padding_token
from ..records.prompts import choose_template

logger = logging.getLogger(__name__)


class Prompts:
    """The model's chat template, Alpaca's or ALMA's."""

    def __init__(self, config: Any, tokenizer: Any, template: str) -> None:
        choose_template(tokenizer, template)
        self.config, self.tokenizer, self.processor = config, tokenizer, tokenizer
        self.collate = functools.partial(pad_batch, padding=padding_token(tokenizer))
        self._encoder = Encoder(tokenizer, not config.is_encoder_decoder)

    def usable(self, path: Path, examples: Sequence[Any]) -> Sequence[Any]:
        return examples

    def dataset(self, path: Path, examples: Sequence[Any], max_length: int, name: str) -> EncodedDataset:
        return EncodedDataset(path, examples, self._encoder, max_length, name)

    def prepare(self, model: Any) -> list[int]:
        """Returns the ids of the tokens that are new to the model."""
        model.generation_config.eos_token_id = self._encoder.prompter.stop_tokens(model.generation_config)
        return []

    def validation(self, examples: Sequence[Any], max_length: int) -> Validation | None:
        return None

    def description(self, examples: Sequence[Any]) -> dict[str, Any]:
        """More for the folder's `tuned_with`."""
        return {}


class OwnForm:
    """With the methods of `Prompts`."""

    def __init__(self, family: Family) -> None:
        self.config, self.tokenizer, self.processor = family.config, family.tokenizer, family.processor
        self.collate = functools.partial(pad_pairs, padding=padding_token(family.tokenizer))
        self._family = family

    def usable(self, path: Path, examples: Sequence[Any]) -> Sequence[Any]:
        if not self._family.reads_speech:
            return examples
        from ..families.encoding import trainable

        return trainable(path, examples, self.processor.feature_extractor)

    def dataset(self, path: Path, examples: Sequence[Any], max_length: int, name: str) -> EncodedDataset:
        if not self._family.reads_speech:
            return EncodedDataset(path, examples, PairEncoder(self._family), max_length, name)
        from ..families.encoding import SpeechDataset

        return SpeechDataset(path, examples, self._family, max_length, name)

    def prepare(self, model: Any) -> list[int]:
        self._family.extend(model)
        return list(self._family.new_tokens)

    def validation(self, examples: Sequence[Any], max_length: int) -> Validation:
        return Validation(self._family, examples, max_length)

    def description(self, examples: Sequence[Any]) -> dict[str, Any]:
        directions = sorted({pair[1:3] for pair in examples})
        logger.info("%s is tuned on %s, in its own form.", self._family.title, ", ".join(map(" to ".join, directions)))
        return {"translator": {"family": self._family.title, "directions": directions}}


Form = Prompts | OwnForm


def translator_defaults(family: Family) -> dict[str, Any]:
    """Of the Trainer's flags."""
    defaults: dict[str, Any] = {"metric_for_best_model": "bleu", "ccl_alpha_from": "translator"}
    if family.reads_speech:
        return {**defaults, "ccl_view": "framemask"}
    # Sentences are short, so on a CPU too a batch is faster than one at a time.
    return {**defaults, "ccl_view": "dropout", "per_device_eval_batch_size": 8}
