"""Users' records: Alpaca's, chat messages and ALMA's translation pairs, as a JSON array or as lines."""

import functools
import itertools
import json
import re
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import CCLError
from ...evaluation.scores.languages import parse_pair
from ...files import read_lines

Message = dict[str, str]  # role, content and, from an Alpaca record, perhaps input
Direction = tuple[str, str]  # the English names of the source and target languages

_BETWEEN_RECORDS = re.compile(r"[\s,\[\]\ufeff]*")
_ROLES = ("system", "user", "assistant")


class Conversation(NamedTuple):
    record: int  # its number in the file, from 1
    messages: list[Message]

    @property
    def response(self) -> str | None:
        return self.messages[-1]["content"] if self.messages[-1]["role"] == "assistant" else None

    def unanswered(self) -> "Conversation":
        return self if self.response is None else self._replace(messages=self.messages[:-1])


class Translation(NamedTuple):
    record: int
    source_language: str
    target_language: str
    source: str
    response: str | None = None

    def unanswered(self) -> "Translation":
        return self._replace(response=None)


Example = Conversation | Translation


def read_examples(path: Path, direction: Direction | None, *, for_training: bool) -> list[Example]:
    """In training a record needs its response, and without a direction a translation pair gives both."""
    examples: list[Example] = []
    for number, record in enumerate(read_json(path), 1):
        with blaming(path, number):
            examples += _examples(number, record, direction, for_training)
    if not examples:
        raise CCLError(f"{path} holds no record.")
    if direction and not any(isinstance(example, Translation) for example in examples):
        raise CCLError(f'-l chooses the direction of "translation" records, and {path} has none; drop -l.')
    return examples


def parse_direction(pair: str | None) -> Direction | None:
    if pair is None:
        return None
    source, target = map(_language_name, parse_pair(pair))
    if source is None or target is None or source == target:
        raise CCLError(f"-l {pair} does not name two known languages; give their ISO codes, such as en-zh.")
    return source, target


@contextmanager
def blaming(path: Path | str, number: int) -> Iterator[None]:
    """Put the file and the record's number before a complaint."""
    try:
        yield
    except CCLError as error:
        raise CCLError(f"{path}, record {number}: {error}.") from None


def read_json(path: Path) -> Iterator[Any]:
    """A record at a time, so that a fault in an array has a number too."""
    text = "\n".join(read_lines(path, compose=False))
    decoder, position = json.JSONDecoder(strict=False), 0  # a typed tab stays a tab
    for number in itertools.count(1):
        position = _BETWEEN_RECORDS.match(text, position).end()  # type: ignore[union-attr]
        if position == len(text):
            break
        with blaming(path, number):
            try:
                record, position = decoder.raw_decode(text, position)
            except json.JSONDecodeError as error:
                raise CCLError(f"it is not JSON ({error.msg}: line {error.lineno}, column {error.colno})") from None
        yield record
    if text.lstrip().startswith("[") and not text.rstrip().endswith("]"):
        raise CCLError(f"{path} ends before its array does, so records may be missing; give the whole file.")


def _examples(number: int, record: Any, direction: Direction | None, for_training: bool) -> list[Example]:
    if not isinstance(record, dict):
        raise CCLError(f"it is {_shown(record)}, where an object in braces is expected")
    # A table's export gives each record every column, with null in those of the other kinds.
    record = {key: value for key, value in record.items() if value is not None}
    if "translation" in record:
        return [*_translations(number, record["translation"], direction, for_training)]
    if "messages" in record:
        conversation = Conversation(number, _chat(record["messages"]))
    elif "instruction" in record:
        conversation = Conversation(number, _alpaca(record))
    else:
        raise CCLError(f'it needs "instruction", "messages" or "translation", and has {_shown(list(record))}')
    if for_training and conversation.response is None:
        lacking = "last message from the assistant" if "messages" in record else '"output"'
        raise CCLError(f"it has no {lacking} to learn from")
    return [conversation]


def _alpaca(record: dict[str, Any]) -> list[Message]:
    """`system` and `history` are LLaMA-Factory's additions to the schema."""
    history = record.get("history") or []
    if not isinstance(history, list) or not all(isinstance(turn, list) and len(turn) == 2 for turn in history):
        raise CCLError('"history" must be a list of [instruction, output] pairs')
    messages = [_message("system", record["system"], "system")] if record.get("system") else []
    for turn in history:
        messages += [_message(role, text, "history") for role, text in zip(_ROLES[1:], turn, strict=True)]
    messages.append(_message("user", record["instruction"], "instruction"))
    if (context := _text(record.get("input", ""), "input")).strip():
        messages[-1]["input"] = context
    return messages + ([_message("assistant", record["output"], "output")] if "output" in record else [])


def _chat(messages: Any) -> list[Message]:
    if not isinstance(messages, list) or not all(isinstance(message, dict) for message in messages):
        raise CCLError('"messages" must be a list of objects, each with a "role" and a "content"')
    roles = [message.get("role") for message in messages]
    for role in roles:
        if role not in _ROLES:
            raise CCLError(f'a message has the "role" {_shown(role)}; the roles are system, user and assistant')
    if [role for role in roles if role != "system"][:1] != ["user"] or "system" in roles[1:]:
        raise CCLError("its messages must start with the user's, after one system message at most")
    if any(message.get("tool_calls") for message in messages):
        raise CCLError('it has "tool_calls", which are not supported')
    return [_message(message["role"], message.get("content"), "content") for message in messages]


def _translations(number: int, texts: Any, direction: Direction | None, for_training: bool) -> Iterator[Translation]:
    if not isinstance(texts, dict):
        raise CCLError('"translation" must map languages to sentences, as {"zh": "...", "en": "..."} does')
    sentences: dict[str, str] = {}
    for code, text in texts.items():
        name = _language_name(code)
        if name is None or name in sentences:
            raise CCLError(f"{_shown(code)} is not the ISO code of one more language, such as en or zh")
        if text is not None:
            sentences[name] = _text(text, code)
    if direction is None and (len(sentences) > 2 or not for_training):
        raise CCLError("it is a translation whose direction is not known; give -l, such as -l en-zh")
    if direction is None and len(sentences) < 2:
        raise CCLError("it needs a sentence in each of two languages")
    for source, target in [direction] if direction else itertools.permutations(sorted(sentences)):
        for name in (source, target) if for_training else (source,):
            if name not in sentences:
                raise CCLError(f"it has no {name} sentence, which -l asks for")
        yield Translation(number, source, target, sentences[source], sentences.get(target))


@functools.cache
def _language_name(code: str) -> str | None:
    """Of zh, zh_CN, zho or zho_Hans alike."""
    from babel.core import Locale, get_global

    language = re.split("[-_]", code)[0].lower()
    names = Locale("en").languages
    return names.get(language) or names.get(get_global("language_aliases").get(language))


def _message(role: str, text: Any, key: str) -> Message:
    return {"role": role, "content": _text(text, key)}


def _text(value: Any, key: str) -> str:
    if not isinstance(value, str):
        raise CCLError(f'"{key}" is {_shown(value)}, where text in quotes is expected')
    if re.search("[\ud800-\udfff]", value):
        raise CCLError(f'"{key}" holds half of a surrogate pair, as text cut inside an emoji does')
    return unicodedata.normalize("NFC", value)


def _shown(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:60]}..."
