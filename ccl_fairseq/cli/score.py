"""`ccl score`, and `ccl install-comet` for its --comet."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..core.settings import from_mapping
from ..errors import CCLError, note
from ..evaluation.options import ScoreOptions
from ..evaluation.scores.comet import install_comet
from .parser import add_options


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "score",
        help="BLEU, chrF and COMET, with significance",
        description="Score translations. Several systems are compared with the first by paired bootstrap.",
    )
    add = parser.add_argument
    add("hypotheses", type=Path, nargs="+", metavar="HYP", help="a sentence a line, or fairseq-generate's output")
    add_options(parser, ScoreOptions)
    add("--difficulty", type=Path, metavar="TABLE", help="ccl difficulty's table, to score easy and hard lines apart")
    add("--json", action="store_true", help="print a list with an object for each system, unrounded")
    parser.set_defaults(run=_run_score)

    install = commands.add_parser(
        "install-comet",
        help="build the environment that ccl score --comet runs in",
        description="Install unbabel-comet into $CCL_COMET_ENV, by default ~/.cache/ccl-fairseq/comet.",
    )
    install.add_argument("--torch", metavar="REQUIREMENT", help="such as torch==2.13.0 (default: the build in use)")
    install.set_defaults(
        run=lambda args: print(f"COMET is in {install_comet(args.torch)}; ccl score --comet will use it.")
    )


def _run_score(args: argparse.Namespace) -> None:
    from ..evaluation.difficulty_table import read_table
    from ..evaluation.scores.buckets import score_by_bucket
    from ..evaluation.scores.printing import as_records, as_table
    from ..evaluation.scores.score import Translations

    if args.difficulty is None and (args.buckets, args.by) != (ScoreOptions.buckets, ScoreOptions.by):
        raise CCLError("--buckets and --by need a table from ccl difficulty; give it as --difficulty.")
    translations = Translations(args.hypotheses, from_mapping(ScoreOptions, vars(args)))
    if args.difficulty is None:
        scores = translations.scores()
    else:
        scores = score_by_bucket(translations, read_table(args.difficulty), args.buckets, args.by)
    for message in scores.all_notes:
        note(message)
    print(json.dumps(as_records(scores), indent=2) if args.json else as_table(scores))
