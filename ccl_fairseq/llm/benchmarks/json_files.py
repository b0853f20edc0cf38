"""The JSON that benchmarks are released in."""

from pathlib import Path
from typing import Any

from ...errors import CCLError
from ..records.reading import read_json


def read_object(path: Path) -> dict[str, Any]:
    values = list(read_json(path))
    if len(values) != 1 or not isinstance(values[0], dict):
        raise CCLError(f"{path} should hold one JSON object.")
    return values[0]


def read_objects(path: Path, *keys: str, under: str | None = None) -> list[dict[str, Any]]:
    """The objects in the file, or in the list that it has `under` a key. Each must have a text for each of `keys`."""
    items = read_object(path).get(under) if under else list(read_json(path))
    if not items or not isinstance(items, list):
        raise CCLError(f"{path} holds no list of items{f' under {under!r}' if under else ''}.")
    for number, item in enumerate(items, 1):
        for key in keys:
            if not isinstance(item, dict) or not isinstance(item.get(key), str):
                raise CCLError(f"{path}, item {number}, has no text under {key!r}.")
    return items
