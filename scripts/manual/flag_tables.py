"""A MkDocs hook that makes the manual's flag tables from the parsers themselves.

A line such as `<!-- flags: commands -->` in a page stands for one of the SECTIONS. A git host hides it as a comment.
"""

import argparse
import html
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import fields
from typing import Any, NamedTuple

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.cli import make_parser
from ccl_fairseq.llm.trainer.trainer_settings import TrainerSettings

_MARKER = re.compile(r"^<!-- flags: (.*?) -->$", re.MULTILINE)
_STATED_DEFAULT = re.compile(r"\s*\(default: (.*)\)$|^default: (.*)$")
_FLAG = re.compile(r"(?<![\w-])(--[a-z][\w*-]*)")
_PLACEHOLDERS = {int: "N", float: "X"}


class Row(NamedTuple):
    """The cells of a table's row, in Markdown."""

    flag: str
    default: str
    meaning: str


def on_config(_: Any) -> None:
    logging.getLogger().setLevel(logging.WARNING)  # importing fairseq has turned on every library's debug log


def on_page_markdown(markdown: str, **_: Any) -> str:
    return _MARKER.sub(lambda marker: "\n\n".join(SECTIONS[marker[1]]()), markdown)


def commands() -> Iterator[str]:
    for parser in _leaves(make_parser()):
        yield f"## `{parser.prog}`"
        yield _sentence(parser.description or "")
        yield _table(map(_row, _actions(parser)))
        yield _sentence(parser.epilog or "")


def criterions() -> Iterator[str]:
    """One table of what they all take, and then what each adds."""
    rows = {name: _added_rows(kind) for name, kind in _ours(CRITERION_REGISTRY).items()}
    shared = [row for row in next(iter(rows.values())) if all(row in others for others in rows.values())]
    yield _table(shared)
    for name, own in rows.items():
        if added := [row for row in own if row not in shared]:
            yield f"`--criterion {name}` also takes:"
            yield _table(added)


def tasks() -> Iterator[str]:
    return _registered("--task", TASK_REGISTRY)


def architectures() -> Iterator[str]:
    return _registered("--arch", ARCH_MODEL_REGISTRY)


def trainer() -> Iterator[str]:
    settings = fields(TrainerSettings)
    rows = (Row(f"`{each.name}`", *_default_and_meaning(each.default, each.metadata["help"])) for each in settings)
    yield _table(rows, "Keyword")


SECTIONS: dict[str, Callable[[], Iterator[str]]] = {
    section.__name__: section for section in (commands, criterions, tasks, architectures, trainer)
}


def _leaves(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """The commands that can be run. One without a description gets its line from its parent's help."""
    groups = [action for action in parser._actions if isinstance(action, argparse._SubParsersAction)]
    if not groups:
        yield parser
    for group in groups:
        for entry in group._choices_actions:
            group.choices[entry.dest].description = group.choices[entry.dest].description or entry.help
        for command in dict.fromkeys(group.choices.values()):
            yield from _leaves(command)


def _ours(registry: Mapping[str, Any]) -> dict[str, Any]:
    return {name: kind for name, kind in sorted(registry.items()) if kind.__module__.startswith("ccl_fairseq")}


def _registered(flag: str, registry: Mapping[str, Any]) -> Iterator[str]:
    ours = _ours(registry)
    for kind in dict.fromkeys(ours.values()):
        name, *others = (name for name in ours if ours[name] is kind)
        yield f"### `{flag} {name}`"
        yield from (f"`{flag} {other}` takes the same flags." for other in others)
        yield _table(_added_rows(kind)) or "It adds no flags to fairseq's."


def _added_rows(kind: Any) -> list[Row]:
    """The flags of a criterion, a task or a model, less those of the fairseq class that it extends."""
    stock = next(base for base in kind.__mro__ if base.__module__.startswith("fairseq"))
    stock.add_args(theirs := argparse.ArgumentParser())
    kind.add_args(ours := argparse.ArgumentParser())
    inherited = {action.dest for action in theirs._actions}
    return [_row(action) for action in _actions(ours) if action.dest not in inherited]


def _actions(parser: argparse.ArgumentParser) -> list[argparse.Action]:
    return [action for action in parser._actions if action.dest != "help" and action.help != argparse.SUPPRESS]


def _row(action: argparse.Action) -> Row:
    choices = ", ".join(map(str, action.choices or ()))
    text = (action.help or "") % {**vars(action), "choices": choices}
    default, meaning = _default_and_meaning(False if action.nargs == 0 else action.default, text)
    if choices and "%(choices)s" not in (action.help or ""):
        meaning += f" One of {', '.join(f'`{choice}`' for choice in action.choices or ())}."
    return Row(_usage(action), "required" if action.required else default, meaning.strip())


def _usage(action: argparse.Action) -> str:
    kind: Any = action.type
    name = action.metavar or _PLACEHOLDERS.get(kind, "VALUE" if action.option_strings else action.dest.upper())
    forms: dict[Any, str] = {0: "", "?": f"[{name}]", "+": f"{name}...", "*": f"[{name}...]"}
    # Of --max_length and --max-length, show the second.
    *others, last = dict.fromkeys(word.replace("_", "-") for word in action.option_strings or [""])
    return ", ".join(f"`{words.strip()}`" for words in (*others, f"{last} {forms.get(action.nargs, name)}"))


def _default_and_meaning(default: Any, text: str) -> tuple[str, str]:
    """A help text that states its default knows better than the parser, whose default is then often None."""
    stated = _STATED_DEFAULT.search(text)
    words = stated and (stated[1] or stated[2])
    if default is False:
        cell = "off"
    elif words:
        cell = _escaped(words) if " " in words else f"`{words}`"
    else:
        cell = "none" if default in (None, "", [], ()) else f"`{default}`"
    return cell, _sentence(_STATED_DEFAULT.sub("", text))


def _sentence(text: str) -> str:
    """With its first letter left alone, since a help text may start with a value such as `kl`."""
    return _escaped(text.removesuffix(".")) + "." if text else ""


def _escaped(text: str) -> str:
    """Plain text as Markdown, with its flags as code."""
    return "".join(
        f"`{part}`" if index % 2 else re.sub(r"[\\*_|\[\]]", r"\\\g<0>", html.escape(part, quote=False))
        for index, part in enumerate(_FLAG.split(" ".join(text.split())))
    )


def _table(rows: Iterable[Row], first_column: str = "Flag") -> str:
    lines = [f"| {' | '.join(row)} |" for row in rows]
    return "\n".join([f"| {first_column} | Default | Meaning |", "|---|---|---|", *lines]) if lines else ""
