"""Every flag that the package declares, read from the parsers themselves."""

import argparse
from contextlib import suppress
from unittest.mock import patch

from fairseq.criterions import CRITERION_DATACLASS_REGISTRY
from fairseq.dataclass.utils import gen_parser_from_dataclass
from fairseq.models import ARCH_MODEL_REGISTRY
from fairseq.tasks import TASK_REGISTRY
from transformers import HfArgumentParser

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.cli import main
from ccl_fairseq.llm.trainer.settings import TrainerSettings


def declared_flags():
    """{"COMMAND FLAG": what it takes, and its default}. Of fairseq's parsers, only what we add to them."""
    flags = {}
    for name, parser in (*_commands("ccl", _ccl_parser()), ("Trainer", HfArgumentParser(TrainerSettings))):
        flags |= _described(name, parser)
    for name, config in CRITERION_DATACLASS_REGISTRY.items():
        if name.startswith("ccl_"):
            gen_parser_from_dataclass(parser := argparse.ArgumentParser(), config())
            flags |= {key: value for key, value in _described(name, parser).items() if " --ccl-" in key}
    for name, kind in (*TASK_REGISTRY.items(), *ARCH_MODEL_REGISTRY.items()):
        if kind.__module__.startswith("ccl_fairseq"):
            stock = next(base for base in kind.__mro__ if base.__module__.startswith("fairseq"))
            theirs = _flags_of(name, stock)
            flags |= {name: {}} | {key: value for key, value in _flags_of(name, kind).items() if key not in theirs}
    return flags


def _ccl_parser():
    with patch.object(argparse.ArgumentParser, "parse_known_args", autospec=True, side_effect=StopIteration) as parse:  # noqa: SIM117
        with suppress(StopIteration):
            main([])
    return parse.call_args.args[0]


def _commands(name, parser):
    yield name, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, command in action.choices.items():
                yield from _commands(f"{name} {word}", command)


def _flags_of(name, kind):
    kind.add_args(parser := argparse.ArgumentParser())
    return _described(name, parser)


def _described(name, parser):
    return {
        f"{name} {word}": {
            "default": repr(action.default),
            "takes": [type(action).__name__, action.nargs],
            "required": action.required,
            "choices": action.choices and list(map(str, action.choices)),
        }
        for action in parser._actions
        if not isinstance(action, argparse._HelpAction)
        for word in action.option_strings or [action.dest]
    }
