"""The two forms in which a model is given its examples: as prompts, or as its family of translators expects."""

import functools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..families.encoding import PairEncoder, WhisperDataset, pad_pairs, trainable_clips
from ..families.family import Family
from ..families.search import Validation
from ..records.prompts import choose_template
from ..records.tokenizing import EncodedDataset, Encoder, padding_token

logger = logging.getLogger(__name__)


class PromptForm:
    """Gives a language model its examples as prompts, in its own chat template, Alpaca's or ALMA's."""

    def __init__(self, config: Any, tokenizer: Any, template: str) -> None:
        choose_template(tokenizer, template)
        self.config, self.tokenizer, self.processor = config, tokenizer, tokenizer
        self.collate = functools.partial(pad_pairs, padding=padding_token(tokenizer))
        self._encoder = Encoder(tokenizer, not config.is_encoder_decoder)

    def usable(self, path: Path, examples: Sequence[Any]) -> Sequence[Any]:
        """Return the examples that can be trained on, which for prompts is all of them."""
        return examples

    def dataset(self, path: Path, examples: Sequence[Any], max_length: int, name: str) -> EncodedDataset:
        return EncodedDataset(path, examples, self._encoder, max_length, name)

    def prepare(self, model: Any) -> list[int]:
        """Adapt the loaded model to this form, and return the ids of the tokens that are new to it."""
        model.generation_config.eos_token_id = self._encoder.prompter.stop_tokens(model.generation_config)
        return []

    def validation(self, examples: Sequence[Any], max_length: int) -> Validation | None:
        return None

    def description(self, examples: Sequence[Any]) -> dict[str, Any]:
        """Return this form's fields for `tuned_with` in ccl_finetune.json."""
        return {}


class TranslatorForm:
    """Gives a translator its examples as its family was trained on them. It has the methods of `PromptForm`."""

    def __init__(self, family: Family) -> None:
        self.config, self.tokenizer, self.processor = family.config, family.tokenizer, family.processor
        self.collate = functools.partial(pad_pairs, padding=padding_token(family.tokenizer))
        self._family = family

    def usable(self, path: Path, examples: Sequence[Any]) -> Sequence[Any]:
        """Return the examples without any clip that is empty or too long to train on."""
        return (
            trainable_clips(path, examples, self.processor.feature_extractor) if self._family.reads_speech else examples
        )

    def dataset(self, path: Path, examples: Sequence[Any], max_length: int, name: str) -> EncodedDataset:
        if not self._family.reads_speech:
            return EncodedDataset(path, examples, PairEncoder(self._family), max_length, name)
        return WhisperDataset(path, examples, self._family, max_length, name)

    def prepare(self, model: Any) -> list[int]:
        self._family.extend(model)
        return list(self._family.new_tokens)

    def validation(self, examples: Sequence[Any], max_length: int) -> Validation:
        return Validation(self._family, examples, max_length)

    def description(self, examples: Sequence[Any]) -> dict[str, Any]:
        directions = sorted({pair[1:3] for pair in examples})
        logger.info("%s is tuned on %s, in its own form.", self._family.title, ", ".join(map(" to ".join, directions)))
        return {"translator": {"family": self._family.title, "directions": directions}}


ExampleForm = PromptForm | TranslatorForm


def translator_defaults(family: Family) -> dict[str, Any]:
    """Return the Trainer's settings whose defaults differ for a translator."""
    defaults: dict[str, Any] = {"metric_for_best_model": "bleu", "ccl_alpha_from": "translator"}
    if family.reads_speech:
        return {**defaults, "ccl_view": "framemask"}
    # Sentences are short, so on a CPU too a batch is faster than one at a time.
    return {**defaults, "ccl_view": "dropout", "per_device_eval_batch_size": 8}
