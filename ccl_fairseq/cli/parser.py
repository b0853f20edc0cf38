"""An argument parser that notes, refuses or joins the values of a repeated flag, where argparse keeps the last."""

import argparse
from typing import Any

from ..errors import CCLError, note


def values_given(args: argparse.Namespace, name: str) -> list[Any]:
    """Return each different value that the command line gave a flag, in order; none if it was left out."""
    return getattr(args, "_given", {}).get(name, [])


class _StoreAction(argparse.Action):
    """Stores a flag's value, and remembers its earlier ones."""

    on_repeat = "note"  # the last value counts, since scripts override their own flags that way

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, flag: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {}).setdefault(self.dest, [])
        if self.on_repeat != "note" and values == "":
            raise CCLError(f"{flag} is empty; give it a value, or drop it.")
        if given and self.on_repeat == "refuse":
            takes_several = isinstance(values, list)
            earlier, kept = (getattr(namespace, self.dest), values) if takes_several else (given, [values])
            if lost := [value for value in earlier if value not in kept]:
                remedy = "list all its values after one" if takes_several else "it takes one value, so give it once"
                raise CCLError(f"{flag} is given twice, and {lost[0]} would be ignored; {remedy}.")
        if given and self.on_repeat == "note" and (last := getattr(namespace, self.dest)) != values:
            note(f"{flag} is given more than once; {values} is used, and {last} is not.")
        if values not in given:
            given.append(values)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that never silently drops a value of a repeated flag."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("action", None, _StoreAction)

    def refuse_repeats(self, *names: str) -> None:
        """Refuse a second, different value of these flags, which name inputs and outputs."""
        self._set_repeat_policy("refuse", names)

    def join_repeats(self, *names: str) -> None:
        """Let these flags be repeated without a note, because the command uses all the `values_given`."""
        self._set_repeat_policy("join", names)

    def _set_repeat_policy(self, policy: str, names: tuple[str, ...]) -> None:
        for action in self._actions:
            if isinstance(action, _StoreAction) and action.dest in names:
                action.on_repeat = policy
