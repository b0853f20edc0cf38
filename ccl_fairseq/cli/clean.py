"""`ccl clean`."""

import argparse
import math
import time
from typing import Any

from ..core.settings import flag
from ..errors import CCLError, note
from .corpora import CORPUS_HELP
from .parser import values_given
from .train import add_choices, add_corpora, corpora_of, overrides_of

# Its models have one view, and translate nothing.
_NO_CHOICES = ("method", "alpha", "beam", "length_penalty", "no_repeat")


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "clean",
        help="take misaligned and untranslated pairs out of a corpus",
        description="Write a corpus without its misaligned and untranslated pairs, and a list of those. Two small "
        f"models are trained to judge them. Run the same command again to resume. {CORPUS_HELP}",
        allow_abbrev=False,
    )
    add_corpora(parser, with_splits=False)
    add = parser.add_argument
    add("--out", required=True, metavar="PREFIX", help="for PREFIX.SOURCE, PREFIX.TARGET and PREFIX.removed.tsv")
    add(
        "--overwrite",
        action="store_true",
        help="replace those files if edited, or from other pairs or flags",
    )
    add("--threshold", type=float, metavar="GAIN", help="remove pairs that gain less (default: found from the corpus)")
    add("--keep-copies", action="store_true", help="keep untranslated pairs, as for two very close languages")
    add_choices(parser, without=_NO_CHOICES)
    parser.refuse_repeats("out")
    parser.set_defaults(run=_run, keep_all=False)


def _run(args: argparse.Namespace) -> None:
    started, overrides = time.monotonic(), overrides_of(args)
    if not args.corpora and not values_given(args, "train"):
        raise CCLError("There is nothing to clean; name a file of pairs, as in: ccl clean pairs.tsv -s en -t de ...")
    if unused := [name for name in _NO_CHOICES if name in overrides]:
        raise CCLError(f"{args.config} sets {flag(unused[0])}, which ccl clean would ignore; remove that key.")
    if args.threshold is not None and not math.isfinite(args.threshold):
        raise CCLError(f"--threshold must be a number such as 0.3, not {args.threshold}.")
    corpora = corpora_of(args)
    from ..workflows.clean.job import Cleaning
    from ..workflows.clean.outputs import Outputs

    try:
        Cleaning(corpora, Outputs(args.out), overrides, args.threshold, args.keep_copies, args.overwrite, started).run()
    except KeyboardInterrupt:
        note("Stopped. Run the same command to resume.")
        raise
