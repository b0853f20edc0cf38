"""What the families of translators share: languages under their own codes, and a frame around each text."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch

from ...errors import CCLError, note, quoted
from ..models import make_room
from ..records.reading import Direction
from .languages import language_of, matching, nearest

SOURCE, TARGET = 0, 1
_CODE = re.compile(r"[a-z]{2,3}(?:[-_][A-Za-z]{2,4})?")


@dataclass(frozen=True)
class Frame:
    """What goes around a pair's texts in one direction. All but `prefix` are token ids."""

    decoder_start: int
    after_source: Sequence[int]
    after_target: Sequence[int]
    before_source: Sequence[int] = ()
    before_target: Sequence[int] = ()  # forced in decoding
    prefix: str = ""


@dataclass
class Family:
    """One model's conventions. `tuned` holds the directions that `ccl finetune` trained it in."""

    name: str
    config: Any
    tokenizer: Any
    tuned: Sequence[Direction] = ()
    # The languages that `add_language` was given, and for each new token the ids whose mean it starts from.
    added: list[str] = field(default_factory=list, init=False)
    new_tokens: dict[int, list[int]] = field(default_factory=dict, init=False)

    title: ClassVar[str]
    model_types: ClassVar[tuple[str, ...]]
    tokenizer_class: ClassVar[str] = ""  # the start of its name, where families share a model
    token_form: ClassVar[str] = "{}"  # a language's token, from its code
    code_pattern: ClassVar[str] = r"[a-z]{2,3}(?:_[A-Za-z]+)?"
    reads_speech: ClassVar[bool] = False
    starts_from_language: ClassVar[bool] = False  # its decoder's first token is the target language's
    takes_prompts: ClassVar[bool] = False  # it is a general language model too

    def frame(self, source: str, target: str) -> Frame:
        raise NotImplementedError

    @property
    def processor(self) -> Any:
        """What is saved with the model."""
        return self.tokenizer

    @cached_property
    def language_ids(self) -> dict[str, int]:
        """By code, for the languages that have a token."""
        before, after = map(re.escape, self.token_form.split("{}"))
        pattern = re.compile(f"{before}({self.code_pattern}){after}")
        return {found[1]: index for token, index in self._marks().items() if (found := pattern.fullmatch(token))}

    def codes(self, side: int) -> Collection[str] | None:
        """None if the model does not say which languages it has."""
        return self.language_ids

    def own_direction(self) -> Direction | None:
        """For training without -l. None trains both directions of each pair."""
        return None

    def find(self, typed: str, side: int) -> str | None:
        codes = self.codes(side)
        found = [language_of(typed)] if codes is None else matching(typed, codes)
        return found[0] if len(found) == 1 else None

    def code(self, typed: str, side: int) -> str:
        if found := self.find(typed, side):
            return found
        codes, role = self.codes(side) or (), ("source", "target")[side]
        if matching(typed, codes):
            raise CCLError(f"{self.name} has several codes for {typed}; choose from {nearest(typed, codes)}")
        raise CCLError(
            f"{self.name} has no {role} language {quoted(typed)}; the nearest are {nearest(typed, codes)}. "
            "To teach it a new language, tune it with --add_language"
        )

    def direction(self, source: str, target: str) -> Direction:
        """In the model's own codes."""
        direction = self.code(source, SOURCE), self.code(target, TARGET)
        if direction[SOURCE] == direction[TARGET]:
            raise CCLError(f"{source} and {target} are one language to {self.name}; give two different ones")
        return direction

    def add_language(self, request: str) -> None:
        """CODE, or CODE=LIKE to start from a related language. `extend` then brings the model into line."""
        typed, _, like = request.partition("=")
        if not _CODE.fullmatch(typed):
            raise CCLError(
                f"--add_language takes an ISO code, such as hch or hch_Latn=spa_Latn, not {quoted(request)}."
            )
        code = self._new_code(typed)
        self.added.append(code)
        if not self.language_ids:
            if like:
                raise CCLError(f"{self.name} has no token for each language to copy; drop ={like}.")
        elif known := matching(code, self.language_ids):
            note(f"{self.name} has {known[0]} already, so --add_language {request} adds no token.")
        else:
            models = [self.code(like, TARGET)] if like else self.language_ids
            origins = [self.language_ids[each] for each in models if self.language_ids[each] not in self.new_tokens]
            token = self.token_form.format(code)
            self.tokenizer.add_tokens([token], special_tokens=True)
            self.language_ids[code] = self.tokenizer.convert_tokens_to_ids(token)
            self.new_tokens[self.language_ids[code]] = origins or self.new_tokens[self.language_ids[next(iter(models))]]
            note(f"{self.name} gets the token {token}, which starts as {like or 'the mean of its languages'}.")

    @torch.no_grad()
    def extend(self, model: Any) -> None:
        make_room(model, self.new_tokens)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            for index, origins in self.new_tokens.items():
                if index < len(layer.weight):  # a decoder may have a vocabulary of its own
                    layer.weight[index] = layer.weight[origins].mean(0)

    def tokenize(self, text: str, side: int) -> list[int]:
        """With nothing around it."""
        return self._tokenize(text=text)

    def _tokenize(self, **text: str) -> list[int]:
        return self.tokenizer(**text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids

    def _marks(self) -> dict[str, int]:
        """The tokens among which the languages' are."""
        return self.tokenizer.get_added_vocab()

    def _new_code(self, typed: str) -> str:
        return typed.replace("-", "_")


class LanguageFirst(Family):
    """Each side is its language's token, its text and the end of text. The decoder starts from that end."""

    def frame(self, source: str, target: str) -> Frame:
        end, ids = self.tokenizer.eos_token_id, self.language_ids
        return Frame(end, [end], [end], [ids[source]], [ids[target]])
