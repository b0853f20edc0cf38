"""Whisper, which reads 30 seconds of speech and is told a language and a task by its first target tokens."""

from functools import cached_property
from typing import Any

from ....errors import CCLError
from ....huggingface import loading
from ...records.reading import Direction
from ..family import SOURCE, TARGET, Family, Frame
from ..languages import language_of

_ENGLISH_ONLY_TYPES = 51_864


class Whisper(Family):
    title, model_types = "Whisper", ("whisper",)
    token_form = "<|{}|>"
    reads_speech = True

    @cached_property
    def processor(self) -> Any:
        with loading("the model", self.name) as transformers:
            extractor = transformers.AutoFeatureExtractor.from_pretrained(self.name)
            return transformers.WhisperProcessor(extractor, self.tokenizer)

    def frame(self, source: str, target: str) -> Frame:
        """It was taught to translate into English only. Any other target is asked for as a transcript in it."""
        language, task = (source, "translate") if source != target == "en" else (target, "transcribe")
        marks = ["notimestamps"] if self._is_english_only else [language, task, "notimestamps"]
        forced = self.tokenizer.convert_tokens_to_ids([self.token_form.format(mark) for mark in marks])
        return Frame(self.config.decoder_start_token_id, (), [self.tokenizer.eos_token_id], before_target=forced)

    def own_direction(self) -> Direction:
        raise CCLError("Whisper needs the spoken and the written language; give -l, such as -l de-en")

    def direction(self, source: str, target: str) -> Direction:
        if self._is_english_only and {language_of(source), language_of(target)} != {"en"}:
            raise CCLError(f"{self.name} only transcribes English; give a multilingual Whisper, or -l en-en")
        written = self.code(target, TARGET)
        if written == "en":
            return self.code(source, SOURCE), written
        return self.find(source, SOURCE) or language_of(source), written  # no token names the spoken language

    def extend(self, model: Any) -> None:
        super().extend(model)
        if known := getattr(model.generation_config, "lang_to_id", None):  # for the stock generate
            new = {code: index for code, index in self.language_ids.items() if index in self.new_tokens}
            known |= {self.token_form.format(code): index for code, index in new.items()}

    @property
    def _is_english_only(self) -> bool:
        return bool(self.config.vocab_size == _ENGLISH_ONLY_TYPES)
