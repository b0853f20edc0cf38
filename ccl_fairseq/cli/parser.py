"""What ccl adds to argparse: flags that a dataclass declares, and rules for a flag that is repeated."""

import argparse
from collections.abc import Collection
from dataclasses import MISSING, fields
from typing import Any, get_args

from ..core.settings import flag
from ..errors import CCLError, note


def add_options(parser: Any, kind: Any, without: Collection[str] = (), required: bool = True) -> None:
    """Add a flag for each of a dataclass's fields that `setting` declares, with the field's type and default.

    The rest of the field's metadata goes to `add_argument`, but for `short`, which is another name for the flag.
    """
    for option in (each for each in fields(kind) if each.metadata and each.name not in without):
        parsing, default, hint = dict(option.metadata), option.default, option.type
        while get_args(hint):  # list[Path] | None takes a Path
            hint = get_args(hint)[0]
        parsing = ({"action": "store_true"} if hint is bool else {"type": hint}) | parsing
        if default is MISSING:
            parsing["required"] = required
        elif default:
            parsing |= {"default": default, "help": f"{parsing['help']} (default: %(default)s)"}
        elif default == ():
            parsing["default"] = []
        parser.add_argument(*parsing.pop("short", "").split(), flag(option.name), **parsing)


def values_given(args: argparse.Namespace, name: str) -> list[Any]:
    """Return each different value that the command line gave a flag, in order; none if it was left out."""
    return getattr(args, "_given", {}).get(name, [])


class _StoreAction(argparse.Action):
    """Stores a flag's value, and remembers its earlier ones."""

    on_repeat = "note"  # the last value counts, since scripts override their own flags that way

    def __call__(self, parser: Any, namespace: argparse.Namespace, values: Any, name: str | None = None) -> None:
        given = vars(namespace).setdefault("_given", {}).setdefault(self.dest, [])
        if self.on_repeat != "note" and values == "":
            raise CCLError(f"{name} is empty; give it a value, or drop it.")
        if given and self.on_repeat == "refuse":
            takes_several = isinstance(values, list)
            earlier, kept = (getattr(namespace, self.dest), values) if takes_several else (given, [values])
            if lost := [value for value in earlier if value not in kept]:
                remedy = "list all its values after one" if takes_several else "it takes one value, so give it once"
                raise CCLError(f"{name} is given twice, and {lost[0]} would be ignored; {remedy}.")
        if given and self.on_repeat == "note" and (last := getattr(namespace, self.dest)) != values:
            note(f"{name} is given more than once; {values} is used, and {last} is not.")
        if values not in given:
            given.append(values)
        setattr(namespace, self.dest, values)


class Parser(argparse.ArgumentParser):
    """An ArgumentParser that never silently drops a value of a repeated flag."""

    underscores = False  # whether --max-length may also be spelled --max_length, as transformers' users expect

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.register("action", None, _StoreAction)

    def add_argument(self, *names: Any, **options: Any) -> Any:
        *short, last = names
        spellings = [last[:2] + last[2:].replace("-", "_"), last] if self.underscores else [last]
        return super().add_argument(*short, *dict.fromkeys(spellings), **options)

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
