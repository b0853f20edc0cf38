"""Taking texts out of a JSON object, however the user's file spells its keys."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import CCLError, quoted
from ...files.field_names import bare, misspelling_of
from ...files.json_values import as_text
from ...limits import MAX_TEXT_CHARACTERS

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
        return {key: value for key, value in self._left.items() if not is_blank_json_value(value)}

    def peek(self, *names: str) -> Any:
        """Return the first value under these names that is not empty, or else an empty one, or else None."""
        key = self._find_key(names)
        return None if key is None else self._left[key]

    def take(self, *names: str) -> Any:
        """Return what `peek` does, and mark the key as used."""
        if (key := self._find_key(names)) is None:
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
            if filled := [key for key in spellings if not is_blank_json_value(self._left[key])]:
                if other := [key for key in filled[1:] if self._left[key] != self._left[filled[0]]]:
                    raise CCLError(f"it has both {quoted(filled[0])} and {quoted(other[0])}; keep one")
                return filled[0]
        return present[0][0] if present else None


def is_blank_json_value(value: Any) -> bool:
    if isinstance(value, dict):
        return all(each is None for each in value.values())
    return value is None or value == [] or (isinstance(value, str) and not value.strip())


def checked_text(value: Any, key: str) -> str:
    """Return `exact_text` with its accents composed (NFC)."""
    return unicodedata.normalize("NFC", exact_text(value, key))


def exact_text(value: Any, key: str) -> str:
    """Return a JSON string, or a number as it was typed. Refuse any other value, and broken or overlong text."""
    text = as_text(value)
    if text is None:
        raise CCLError(f'"{key}" is {abridged_json(value)}, where text in quotes is expected')
    if len(text) > MAX_TEXT_CHARACTERS:
        raise CCLError(f'"{key}" has over {MAX_TEXT_CHARACTERS:,} characters, the limit; shorten or remove it')
    if re.search("[\ud800-\udfff]", text):
        raise CCLError(f'"{key}" holds half of a surrogate pair, as text cut inside an emoji does')
    return text


def abridged_json(value: Any) -> str:
    text = json.dumps(value)
    return text if len(text) <= 60 else f"{text[:60]}..."
