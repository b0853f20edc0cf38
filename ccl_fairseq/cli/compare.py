"""`ccl compare`."""

import argparse
from pathlib import Path
from typing import Any

from ..core.settings import check_choice
from ..errors import CCLError, note
from ..limits import MAX_SEEDS
from ..workflows.compare.arms import METHODS, read_tries
from .corpora import CORPUS_HELP, add_start, read_input
from .parser import values_given
from .train import add_choices, add_corpora, corpora_of, overrides_of


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "compare",
        help="does it help on your data? train each method at equal cost, and test the differences",
        description="Train the baseline, R-Drop, the paper's CCL and the staged curriculum for the same time each, "
        "over several seeds. Here --minutes is the training time of each run, and --epochs and --updates are the "
        f"baseline's. Run the same command again to resume. {CORPUS_HELP}",
        allow_abbrev=False,
    )
    add_corpora(parser)
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="FOLDER", help="for the runs, their results and the report")
    add("--overwrite", action="store_true", help="start anew in a folder that holds another comparison")
    add("--seeds", type=int, default=3, metavar="N", help="runs of each method (default: %(default)s)")
    add("--jobs", type=int, default=1, metavar="N", help="runs at a time, which share the cores (default: %(default)s)")
    add("--arms", metavar="NAMES", help=f"some of {', '.join(METHODS)}, with commas between (default: all)")
    add(
        "--try",
        dest="tries",
        metavar="NAME=VALUES",
        help="values of a choice, as in lr=1e-4,3e-4, among which each method chooses on validation; repeatable",
    )
    add_start(parser)
    add_choices(parser, without=("method", "seed"))
    parser.join_repeats("tries", "arms")
    parser.refuse_repeats("out")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    overrides, tries = overrides_of(args), read_tries(values_given(args, "tries"))
    arms = [arm.strip().lower() for given in values_given(args, "arms") for arm in given.split(",")] or list(METHODS)
    for arm in arms:
        check_choice("arms", arm, METHODS)
    if not (1 <= args.seeds <= MAX_SEEDS and 1 <= args.jobs <= MAX_SEEDS):
        raise CCLError(f"--seeds and --jobs must be from 1 to {MAX_SEEDS}.")
    start, splits = read_input(args, corpora_of(args))
    from ..workflows.compare.job import Comparison

    monolingual = values_given(args, "monolingual")
    try:
        Comparison(
            splits, args.out, overrides, start, monolingual, tries, arms, args.seeds, args.jobs, args.overwrite
        ).run()
    except KeyboardInterrupt:
        note("Stopped. Run the same command to resume.")
        raise
