"""The messages in an Alpaca record or a chat record, however the user's file spells their keys."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import CCLError, quoted
from ...files.json_values import as_text
from ...files.names import bare, misspelling_of
from ...limits import MAX_TEXT_CHARACTERS

Message = dict[str, str]  # role, content and, from an Alpaca record, perhaps input

# The usual name first, and then what Dolly, ShareGPT and others call the same thing.
INSTRUCTION = ("instruction", "instructions")
INPUT = ("input", "inputs", "context")
OUTPUT = ("output", "outputs", "response", "answer", "completion")
SYSTEM = ("system", "system_prompt", "system_message")
MESSAGES = ("messages", "conversations", "conversation")
_ROLES = {
    **dict.fromkeys(["system", "developer"], "system"),
    **dict.fromkeys(["user", "human"], "user"),
    **dict.fromkeys(["assistant", "gpt", "model"], "assistant"),
}
_TEXT_PARTS = (None, "text", "input_text", "output_text")
_DECORATED = re.compile(r"(?:user|extra|additional|chat|conversation)?(.+?)(?:text|data|str|\d+)?")


class Keys:
    """A JSON object whose keys match in any case and spacing. It tracks which were read, to report the rest."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        # A table's export gives each record every column, with null in those of the other kinds.
        self._left = {key: value for key, value in record.items() if value is not None}
        self._spellings: dict[str, list[str]] = {}
        for key in self._left:
            self._spellings.setdefault(bare(key), []).append(key)

    @property
    def unused(self) -> dict[str, Any]:
        """The keys that were not taken and are not empty, with their values."""
        return {key: value for key, value in self._left.items() if not is_empty(value)}

    def peek(self, *names: str) -> Any:
        """Return the first value under these names that is not empty, or else an empty one, or else None."""
        key = self._find_key(names)
        return None if key is None else self._left[key]

    def take(self, *names: str) -> Any:
        """Return what `peek` does, and mark the key as used."""
        key = self._find_key(names)
        if key is None:
            return None
        value = self._left[key]
        for spelling in self._spellings.pop(bare(key)):
            del self._left[spelling]
        return value

    def refuse_lookalikes(self, lacking: Sequence[str]) -> None:
        """Refuse an unused key that resembles one of the expected keys that the record is `lacking`."""
        for key in self.unused if lacking else ():
            found = _DECORATED.fullmatch(bare(key))
            if meant := misspelling_of(key, lacking) or (found and found[1] in lacking and found[1]):
                raise CCLError(f'it has the key {quoted(key)}; call it "{meant}", or something less like that')

    def _find_key(self, names: Sequence[str]) -> str | None:
        present = [self._spellings[bare(name)] for name in names if bare(name) in self._spellings]
        for spellings in present:
            if filled := [key for key in spellings if not is_empty(self._left[key])]:
                if other := [key for key in filled[1:] if self._left[key] != self._left[filled[0]]]:
                    raise CCLError(f"it has both {quoted(filled[0])} and {quoted(other[0])}; keep one")
                return filled[0]
        return present[0][0] if present else None


def is_empty(value: Any) -> bool:
    if isinstance(value, dict):
        return all(each is None for each in value.values())
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def alpaca_messages(keys: Keys) -> list[Message]:
    """Return an Alpaca record as messages. `system` and `history` are LLaMA-Factory's additions to the format."""
    # Beside an input, even an empty one, a context is something else: or it would count in some records only.
    inputs = INPUT if keys.peek(*INPUT[:-1]) is None and isinstance(keys.peek(INPUT[-1]), str) else INPUT[:-1]
    values = {names[0]: keys.take(*names) for names in (SYSTEM, ("history",), INSTRUCTION, inputs, OUTPUT)}
    keys.refuse_lookalikes([name for name, value in values.items() if is_empty(value)])
    history = values["history"] or []
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise CCLError('"history" must be a list of [instruction, output] pairs')
    messages = [_message("system", values["system"], "system")] if values["system"] else []
    for turn in history:
        messages += [_message(role, text, "history") for role, text in zip(("user", "assistant"), turn, strict=True)]
    messages.append(_message("user", values["instruction"], "instruction"))
    if not is_empty(values["input"]):
        messages[-1]["input"] = checked_text(values["input"], "input")
    return messages + ([] if values["output"] is None else [_message("assistant", values["output"], "output")])


def chat_messages(keys: Keys, unused: dict[str, None]) -> list[Message]:
    """Return a chat record's messages, and add the keys inside them that are not read to `unused`."""
    turns = keys.take(*MESSAGES)
    if not isinstance(turns, list) or not all(isinstance(turn, dict) for turn in turns):
        raise CCLError('"messages" must be a list of objects, each with a "role" and a "content"')
    messages = [_chat_message(Keys(turn), unused) for turn in turns]
    if messages and messages[0]["role"] != "system":
        if system := keys.take(*SYSTEM):
            messages.insert(0, _message("system", system, "system"))
        else:
            keys.refuse_lookalikes(["system"])
    roles = [message["role"] for message in messages]
    if [role for role in roles if role != "system"][:1] != ["user"] or "system" in roles[1:]:
        raise CCLError("its messages must start with the user's, after one system message at most")
    return messages


def _chat_message(keys: Keys, unused: dict[str, None]) -> Message:
    given = keys.take("role", "from")
    role = _ROLES.get(given.strip().lower()) if isinstance(given, str) else None
    if role is None:
        raise CCLError(f'a message has the "role" {short_json(given)}; the roles are system, user and assistant')
    if keys.take("tool_calls", "function_call"):
        raise CCLError('it has "tool_calls", which are not supported')
    if keys.take("weight") not in (None, 1) and role == "assistant":
        raise CCLError('a response has a "weight" other than 1, and every response is learned from alike')
    content = keys.take("content", "value", "text", "parts")
    if isinstance(content, list):
        content = "".join(map(_text_of_part, content))
    unused |= dict.fromkeys(keys.unused)
    return _message(role, content, "content")


def _text_of_part(part: Any) -> str:
    if not isinstance(part, dict):
        return checked_text(part, "content")
    keys = Keys(part)
    kind, text = keys.take("type"), keys.take("text")
    if text is None or (kind.lower() if isinstance(kind, str) else kind) not in _TEXT_PARTS:
        raise CCLError(f'a "content" has the part {short_json(part)}, and only parts of text are supported')
    return checked_text(text, "text")


def _message(role: str, text: Any, key: str) -> Message:
    if role == "assistant" and isinstance(text, bool):
        text = json.dumps(text)
    return {"role": role, "content": checked_text(text, key)}


def checked_text(value: Any, key: str) -> str:
    """Return `exact_text` with its accents composed (NFC)."""
    return unicodedata.normalize("NFC", exact_text(value, key))


def exact_text(value: Any, key: str) -> str:
    """Return a JSON string, or a number as it was typed. Refuse any other value, and broken or overlong text."""
    text = as_text(value)
    if text is None:
        raise CCLError(f'"{key}" is {short_json(value)}, where text in quotes is expected')
    if len(text) > MAX_TEXT_CHARACTERS:
        raise CCLError(f'"{key}" has over {MAX_TEXT_CHARACTERS:,} characters, the limit; shorten or remove it')
    if re.search("[\ud800-\udfff]", text):
        raise CCLError(f'"{key}" holds half of a surrogate pair, as text cut inside an emoji does')
    return text


def short_json(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:60]}..."
