"""The `ccl` command. It parses, calls and prints, and imports lazily so that --help is instant."""

import io
import logging
import os
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from .. import __version__
from ..errors import CCLError, exit_on_error, note, require_fairseq
from ..files.signals import exit_on_termination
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
    train,
    translate,
)
from .parser import Parser


def make_parser() -> Parser:
    parser = Parser(
        prog="ccl",
        description="Tools for Curriculum Consistency Learning. "
        "To train a translator, run: ccl train pairs.tsv -s en -t de --out model",
    )
    parser.add_argument("--version", action="version", version=f"ccl-fairseq {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    train.add_parser(commands)
    compare.add_parser(commands)
    translate.add_parser(commands)
    export.add_parser(commands)
    clean.add_parser(commands)
    preparing = commands.add_parser("prepare", help="turn a corpus into a folder that fairseq trains on")
    kinds = preparing.add_subparsers(required=True, metavar="KIND")
    prepare.add_text_parsers(kinds)
    prepare.add_speech_parsers(kinds)
    for command in (features, encipher, average, score, difficulty, report, finetune, generate, benchmark):
        command.add_parser(commands)
    return parser


@exit_on_error()
def main(argv: Sequence[str] | None = None) -> None:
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
    if isinstance(sys.stdout, io.TextIOWrapper) and (sys.stdout.encoding, sys.stdout.errors) != (
        "utf-8",
        "surrogateescape",
    ):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    logging.basicConfig(level=logging.WARNING)  # or importing fairseq would turn on every library's debug log
    try:
        # A rank that waits for the others runs no handler, and must stay easy to stop.
        with nullcontext() if "trainer_flags" in args else exit_on_termination():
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
