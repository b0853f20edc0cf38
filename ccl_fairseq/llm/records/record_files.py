"""Reading users' records: Alpaca's, chat messages and ALMA's translation pairs, as a JSON array or as lines."""

import itertools
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...data.languages import english_name, split_pair
from ...data.speech.clip import Clip
from ...errors import CCLError, note_unused, quoted
from ...files.json_values import as_text, read_json_values
from ...limits import MAX_TEXT_CHARACTERS
from .json_fields import Keys, abridged_json, checked_text, is_blank_json_value

Direction = tuple[str, str]  # the source and target languages: their English names, or a translator's own codes
Naming = Callable[[str], str | None]  # from a record's key to one of those
Message = dict[str, str]  # role, content and, from an Alpaca record, perhaps input

# The usual name first, and then what Dolly, ShareGPT and others call the same thing.
_INSTRUCTION = ("instruction", "instructions")
_INPUT = ("input", "inputs", "context")
_OUTPUT = ("output", "outputs", "response", "answer", "completion")
_SYSTEM = ("system", "system_prompt", "system_message")
_MESSAGES = ("messages", "conversations", "conversation")
_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model"], "assistant"),
}
_TEXT_PARTS = (None, "text", "input_text", "output_text")
# The key that tells a record's kind, in the order in which they count.
_KINDS = ("translation", _MESSAGES[0], *_INSTRUCTION, *_MESSAGES[1:])


class Conversation(NamedTuple):
    record: int  # its number in the file, from 1
    messages: list[Message]

    @property
    def response(self) -> str | None:
        return self.messages[-1]["content"] if self.messages[-1]["role"] == "assistant" else None

    @property
    def source(self) -> str:
        """All the text before the response."""
        return " ".join(map(text_of, self.without_response().messages))

    def without_response(self) -> "Conversation":
        return self if self.response is None else self._replace(messages=self.messages[:-1])


class Translation(NamedTuple):
    record: int
    source_language: str
    target_language: str
    source: str
    response: str | None = None

    def without_response(self) -> "Translation":
        return self._replace(response=None)


class Speech(NamedTuple):
    """A clip and its translation."""

    record: int
    source_language: str
    target_language: str
    source: Clip
    response: str | None = None


Example = Conversation | Translation


def text_of(message: Message) -> str:
    """Return a message's content, followed by its input if it has one."""
    return "\n\n".join(text for key, text in message.items() if key != "role")


def turns_of(example: Example | Speech) -> list[str]:
    """Return the texts of an example's user and assistant, or its source and target. The response comes last."""
    if isinstance(example, Conversation):
        return [text_of(message) for message in example.messages if message["role"] != "system"]
    return [str(example.source), example.response or ""]


def read_records(path: Path, direction: Direction | None, for_training: bool, name_of: Naming) -> list[Example]:
    """Read a file's examples. For training each needs a response, and with no direction a pair gives both."""
    examples: list[Example] = []
    unused: dict[str, None] = {}
    for number, record in enumerate(read_json_values(path), 1):
        with naming_record(path, number):
            keys, kind = _keys_and_kind(record)
            if kind == "translation":
                examples += _parse_translation_record(number, keys.take(kind), direction, for_training, name_of)
            else:
                messages = _chat_messages(keys, unused) if kind in _MESSAGES else _alpaca_messages(keys)
                examples.append(Conversation(number, messages))
            _check_example(examples[-1], keys, kind, for_training)
        unused |= dict.fromkeys(keys.unused)
    if not examples:
        raise CCLError(f"{path} holds no record.")
    note_unused(path, "key", unused)
    return examples


def parse_direction(pair: str | None) -> Direction | None:
    """Return the English names of the languages in a pair such as en-zh."""
    if pair is None:
        return None
    source, target = map(english_name, split_pair(pair))
    if source is None or target is None or source == target:
        raise CCLError(f"-l {pair} does not name two known languages; give their ISO codes, such as en-zh.")
    return source, target


@contextmanager
def naming_record(path: Path | str, number: int) -> Iterator[None]:
    """Put the file's name and the record's number before any CCLError raised in the block."""
    try:
        yield
    except CCLError as error:
        raise CCLError(f"{path}, record {number}: {str(error).removesuffix('.')}.") from None


def _keys_and_kind(record: Any) -> tuple[Keys, str]:
    """Return a record's keys, and the one that tells its kind."""
    if not isinstance(record, dict):
        raise CCLError(f"it is {abridged_json(record)}, where an object in braces is expected")
    keys = Keys(record)
    kinds = [name for name in _KINDS if keys.peek(name) is not None]
    if not kinds:
        raise CCLError(f'it needs "instruction", "messages" or "translation", and has {abridged_json([*keys.unused])}')
    return keys, next((name for name in kinds if not is_blank_json_value(keys.peek(name))), kinds[-1])


