"""From a conversation or a translation to its text, with each piece marked by who wrote it."""

import re
from enum import IntEnum, auto
from importlib.resources import files
from typing import Any, NamedTuple

from ...errors import CCLError
from .reading import Conversation, Message, Translation

_ALPACA = files(__package__).joinpath("alpaca.jinja").read_text(encoding="utf-8")
# Private-use characters, which stand for the user's texts while the template is rendered.
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue001")


class Part(IntEnum):
    """From RESPONSE on, a part is in the loss."""

    TEMPLATE = auto()
    PROMPT = auto()
    RESPONSE = auto()
    END = auto()  # what closes a response


class Piece(NamedTuple):
    text: str
    part: Part


def choose_template(tokenizer: Any, kind: str) -> None:
    """Alpaca's prompt is kept as a chat template, so that it is saved with the model for any program to use."""
    if kind == "chat" and not tokenizer.chat_template:
        raise CCLError(f"The tokeniser of {tokenizer.name_or_path} has no chat template; use --template alpaca.")
    if kind == "alpaca" or not tokenizer.chat_template:
        tokenizer.chat_template = ("{{- bos_token -}}\n" if starts_with_bos(tokenizer) else "") + _ALPACA


def starts_with_bos(tokenizer: Any) -> bool:
    """As LLaMA's texts do. BART's tokeniser wraps a text on both sides, and is left to do that itself."""
    return bool(tokenizer("").input_ids == [tokenizer.bos_token_id])


class Prompter:
    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.eos_token is None:
            raise CCLError(f"The tokeniser of {tokenizer.name_or_path} has no end-of-text token to end a response.")
        self._tokenizer = tokenizer
        self._special = re.compile("|".join(map(re.escape, special_tokens(tokenizer).values())))

    def pieces(self, example: Conversation | Translation) -> list[Piece]:
        """With a response they end with its END, and without one where the model is to go on."""
        if isinstance(example, Translation):
            return self._alma(example)
        pieces = self._chat(example.messages)
        if example.response is None:
            return pieces
        return pieces[: max(index for index, piece in enumerate(pieces) if piece.part is Part.END) + 1]

    def stop_tokens(self, generation_config: Any) -> list[int]:
        """The model's own, and the one that the chat template ends a turn with."""
        end = self.pieces(Conversation(0, [{"role": role, "content": "a"} for role in ("user", "assistant")]))[-1]
        ours = self._tokenizer.convert_tokens_to_ids([self._tokenizer.eos_token, *self._special.findall(end.text)])
        return list(dict.fromkeys([*ours, *as_ids(generation_config.eos_token_id)]))

    def _alma(self, pair: Translation) -> list[Piece]:
        source, target = pair.source_language, pair.target_language
        pieces = [
            Piece(f"Translate this from {source} to {target}:\n{source}: ", Part.TEMPLATE),
            Piece(pair.source, Part.PROMPT),
            Piece(f"\n{target}:", Part.TEMPLATE),
        ]
        if pair.response is not None:
            pieces += [Piece(pair.response, Part.RESPONSE), Piece(self._tokenizer.eos_token, Part.END)]
        return pieces

    def _chat(self, messages: list[Message]) -> list[Piece]:
        """Render with placeholders, to learn which text is the template's, and check that against the real text."""
        if not str(self._tokenizer.chat_template).endswith(_ALPACA):
            messages = [_with_input_joined(message) for message in messages]
        texts: list[Piece] = []

        def placeholder(text: str, role: str) -> str:
            texts.append(Piece(text, Part.RESPONSE if role == "assistant" else Part.PROMPT))
            return f"\ue000{len(texts) - 1}\ue001"

        outline = [
            {key: text if key == "role" else placeholder(text, message["role"]) for key, text in message.items()}
            for message in messages
        ]
        opening, *rest = _PLACEHOLDER.split(self._render(outline))
        if set(map(int, rest[::2])) != set(range(len(texts))):
            raise CCLError("the model's chat template leaves out one of its messages; use --template alpaca")
        pieces, remaining = [Piece(opening, Part.TEMPLATE)], self._render(messages).removeprefix(opening)
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            text, part = texts[int(number)]
            # Many templates trim a message.
            forms = (text, text.lstrip(), text.rstrip(), text.strip())
            shown = next((form for form in forms if remaining.startswith(form + after)), None)
            if shown is None:
                raise CCLError("the model's chat template rewrites one of its messages; use --template alpaca")
            remaining = remaining.removeprefix(shown + after)
            pieces += [Piece(shown, part), *(self._end(after) if part is Part.RESPONSE else [_template(after)])]
        return pieces

    def _end(self, after_response: str) -> list[Piece]:
        found = self._special.search(after_response)
        if found is None:
            return [Piece(self._tokenizer.eos_token, Part.END), _template(after_response)]
        return [Piece(after_response[: found.end()], Part.END), _template(after_response[found.end() :])]

    def _render(self, messages: list[Message]) -> str:
        from jinja2 import TemplateError

        open_ended = messages[-1]["role"] != "assistant"
        try:
            return self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=open_ended)
        except TemplateError as error:
            raise CCLError(
                f"the model's chat template refuses it ({error}); mend it, or use --template alpaca"
            ) from None


def special_tokens(tokenizer: Any) -> dict[int, str]:
    """`all_special_ids` alone leaves out LLaMA-3's turn markers."""
    added = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return {**dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=False)), **added}


def as_ids(setting: int | list[int] | None) -> list[int]:
    """A configuration names no token, one or several."""
    return [setting] if isinstance(setting, int) else list(setting or [])


def _template(text: str) -> Piece:
    return Piece(text, Part.TEMPLATE)


def _with_input_joined(message: Message) -> Message:
    """Only Alpaca's prompt has a place for an input."""
    return {"role": message["role"], "content": "\n\n".join(message[key] for key in message if key != "role")}
