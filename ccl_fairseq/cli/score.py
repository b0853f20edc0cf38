"""`ccl score`, and `ccl install-comet` for its --comet."""

import argparse
import json
from pathlib import Path
from typing import Any

from ..core.settings import from_mapping
from ..errors import CCLError, note
from ..evaluation.options import ReportOptions, ScoreOptions
from ..evaluation.scores.comet import DEFAULT_MODEL, install_comet


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "score",
        help="BLEU, chrF and COMET, with significance",
        description="Score translations. Several systems are compared with the first by paired bootstrap.",
    )
    add = parser.add_argument
    add("hypotheses", type=Path, nargs="+", metavar="HYP", help="a sentence a line, or fairseq-generate's output")
    add_scoring_options(parser, required=True)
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


def add_scoring_options(parser: argparse.ArgumentParser, required: bool) -> None:
    """Add the flags that `ccl score` and `ccl report` share."""
    add = parser.add_argument
    add("--ref", required=required, type=Path, action="append", help="the reference; repeat it for several")
    add("-l", "--language-pair", required=required, metavar="SRC-TGT", help="such as en-de; chooses BLEU's tokeniser")
    add("--src", type=Path, help="the source text, to count the numbers and names kept, and for COMET")
    add("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    add("--compound-split", action="store_true", help="add the tokenised, compound-split BLEU of IWSLT14 papers")
    add("--tokenize", metavar="NAME", help="the sacreBLEU tokeniser for BLEU (default: chosen by the target language)")
    add("--comet", nargs="?", const=DEFAULT_MODEL, metavar="MODEL", help="add COMET, by name or path (%(const)s)")
    add("--buckets", type=int, metavar="N", help="how many groups of difficulty to score (default: %(default)s)")
    add("--by", type=str.lower, metavar="COLUMN", help="the table's column to group by (default: %(default)s)")
    parser.set_defaults(buckets=ReportOptions.buckets, by=ReportOptions.by)


def _run_score(args: argparse.Namespace) -> None:
    from ..evaluation.difficulty_table import read_table
    from ..evaluation.scores.buckets import score_by_bucket
    from ..evaluation.scores.printing import as_records, as_table
    from ..evaluation.scores.score import Translations

    if args.difficulty is None and (args.buckets, args.by) != (ReportOptions.buckets, ReportOptions.by):
        raise CCLError("--buckets and --by need a table from ccl difficulty; give it as --difficulty.")
    translations = Translations(args.hypotheses, from_mapping(ScoreOptions, vars(args)))
    if args.difficulty is None:
        scores = translations.scores()
    else:
        scores = score_by_bucket(translations, read_table(args.difficulty), args.buckets, args.by)
    for message in scores.all_notes:
        note(message)
    print(json.dumps(as_records(scores), indent=2) if args.json else as_table(scores))