def _check_example(example: Example, keys: Keys, kind: str, for_training: bool) -> None:
    """Refuse an example that has nothing to learn from, is too long, or leaves some of its record's text unread."""
    if for_training and example.response is None:
        lacking = "last message from the assistant" if kind in _MESSAGES else '"output"'
        raise CCLError(f"it has no {lacking} to learn from")
    if len(text := example.source + (example.response or "")) > MAX_TEXT_CHARACTERS:
        raise CCLError(f"its texts have over {MAX_TEXT_CHARACTERS:,} characters, the limit; shorten or remove it")
    for name in () if kind in _INSTRUCTION else ("messages", "instruction", "input", "output", "system", "history"):
        value = keys.peek(name)  # a converted file may repeat there what was read
        if not is_blank_json_value(value) and (as_text(value) is None or checked_text(value, name).strip() not in text):
            raise CCLError(f'it has "{kind}", so its {quoted(name)} would be lost; move that text there, or remove it')


def _alpaca_messages(keys: Keys) -> list[Message]:
    """Return an Alpaca record as messages. `system` and `history` are LLaMA-Factory's additions to the format."""
    # Beside an input, even an empty one, a context is something else: or it would count in some records only.
    inputs = _INPUT if keys.peek(*_INPUT[:-1]) is None and isinstance(keys.peek(_INPUT[-1]), str) else _INPUT[:-1]
    values = {names[0]: keys.take(*names) for names in (_SYSTEM, ("history",), _INSTRUCTION, inputs, _OUTPUT)}
    keys.refuse_lookalikes([name for name, value in values.items() if is_blank_json_value(value)])
    history = values["history"] or []
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise CCLError('"history" must be a list of [instruction, output] pairs')
    messages = [_valid_message("system", values["system"], "system")] if values["system"] else []
    for asked, answer in history:
        messages += [_valid_message("user", asked, "history"), _valid_message("assistant", answer, "history")]
    messages.append(_valid_message("user", values["instruction"], "instruction"))
    if not is_blank_json_value(values["input"]):
        messages[-1]["input"] = checked_text(values["input"], "input")
    return messages + ([] if values["output"] is None else [_valid_message("assistant", values["output"], "output")])


def _chat_messages(keys: Keys, unused: dict[str, None]) -> list[Message]:
    """Return a chat record's messages, and add the keys inside them that are not read to `unused`."""
    turns = keys.take(*_MESSAGES)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise CCLError('"messages" must be a list of objects, each with a "role" and a "content"')
    messages = [_parse_chat_message(Keys(turn), unused) for turn in turns]
    if messages and messages[0]["role"] != "system":
        if system := keys.take(*_SYSTEM):
            messages.insert(0, _valid_message("system", system, "system"))
        else:
            keys.refuse_lookalikes(["system"])
    roles = [message["role"] for message in messages]
    if [role for role in roles if role != "system"][:1] != ["user"] or "system" in roles[1:]:
        raise CCLError("its messages must start with the user's, after one system message at most")
    return messages


def _parse_chat_message(keys: Keys, unused: dict[str, None]) -> Message:
    given = keys.take("role", "from")
    role = _ROLES.get(given.strip().lower()) if isinstance(given, str) else None
    if role is None:
        raise CCLError(f'a message has the "role" {abridged_json(given)}; the roles are system, user and assistant')
    if keys.take("tool_calls", "function_call"):
        raise CCLError('it has "tool_calls", which are not supported')
    if keys.take("weight") not in (None, 1) and role == "assistant":
        raise CCLError('a response has a "weight" other than 1, and every response is learned from alike')
    content = keys.take("content", "value", "text", "parts")
    if isinstance(content, list):
        content = "".join(map(_text_of_content_part, content))
    unused |= dict.fromkeys(keys.unused)
    return _valid_message(role, content, "content")


def _text_of_content_part(part: Any) -> str:
    if not isinstance(part, dict):
        return checked_text(part, "content")
    keys = Keys(part)
    kind, text = keys.take("type"), keys.take("text")
    if text is None or (kind.lower() if isinstance(kind, str) else kind) not in _TEXT_PARTS:
        raise CCLError(f'a "content" has the part {abridged_json(part)}, and only parts of text are supported')
    return checked_text(text, "text")


def _valid_message(role: str, text: Any, key: str) -> Message:
    if role == "assistant" and isinstance(text, bool):
        text = json.dumps(text)
    return {"role": role, "content": checked_text(text, key)}


def _parse_translation_record(
    number: int, texts: Any, direction: Direction | None, for_training: bool, name_of: Naming
) -> Iterator[Translation]:
    if not isinstance(texts, dict):
        raise CCLError('"translation" must map languages to sentences, as {"zh": "...", "en": "..."} does')
    sentences: dict[str, str] = {}
    for code, text in texts.items():
        name = name_of(code)
        if name is None or name in sentences:
            raise CCLError(f"{abridged_json(code)} is not the ISO code of one more language, such as en or zh")
        if text is not None:
            sentences[name] = checked_text(text, code)
    if direction is None and (len(sentences) > 2 or not for_training):
        raise CCLError("it is a translation whose direction is not known; give -l, such as -l en-zh")
    if direction is None and len(sentences) < 2:
        raise CCLError("it needs a sentence in each of two languages")
    for source, target in [direction] if direction else itertools.permutations(sorted(sentences)):
        for name in (source, target) if for_training else (source,):
            if name not in sentences:
                raise CCLError(f"it has no {name} sentence, which -l asks for")
        yield Translation(number, source, target, sentences[source], sentences.get(target))
