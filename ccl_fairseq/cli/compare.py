"""`ccl compare`, which trains several methods at equal cost and tests the differences between their scores."""

import argparse
from pathlib import Path
from typing import Any

from ..core.settings import check_choice, flag, from_mapping
from ..errors import CCLError
from ..limits import MAX_SEEDS
from ..workflows.compare.arms import BUILT_IN, DEFAULT_ARMS, parse_definitions, parse_flags, parse_tries
from .corpora import CORPUS_HELP, add_start, read_input
from .parser import Parser, values_given
from .train import add_corpus_flags, add_training_choice_flags, corpora_of, overrides_of

_FOR_A_CORPUS = ("valid", "test", "start", "monolingual", "columns", "keep_all", "literal_quotes")


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Train several arms, or ways of training, at equal cost and over several seeds. --minutes is the "
        "training time of each run, and --epochs and --updates are the baseline's. Run the same command again to "
        f"resume. {CORPUS_HELP} It may also be a folder that ccl prepare text or fairseq-preprocess wrote."
    )
    parser.allow_abbrev = False
    add_corpus_flags(parser)
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="FOLDER", help="for the runs, their results and the report")
    add("--overwrite", action="store_true", help="start anew in a folder that holds another comparison")
    add("--seeds", type=int, default=3, metavar="N", help="runs of each arm (default: %(default)s)")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time, sharing the machine (default: %(default)s)")
    add("--equal", choices=("time", "updates"), default="time", help="what all arms get alike (default: %(default)s)")
    add("--arms", metavar="NAMES", help=f"some of {', '.join(BUILT_IN)}, with commas between (default: the first four)")
    add("--arm", metavar="NAME=FLAGS", help="add an arm: rdrop, or the arm named first, with these flags; repeatable")
    tries = "values of a choice, as in lr=1e-4,3e-4, among which each arm chooses on validation; repeatable"
    add("--try", dest="tries", metavar="NAME=VALUES", help=tries)
    add("--base-flags", default="", metavar="FLAGS", help="fairseq-train's flags for the model, optimiser and batches")
    add("--cipher-data", type=Path, metavar="FOLDER", help="the data folder, prepared again with --cipher-keys")
    add_start(parser)
    add_training_choice_flags(parser, without=("method", "seed"))
    parser.join_repeats("tries", "arms", "arm")
    parser.refuse_repeats("out", "cipher_data")


def run(args: argparse.Namespace) -> None:
    overrides, tries = overrides_of(args), parse_tries(values_given(args, "tries"))
    parse_flags(overrides.get("fairseq_flags", ""), "--fairseq-flags")
    base_flags = parse_flags(args.base_flags, "--base-flags", ["--max-update", "--max-epoch"])
    definitions = parse_definitions(values_given(args, "arm"))
    arms = [arm.strip().lower() for given in values_given(args, "arms") for arm in given.split(",")]
    for arm in arms:
        check_choice("arms", arm, [*BUILT_IN, *definitions])
    if not (1 <= args.seeds <= MAX_SEEDS and 1 <= args.jobs <= MAX_SEEDS):
        raise CCLError(f"--seeds and --jobs must be from 1 to {MAX_SEEDS}.")
    data = _read_backend_and_splits(args)
    from ..workflows.compare.comparison import Comparison

    parsed: dict[str, Any] = {
        "overrides": overrides,
        "tries": tries,
        "base_flags": base_flags,
        "definitions": definitions,
    }
    parsed |= {"arms": arms or DEFAULT_ARMS, "monolingual": values_given(args, "monolingual")}
    from_mapping(Comparison, vars(args) | parsed | data).run()


def _read_backend_and_splits(args: argparse.Namespace) -> dict[str, Any]:
    """Return the backend and the splits, and for prepared data its folder and that of --cipher-data."""
    files = corpora_of(args)
    path, *others = map(Path, files.names["train"])
    if not any(path.glob("dict.*.txt")):
        if args.cipher_data:
            raise CCLError("--cipher-data goes with a data folder, and a corpus is enciphered for you; drop it.")
        backend, splits = read_input(args, files)
        return {"backend": backend, "splits": splits, "data": None}
    direction, *more = files.directions()
    if idle := [flag(name).replace("start", "from") for name in _FOR_A_CORPUS if getattr(args, name)] + others + more:
        raise CCLError(f"{path} is prepared already, with its own sets and one direction; drop {idle[0]}.")
    from ..workflows.compare.fairseq_arms import ArmBackend, DataFolder

    data, cipher_data = DataFolder(path, direction), args.cipher_data and DataFolder(args.cipher_data, direction)
    return {"backend": ArmBackend(), "splits": data.splits, "data": data, "cipher_data": cipher_data}
