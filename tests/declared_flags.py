"""Every flag that the package declares, read from the parsers themselves."""

import argparse

from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from transformers import HfArgumentParser

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.cli import make_parser
from ccl_fairseq.llm.trainer.trainer_settings import TrainerSettings


def declared_flags():
    """Return "COMMAND FLAG" for each flag. Of fairseq's parsers, only the flags that the plugin adds count."""
    flags = set()
    for name, parser in (*_commands("ccl", make_parser()), ("Trainer", HfArgumentParser(TrainerSettings))):
        flags |= _named(name, parser)
    for name, config in CRITERION_DATACLASS_REGISTRY.items():
        if name.startswith("ccl_"):
            gen_parser_from_dataclass(parser := argparse.ArgumentParser(), config())
            flags |= {flag for flag in _named(name, parser) if " --ccl-" in flag}
    for name, kind in (*TASK_REGISTRY.items(), *ARCH_MODEL_REGISTRY.items()):
        if kind.__module__.startswith("ccl_fairseq"):
            stock = next(base for base in kind.__mro__ if base.__module__.startswith("fairseq"))
            flags |= {name} | (_flags_of(name, kind) - _flags_of(name, stock))
    return flags


def _commands(name, parser):
    """Yield the name and parser of a command and of all its subcommands."""
    yield name, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield from _commands(f"{name} {word}", command)


def _flags_of(name, kind):
    """Return "NAME FLAG" for each flag that a class's `add_args` declares."""
    kind.add_args(parser := argparse.ArgumentParser())
    return _named(name, parser)


def _named(owner, parser):
    """Return "OWNER FLAG" for each of the parser's flags but --help."""
    actions = (action for action in parser._actions if not isinstance(action, argparse._HelpAction))
    return {f"{owner} {word}" for action in actions for word in action.option_strings}
