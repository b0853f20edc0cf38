"""argparse, but a value that a repeated flag replaces is named."""

import argparse
from typing import Any

from ..errors import note


class _StoreAction(argparse.Action):
    """The last value still counts, since scripts override their own flags that way."""

    _given: Any = None

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        if flag and self._given not in (None, values):
            note(f"{flag} is given more than once; {values} is used, and {self._given} is not.")
        self._given = values
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("action", None, _StoreAction)
