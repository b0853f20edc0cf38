"""The published families of translators, and finding the one that a model belongs to."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from ...data.languages import english_name, english_names, is_bare, language_of, script_of
from ...errors import CCLError, note
from ...huggingface import loading
from ..models import load_config, load_tokenizer
from ..records.record_files import Conversation, Direction
from ..tuning_record import translator_directions, was_tuned_on_prompts
from .family import SOURCE, TARGET, Family, Frame

_ENGLISH_ONLY_TYPES = 51_864  # the vocabulary of Whisper's .en models


class _LanguageFirst(Family):
    """Each side is its language's token, its text and the end of text. The decoder starts from that end."""

    def frame(self, source: str, target: str) -> Frame:
        end, ids = self.tokenizer.eos_token_id, self.language_ids
        return Frame(end, [end], [end], [ids[source]], [ids[target]])


class M2M100(_LanguageFirst):
    title, model_types, tokenizer_class = "M2M100", ("m2m_100",), "M2M100"
    token_form = "__{}__"

    def _special_tokens(self) -> dict[str, int]:
        return {**super()._special_tokens(), **self.tokenizer.lang_token_to_id}


class Marian(Family):
    """OPUS-MT. A model with several target languages is told one by a token such as >>fra<<."""

    title, model_types, tokenizer_class = "Marian", ("marian",), "Marian"
    token_form = ">>{}<<"

    def frame(self, source: str, target: str) -> Frame:
        end, choice = [self.tokenizer.eos_token_id], [self.language_ids[target]] if self.language_ids else []
        return Frame(self.config.decoder_start_token_id, end, end, before_source=choice)

    def codes(self, side: int) -> Collection[str] | None:
        if side == TARGET and self.language_ids:
            return self.language_ids
        declared = self._declared(side)
        if declared is None:
            return None
        return {*map(language_of, [declared, *self.added, *(direction[side] for direction in self.tuned)])}

    def own_direction(self) -> Direction:
        if len(self.tuned) == 1:
            return self.tuned[0]
        source, target = self._declared(SOURCE), self._declared(TARGET)
        if source is None or target is None or len(self.language_ids) > 1:
            raise CCLError(f"{self.name} does not say which one direction it translates in; give -l, such as -l en-fr.")
        return self.direction(source, target)

    def tokenize(self, text: str, side: int) -> list[int]:
        text = f" {text}" if text.startswith(">>") else text  # or all up to a << would be taken for a language
        return self._tokenize(text=text) if side == SOURCE else self._tokenize(text_target=text)

    def _declared(self, side: int) -> str | None:
        """Return the language that the tokeniser names for a side, or None for a group such as ROMANCE or mul."""
        code = (self.tokenizer.source_lang, self.tokenizer.target_lang)[side]
        return code if code and code != "mul" and english_name(code) else None

    def _special_tokens(self) -> dict[str, int]:
        return self.tokenizer.get_vocab()


class _RegionalCodes(Family):
    """The mBARTs, whose codes name a region: de_DE, or en_XX for none."""

    model_types = ("mbart",)

    def _new_code(self, typed: str) -> str:
        # A bare code, as a token, would be found inside words.
        return f"{typed}_XX" if is_bare(typed) else super()._new_code(typed)


class MBart50(_RegionalCodes, _LanguageFirst):
    title, tokenizer_class = "mBART-50", "MBart50"


class MBart(_RegionalCodes):
    """The language comes last on both sides, and the decoder starts from the target's."""

    title, tokenizer_class = "mBART", "MBartTokenizer"
    starts_from_language = True

    def frame(self, source: str, target: str) -> Frame:
        end, ids = self.tokenizer.eos_token_id, self.language_ids
        return Frame(ids[target], [end, ids[source]], [end, ids[target]])


class Nllb(_LanguageFirst):
    title, model_types, tokenizer_class = "NLLB", ("m2m_100", "nllb-moe"), "Nllb"
    code_pattern = "[a-z]{2,3}_[A-Z][a-z]{3}"

    def frame(self, source: str, target: str) -> Frame:
        frame = super().frame(source, target)
        if self.tokenizer.legacy_behaviour:  # a model that was tuned with the source's language last
            return replace(frame, before_source=(), after_source=[*frame.after_source, *frame.before_source])
        return frame

    def _new_code(self, typed: str) -> str:
        language = super()._new_code(typed).partition("_")[0]
        if not (script := script_of(typed)):
            raise CCLError(f"NLLB's codes name a script; give --add_language one such as {language}_Latn.")
        return f"{language}_{script}"


