"""A language model's answers to prompts."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..errors import CCLError
from .models import LogProbabilities, check_token_ids, context_length, load_for_inference, start_search
from .options import DecodingOptions
from .records.prompts import choose_template
from .records.record_files import Example, Translation, naming_record
from .records.tokenizing import Encoder


class Answerer:
    """A loaded model that is prompted as `ccl finetune` prompts it."""

    def __init__(self, name: str, options: DecodingOptions, device: str = "auto") -> None:
        self._name, self.options = name, options
        self._model, self.tokenizer = load_for_inference(name, options.dtype, device)
        choose_template(self.tokenizer, "auto")
        self._causal, self._positions = not self._model.config.is_encoder_decoder, context_length(self._model.config)
        self.encoder = Encoder(self.tokenizer, self._causal)
        self._stops = self.encoder.prompter.stop_tokens(self._model.generation_config)

    def spare_positions(self, prompt: Sequence[int]) -> int:
        """Return how many more tokens a prompt could have beside the longest answer."""
        positions, new = self._positions or sys.maxsize, self.options.max_new_tokens
        return positions - len(prompt) - (new if self._causal or new > positions else 0)

    def answer(self, examples: Sequence[Example], origin: Path | str) -> list[tuple[str, bool, float]]:
        """Return each example's answer, whether it ended before --max_new_tokens, and its mean log-probability.

        `origin` is for messages.
        """
        prompts = []
        for example in examples:
            with naming_record(origin, example.record):
                prompts.append(prompt := self.encoder.prompt(example))
                if self.spare_positions(prompt) < 0:
                    raise CCLError(
                        f"its {len(prompt)} tokens leave no room for --max_new_tokens {self.options.max_new_tokens} "
                        f"in the model's {self._positions} positions; lower that, or shorten it"
                    )
            check_token_ids(max(prompt, default=0), self._model.config, self._name)
        order = sorted(range(len(prompts)), key=lambda index: -len(prompts[index]))  # little padding; largest first
        found, size, search = dict[int, tuple[list[int], float]](), self.options.batch_size, start_search(self.options)
        for start in tqdm(range(0, len(order), size), "Generating", leave=False, disable=None):
            batch = order[start : start + size]
            found.update(zip(batch, self._generate_token_ids([prompts[index] for index in batch], search), strict=True))
        return [(*self._decode_answer(found[at][0], example), found[at][1]) for at, example in enumerate(examples)]

    def _generate_token_ids(self, prompts: list[list[int]], search: dict[str, Any]) -> list[tuple[list[int], float]]:
        rows, side = [torch.tensor(prompt) for prompt in prompts], "left" if self._causal else "right"
        tokens = pad_sequence(rows, batch_first=True, padding_value=self._stops[0], padding_side=side)
        mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side=side)
        output = self._model.generate(
            input_ids=tokens.to(self._model.device),
            attention_mask=mask.to(self._model.device),
            max_new_tokens=self.options.max_new_tokens,
            eos_token_id=self._stops,
            pad_token_id=self._stops[0],
            logits_processor=[scores := LogProbabilities(self.options.beam)],
            **search,
        )
        written = output[:, tokens.shape[1] if self._causal else 1 :].tolist()
        return [(row, scores.mean(number, row, self._stops)) for number, row in enumerate(written)]

    def _decode_answer(self, tokens: list[int], example: Example) -> tuple[str, bool]:
        end = next((place for place, token in enumerate(tokens) if token in self._stops), None)
        text = self.tokenizer.decode(tokens[:end], skip_special_tokens=True).strip()
        if isinstance(example, Translation) and "\n" in text:
            return text.partition("\n")[0].strip(), True  # as ALMA does
        return text, end is not None
