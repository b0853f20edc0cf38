"""The `ccl` command. It parses, calls and prints, and imports lazily so that --help is instant."""

import argparse
import io
import logging
import os
import sys
import textwrap
from collections.abc import Sequence
from contextlib import nullcontext
from importlib import import_module

from .. import __version__
from ..errors import CCLError, exit_on_error, note, require_fairseq
from ..files.lines import other_encoding
from ..files.signals import exit_on_termination
from ..machine import RANK_VARIABLES, count_cores, forget_variables
from .parser import Parser

# Each command is a module here, with `add_flags(parser)` and, unless it has subcommands, `run(args)`.
COMMANDS_BY_JOB = {
    "Build and use a translator": {
        "train": "from sentence pairs to a translator",
        "translate": "translate text, documents or recordings with a trained model",
        "serve": "offer a text model to a browser, and to tools that speak LibreTranslate's protocol",
        "export": "write a trained model for transformers or CTranslate2",
        "clean": "take misaligned and untranslated pairs out of a corpus",
    },
    "Prepare for fairseq-train, and finish after it": {
        "prepare": "turn a corpus into a folder that fairseq trains on",
        "features": "turn photographs into region features",
        "encipher": "encipher standard input, as for ccl_cipherdaug",
        "average": "average checkpoints for decoding",
    },
    "Measure and compare": {
        "compare": "does it help on your data? train each method at equal cost, and test the differences",
        "score": "BLEU, chrF and COMET, with significance",
        "install-comet": "build the environment that ccl score --comet runs in",
        "difficulty": "a table of a split's sentences and their CL losses",
        "report": "one page of plots and tables about your runs",
    },
    "Tune a language model": {
        "finetune": "tune a language model or a pretrained translator with CCL",
        "generate": "answer prompts or translate with a language model or a pretrained translator",
        "benchmark": "MMLU, BBH, GSM8K, TyDiQA, HumanEval and AlpacaEval: a row of the paper's Table 1",
    },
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
    overview = ["To train a translator, run: ccl train pairs.tsv -s en -t de --out model"]
    for job, summaries in COMMANDS_BY_JOB.items():  # argparse cannot group commands
        overview.append(f"\n{job}:")
        for name, summary in summaries.items():
            overview.append(textwrap.fill(f"  {name:15}{summary}", 79, subsequent_indent=" " * 17))
            module = import_module(f".{name.replace('-', '_')}", __name__)
            module.add_flags(command := commands.add_parser(name, help=summary))
            command.set_defaults(run=getattr(module, "run", None))
    parser.description = "\n".join(overview)
    return parser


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
    if (cores := count_cores()) < (os.cpu_count() or 1):  # under a quota, torch and numpy would count the host's
        os.environ["OMP_NUM_THREADS"] = str(cores)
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
