"""What the families of pretrained translators share: language codes, and the special tokens around each text."""

import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import torch

from ...data.languages import language_of, matching_codes, nearest_codes, variety_codes
from ...errors import CCLError, note, quoted
from ..models import grow_embeddings
from ..records.record_files import Direction

SOURCE, TARGET = 0, 1
_CODE = re.compile(r"[a-z]{2,3}(?:[-_][A-Za-z]{2,4})?")


@dataclass(frozen=True)
class Frame:
    """The special tokens around the source and the target in one direction. All but `prefix` are token ids."""

    decoder_start: int
    after_source: Sequence[int]
    after_target: Sequence[int]
    before_source: Sequence[int] = ()
    before_target: Sequence[int] = ()  # forced in decoding
    prefix: str = ""


@dataclass
class Family:
    """How one pretrained translator takes its input. `tuned` holds the directions that `ccl finetune` trained it in."""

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
        """Return the special tokens for a direction, which is given in the model's own codes."""
        raise NotImplementedError

    @property
    def processor(self) -> Any:
        """The tokeniser, with the feature extractor of a speech model."""
        return self.tokenizer

    @cached_property
    def language_ids(self) -> dict[str, int]:
        """The id of each language's token, by its code."""
        before, after = map(re.escape, self.token_form.split("{}"))
        pattern = re.compile(f"{before}({self.code_pattern}){after}")
        return {
            found[1]: index for token, index in self._special_tokens().items() if (found := pattern.fullmatch(token))
        }

    def codes(self, side: int) -> Collection[str] | None:
        """Return the codes of the model's source or target languages, or None if it does not say."""
        return self.language_ids

    def own_direction(self) -> Direction | None:
        """Return the direction to train in without -l, or None for both directions of each pair."""
        return None

    def only_direction(self) -> Direction | None:
        """Return the one direction that the model was made for or tuned in, if there is just one."""
        with suppress(CCLError):
            return self.tuned[0] if len(self.tuned) == 1 else self.own_direction()
        return None

    def find(self, typed: str, side: int) -> str | None:
        """Return the model's code for a language as the user typed it, or None unless there is exactly one."""
        if (codes := self.codes(side)) is None:
            return language_of(typed)
        found = matching_codes(typed, codes)
        if not found and len(found := variety_codes(typed, codes)) == 1:
            note(
                f"{self.name} has {quoted(typed)} under the code {found[0]}, which is a broader or a narrower language."
            )
        return found[0] if len(found) == 1 else None

    def code(self, typed: str, side: int) -> str:
        """Return the model's code for a language, or refuse it with the nearest ones."""
        if found := self.find(typed, side):
            return found
        codes, role = self.codes(side) or (), ("source", "target")[side]
        if matching_codes(typed, codes) or variety_codes(typed, codes):
            raise CCLError(f"{self.name} has several codes for {typed}; choose from {nearest_codes(typed, codes)}.")
        raise CCLError(
            f"{self.name} has no {role} language {quoted(typed)}; the nearest are {nearest_codes(typed, codes)}. "
            "To teach it a new language, tune it with --add_language."
        )

    def direction(self, source: str, target: str) -> Direction:
        """Return a direction in the model's own codes, or refuse it."""
        direction = self.code(source, SOURCE), self.code(target, TARGET)
        if direction[SOURCE] == direction[TARGET]:
            raise CCLError(f"{source} and {target} are one language to {self.name}; give two different ones.")
        return direction

    def add_language(self, request: str) -> None:
        """Add a language to the tokeniser, as CODE, or as CODE=LIKE to start from a related one. Then call `extend`."""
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
        elif known := matching_codes(code, self.language_ids):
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
        """Give the model an embedding for each language that was added."""
        grow_embeddings(model, self.new_tokens)
        for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
            for index, origins in self.new_tokens.items():
                if index < len(layer.weight):  # a decoder may have a vocabulary of its own
                    layer.weight[index] = layer.weight[origins].mean(0)

    def tokenize(self, text: str, side: int) -> list[int]:
        """Return a text's token ids, with no special token around them."""
        return self._tokenize(text=text)

    def _tokenize(self, **text: str) -> list[int]:
        return self.tokenizer(**text, add_special_tokens=False, split_special_tokens=True, verbose=False).input_ids

    def _special_tokens(self) -> dict[str, int]:
        """Return the ids of the tokens among which those of the languages are."""
        return self.tokenizer.get_added_vocab()

    def _new_code(self, typed: str) -> str:
        """Return the code of an added language, in the family's form."""
        return typed.replace("-", "_")
