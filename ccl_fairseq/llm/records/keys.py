"""A record's values under our own keys, however the user's file spells them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from ...errors import CCLError, quoted
from ...files.names import bare, misspelling_of

_DECORATED = re.compile(r"(?:user|extra|additional|chat|conversation)?(.+?)(?:text|data|str|\d+)?")


class Keys:
    """Remembers which keys were asked for, so that the user can be told of the rest."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        # A table's export gives each record every column, with null in those of the other kinds.
        self._left = {key: value for key, value in record.items() if value is not None}
        self._spellings: dict[str, list[str]] = {}
        for key in self._left:
            self._spellings.setdefault(bare(key), []).append(key)

    @property
    def unused(self) -> dict[str, Any]:
        """Those that hold something."""
        return {key: value for key, value in self._left.items() if not is_empty(value)}

    def peek(self, *names: str) -> Any:
        """The value of the first of these names that has one. Otherwise an empty value, or None if there is none."""
        key = self._choose(names)
        return None if key is None else self._left[key]

    def take(self, *names: str) -> Any:
        """As `peek`, and the key counts as used."""
        key = self._choose(names)
        if key is None:
            return None
        value = self._left[key]
        for spelling in self._spellings.pop(bare(key)):
            del self._left[spelling]
        return value

    def refuse_lookalikes(self, lacking: Sequence[str]) -> None:
        """`lacking` are our keys that the record does not fill, and that an unused one may have been meant as."""
        for key in self.unused if lacking else ():
            found = _DECORATED.fullmatch(bare(key))
            if meant := misspelling_of(key, lacking) or (found and found[1] in lacking and found[1]):
                raise CCLError(f'it has the key {quoted(key)}; call it "{meant}", or something less like that')

    def _choose(self, names: Sequence[str]) -> str | None:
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
