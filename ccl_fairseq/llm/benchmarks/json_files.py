"""The JSON that benchmarks are released in."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from ...errors import CCLError, note_unused
from ...files.json_values import as_text, read_json_object, read_json_values
from ...limits import MAX_TEXT_CHARACTERS
from ..records.conversations import Keys
from ..records.reading import blaming


def read_object(path: Path) -> dict[str, Any]:
    return read_json_object(path)


def read_objects(path: Path, *keys: str, under: str | None = None) -> list[dict[str, Any]]:
    """The objects in the file, or in the list that it has `under` a key. Each must have a text for each of `keys`."""
    items = _items(path, under)
    for number, item in enumerate(items, 1):
        with blaming(path, number):
            found = Keys(item)
            values = {key: found.take(key) for key in keys}
        item |= {key: text_of(value, f"{path}, item {number},", key) for key, value in values.items()}
    return items


def read_texts(
    path: Path, *keys: str, under: str | None = None, optional: Collection[str] = (), released: Collection[str] = ()
) -> list[dict[str, str]]:
    """As `read_objects`, with only these keys. Any other is named, unless it is one of the `released` file's own."""
    texts: list[dict[str, str]] = []
    unused: dict[str, None] = {}
    for number, item in enumerate(_items(path, under), 1):
        with blaming(path, number):
            found = Keys(item)
            values = {key: value for key in (*keys, *optional) if (value := found.take(key)) is not None or key in keys}
            found.refuse_lookalikes([key for key in optional if key not in values])
        texts.append({key: text_of(value, f"{path}, item {number},", key) for key, value in values.items()})
        unused |= dict.fromkeys(key for key in found.unused if key not in released)
    note_unused(path, "key", unused)
    return texts


def text_of(value: Any, place: str, key: str) -> str:
    text = as_text(value)
    if text is None:
        raise CCLError(f"{place} has no text under {key!r}.")
    if len(text) > MAX_TEXT_CHARACTERS:
        raise CCLError(f"{place} has over {MAX_TEXT_CHARACTERS:,} characters under {key!r}, the limit.")
    return text


def _items(path: Path, under: str | None) -> list[dict[str, Any]]:
    items = list(read_json_values(path))
    if under and len(items) == 1 and isinstance(items[0], dict):
        with blaming(path, 1):
            items = Keys(items[0]).take(under)
    if not items or not isinstance(items, list):
        raise CCLError(f"{path} holds no list of items{f' under {under!r}' if under else ''}.")
    return [item if isinstance(item, dict) else {} for item in items]
