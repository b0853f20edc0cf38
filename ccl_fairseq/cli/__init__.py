"""The `ccl` command. It parses, calls and prints, and imports lazily so that --help is instant."""

import argparse
import io
import logging
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext

from .. import __version__
from ..errors import CCLError, exit_on_error, note, require_fairseq
from ..files.lines import other_encoding
from ..files.signals import exit_on_termination
from ..machine import RANK_VARIABLES, forget_variables, limit_threads_to_cores
from . import (
    average,
    benchmark,
    clean,
    compare,
    difficulty,
    encipher,
    export,
    features,
    finetune,
    generate,
    prepare,
    report,
    score,
    serve,
    train,
    translate,
)
from .parser import Parser

COMMANDS_BY_JOB = {
    "Build and use a translator": ("train", "translate", "serve", "export", "clean"),
    "Prepare for fairseq-train, and finish after it": ("prepare", "features", "encipher", "average"),
    "Measure and compare": ("compare", "score", "install-comet", "difficulty", "report"),
    "Tune a language model": ("finetune", "generate", "benchmark"),
}


def make_parser() -> Parser:
    """Return the parser of every command."""
    parser = Parser(
        prog="ccl",
        usage="ccl [-h] [--version] COMMAND ...",
        epilog="ccl COMMAND --help lists a command's flags.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"ccl-fairseq {__version__}")
    commands = parser.add_subparsers(prog="ccl", required=True, metavar="COMMAND", help=argparse.SUPPRESS)
    for command in (train, translate, serve, export, clean):
        command.add_parser(commands)
    preparing = commands.add_parser("prepare", help="turn a corpus into a folder that fairseq trains on")
    kinds = preparing.add_subparsers(required=True, metavar="KIND")
    prepare.add_text_parsers(kinds)
    prepare.add_speech_parsers(kinds)
    for command in (features, encipher, average, compare, score, difficulty, report, finetune, generate, benchmark):
        command.add_parser(commands)
    parser.description = _overview({entry.dest: entry.help or "" for entry in commands._choices_actions})
    return parser


def _overview(summaries: dict[str, str]) -> str:
    """Return the opening of `ccl --help`, with the commands grouped by job, which argparse cannot do."""
    lines = ["To train a translator, run: ccl train pairs.tsv -s en -t de --out model"]
    for job, names in COMMANDS_BY_JOB.items():
        lines.append(f"\n{job}:")
        lines += (textwrap.fill(f"  {name:15}{summaries[name]}", 79, subsequent_indent=" " * 17) for name in names)
    return "\n".join(lines)


@exit_on_error()
def main(argv: Sequence[str] | None = None) -> None:
    """Run the command that the arguments name. A CCLError or an OSError ends it with one sentence."""
    note.cache_clear()  # for a program that calls this more than once
    parser = make_parser()
    args, others = parser.parse_known_args(argv)
    if "trainer_flags" in args:
        args.trainer_flags = others
    elif "later_inputs" in args and not any(word.startswith("-") and word != "-" for word in others):
        args.later_inputs = others
    elif others:
        parser.error(f"unrecognized arguments: {' '.join(others)}")
    # What is printed may be read back, whatever the locale.
    wanted = ("utf-8", "surrogateescape")
    if isinstance(sys.stdout, io.TextIOWrapper) and (sys.stdout.encoding, sys.stdout.errors) != wanted:
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logging.basicConfig(level=logging.WARNING)  # or importing fairseq would turn on every library's debug log
    limit_threads_to_cores()
    if "trainer_flags" not in args:  # only ccl finetune can be one rank of a launcher's job
        forget_variables(*RANK_VARIABLES)
    try:
        # A rank that waits for the others runs no handler, and must stay easy to stop.
        stopping = nullcontext() if "trainer_flags" in args else exit_on_termination()
        with stopping, other_encoding(vars(args).get("encoding")):
            args.run(args)
    except BrokenPipeError:  # as under `| head`; Python would complain again when it flushes on exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise SystemExit(141) from None
    except OSError as error:
        raise CCLError(f"{error.strerror}: {error.filename}." if error.filename else str(error)) from None
    except ModuleNotFoundError as error:
        if error.name in ("fairseq", "fairseq_cli", "omegaconf"):
            require_fairseq()
        raise
    except KeyboardInterrupt:
        raise SystemExit(130) from None
