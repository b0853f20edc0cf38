"""argparse keeps the last of a repeated flag, so `--train a --train b` would lose a corpus."""

import argparse
import functools
from collections import defaultdict
from typing import Any

from ..core.settings import flag
from ..errors import CCLError


class GivenFlags:
    """Notes every value that a parser reads for the flags with these names."""

    def __init__(self, parser: argparse.ArgumentParser, *names: str) -> None:
        self._values: defaultdict[str, list[Any]] = defaultdict(list)
        for action in parser._actions:
            if action.dest in names:
                action.type = self._noting(action.dest, action.type or str)

    def __contains__(self, name: str) -> bool:
        return name in self._values

    def refuse_lost_values(self, args: argparse.Namespace, *names: str) -> None:
        """For flags that name inputs and outputs. A later setting may override an earlier one, as scripts expect."""
        for name in filter(self.__contains__, names):
            kept = getattr(args, name)
            takes_several = isinstance(kept, list)
            if lost := [value for value in self._values[name] if value not in (kept if takes_several else [kept])]:
                remedy = "list all its values after one" if takes_several else "it takes one value, so give it once"
                raise CCLError(f"{flag(name)} is given twice, and {lost[0]} would be ignored; {remedy}.")
            if kept == "":
                raise CCLError(f"{flag(name)} is empty; give it a value, or drop it.")

    def _noting(self, name: str, convert: Any) -> Any:
        @functools.wraps(convert, updated=())  # argparse names the type in its errors
        def read(text: str) -> Any:
            self._values[name].append(value := convert(text))
            return value

        return read
