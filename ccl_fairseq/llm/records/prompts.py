"""Writing a conversation or a translation out as text, in spans marked as template, prompt or response."""

import re
from enum import IntEnum, auto
from importlib.resources import files
from typing import Any, NamedTuple

from ...errors import CCLError
from .record_files import Conversation, Message, Translation, text_of

_ALPACA = files(__package__).joinpath("alpaca.jinja").read_text(encoding="utf-8")
# Private-use characters, which stand for the user's texts while the template is rendered.
_PLACEHOLDER = re.compile("\ue000(\\d+)\ue001")


class Part(IntEnum):
    """The role of a span of text. RESPONSE and END are in the loss."""

    TEMPLATE = auto()
    PROMPT = auto()
    RESPONSE = auto()
    END = auto()  # what closes a response


class Span(NamedTuple):
    text: str
    part: Part


def choose_template(tokenizer: Any, kind: str) -> None:
    """Give the tokeniser Alpaca's prompt as its chat template, if it has none or `kind` is "alpaca"."""
    if kind == "chat" and not tokenizer.chat_template:
        raise CCLError(f"The tokeniser of {tokenizer.name_or_path} has no chat template; use --template alpaca.")
    if kind == "alpaca" or not tokenizer.chat_template:
        tokenizer.chat_template = ("{{- bos_token -}}\n" if starts_with_bos(tokenizer) else "") + _ALPACA


def starts_with_bos(tokenizer: Any) -> bool:
    """Tell whether the tokeniser adds BOS to a text and nothing else, as LLaMA's does and BART's does not."""
    return bool(tokenizer("").input_ids == [tokenizer.bos_token_id])


class Prompter:
    """Writes examples in the tokeniser's chat template, or in ALMA's prompt for translation."""

    def __init__(self, tokenizer: Any) -> None:
        if tokenizer.eos_token is None:
            raise CCLError(f"The tokeniser of {tokenizer.name_or_path} has no end-of-text token to end a response.")
        self._tokenizer = tokenizer
        self._special = re.compile("|".join(map(re.escape, special_tokens(tokenizer).values())))

    def spans(self, example: Conversation | Translation) -> list[Span]:
        """Return the example's text up to its response's END or, if it has none, up to where the model goes on."""
        if isinstance(example, Translation):
            return self._translation_spans(example)
        spans = self._chat_spans(example.messages)
        if example.response is None:
            return spans
        return spans[: max(index for index, span in enumerate(spans) if span.part is Part.END) + 1]

    def stop_tokens(self, generation_config: Any) -> list[int]:
        """Return the ids that end generation: the model's own, and the chat template's end of turn."""
        end = self.spans(Conversation(0, [{"role": role, "content": "a"} for role in ("user", "assistant")]))[-1]
        ours = self._tokenizer.convert_tokens_to_ids([self._tokenizer.eos_token, *self._special.findall(end.text)])
        return list(dict.fromkeys([*ours, *as_ids(generation_config.eos_token_id)]))

    def _translation_spans(self, pair: Translation) -> list[Span]:
        source, target = pair.source_language, pair.target_language
        spans = [
            Span(f"Translate this from {source} to {target}:\n{source}: ", Part.TEMPLATE),
            Span(pair.source, Part.PROMPT),
            Span(f"\n{target}:", Part.TEMPLATE),
        ]
        if pair.response is not None:
            spans += [Span(pair.response, Part.RESPONSE), Span(self._tokenizer.eos_token, Part.END)]
        return spans

    def _chat_spans(self, messages: list[Message]) -> list[Span]:
        """Render with placeholders, to learn which text is the template's, and check that against the real text."""
        if not str(self._tokenizer.chat_template).endswith(_ALPACA):  # only Alpaca's prompt has a place for an input
            messages = [{"role": each["role"], "content": text_of(each)} for each in messages]
        texts: list[Span] = []

        def placeholder(text: str, role: str) -> str:
            texts.append(Span(text, Part.RESPONSE if role == "assistant" else Part.PROMPT))
            return f"\ue000{len(texts) - 1}\ue001"

        outline = [
            {key: text if key == "role" else placeholder(text, message["role"]) for key, text in message.items()}
            for message in messages
        ]
        opening, *rest = _PLACEHOLDER.split(self._apply_chat_template(outline))
        if set(map(int, rest[::2])) != set(range(len(texts))):
            raise CCLError("the model's chat template leaves out one of its messages; use --template alpaca")
        spans, remaining = [Span(opening, Part.TEMPLATE)], self._apply_chat_template(messages).removeprefix(opening)
        for number, after in zip(rest[::2], rest[1::2], strict=True):
            text, part = texts[int(number)]
            # Many templates trim a message.
            forms = (text, text.lstrip(), text.rstrip(), text.strip())
            shown = next((form for form in forms if remaining.startswith(form + after)), None)
            if shown is None:
                raise CCLError("the model's chat template rewrites one of its messages; use --template alpaca")
            remaining = remaining.removeprefix(shown + after)
            spans.append(Span(shown, part))
            if part is Part.RESPONSE:  # it ends at the template's next special token, or else at an added EOS
                end = found.end() if (found := self._special.search(after)) else 0
                spans.append(Span(after[:end] or self._tokenizer.eos_token, Part.END))
                after = after[end:]
            spans.append(Span(after, Part.TEMPLATE))
        return spans

    def _apply_chat_template(self, messages: list[Message]) -> str:
        from jinja2 import TemplateError

        open_ended = messages[-1]["role"] != "assistant"
        try:
            return self._tokenizer.apply_chat_template(messages, tokenize=False, add_generation_prompt=open_ended)
        except TemplateError as error:
            raise CCLError(
                f"the model's chat template refuses it ({error}); mend it, or use --template alpaca"
            ) from None


def special_tokens(tokenizer: Any) -> dict[int, str]:
    """Return the special tokens by id. `all_special_ids` alone leaves out LLaMA-3's turn markers."""
    added = {index: token.content for index, token in tokenizer.added_tokens_decoder.items() if token.special}
    return {**dict(zip(tokenizer.all_special_ids, tokenizer.all_special_tokens, strict=False)), **added}


def as_ids(setting: int | list[int] | None) -> list[int]:
    """Return a configuration's token setting, which may be None, one id or several, as a list."""
    return [setting] if isinstance(setting, int) else list(setting or [])