class T5(Family):
    """T5 and its kin, which are told a direction in English words. Those names serve as codes."""

    title, model_types = "T5", ("t5", "mt5", "umt5")
    takes_prompts = True

    def frame(self, source: str, target: str) -> Frame:
        end = [self.tokenizer.eos_token_id]
        return Frame(self.config.decoder_start_token_id, end, end, prefix=f"translate {source} to {target}: ")

    def codes(self, side: int) -> Collection[str]:
        return english_names()

    def find(self, typed: str, side: int) -> str | None:
        # A language that has no English name goes by the code that it was taught under.
        taught = [*self.added, *(code for direction in self.tuned for code in direction)]
        return english_name(typed) or next((code for code in taught if language_of(code) == language_of(typed)), None)

    def direction(self, source: str, target: str) -> tuple[str, str]:
        direction = super().direction(source, target)
        tasks = (getattr(self.config, "task_specific_params", None) or {}).values()
        prefixes = [task["prefix"] for task in tasks if task.get("prefix", "").startswith("translate ")]
        if prefixes and not self.tuned and self.frame(*direction).prefix not in prefixes:
            listed = ", ".join(prefix.removeprefix("translate ").rstrip(": ") for prefix in prefixes)
            note(f"{self.name} lists only {listed}; it may need tuning for {' to '.join(direction)}.")
        return direction

    def _special_tokens(self) -> dict[str, int]:
        return {}


class Whisper(Family):
    """Reads 30 seconds of speech, and is told a language and a task by its first target tokens."""

    title, model_types = "Whisper", ("whisper",)
    token_form = "<|{}|>"
    reads_speech = True

    @cached_property
    def processor(self) -> Any:
        with loading("the model", self.name) as transformers:
            extractor = transformers.AutoFeatureExtractor.from_pretrained(self.name, trust_remote_code=False)
            return transformers.WhisperProcessor(extractor, self.tokenizer)

    def frame(self, source: str, target: str) -> Frame:
        # It was taught to translate into English only. Any other target is asked for as a transcript in it.
        language, task = (source, "translate") if source != target == "en" else (target, "transcribe")
        marks = ["notimestamps"] if self._is_english_only else [language, task, "notimestamps"]
        forced = self.tokenizer.convert_tokens_to_ids([self.token_form.format(mark) for mark in marks])
        return Frame(self.config.decoder_start_token_id, (), [self.tokenizer.eos_token_id], before_target=forced)

    def own_direction(self) -> Direction:
        raise CCLError("Whisper needs the spoken and the written language; give -l, such as -l de-en.")

    def direction(self, source: str, target: str) -> Direction:
        if self._is_english_only and {language_of(source), language_of(target)} != {"en"}:
            raise CCLError(f"{self.name} only transcribes English; give a multilingual Whisper, or -l en-en.")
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


_FAMILIES = (Marian, Nllb, M2M100, MBart50, MBart, T5, Whisper)


def find_family(name: str, config: Any, tokenizer: Any) -> Family | None:
    """Return the family of a model with this configuration and tokeniser, or None if it is no translator."""
    for kind in _FAMILIES:
        if config.model_type in kind.model_types and type(tokenizer).__name__.startswith(kind.tokenizer_class):
            return kind(name, config, tokenizer, translator_directions(name))
    return None


def load_family(name: str) -> Family | None:
    """Return a model's family, without loading its weights, or None if it is no translator."""
    config = load_config(name)
    if not any(config.model_type in kind.model_types for kind in _FAMILIES):
        return None
    return find_family(name, config, load_tokenizer(name))


def unless_prompted(family: Family | None) -> Family | None:
    """Return the family, or None if the model was tuned on prompts, which leaves a chat template behind."""
    if family is None or family.reads_speech:
        return family
    return None if family.tokenizer.chat_template or was_tuned_on_prompts(family.name) else family


def family_for(examples: Sequence[Any], family: Family | None) -> Family | None:
    """Return the family, or None if the examples must be given as prompts, as instructions and chats are."""
    prompts = sum(isinstance(example, Conversation) for example in examples)
    if family is None or not prompts:
        return family
    # A prompt has no place for a language's token, so a translation among them would get the wrong one.
    if family.takes_prompts or (prompts == len(examples) and family.tokenizer.is_fast):
        return None
    raise CCLError(f'{family.name} is a translator, and takes no instruction or chat; give "translation" records only.')
