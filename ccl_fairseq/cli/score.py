"""`ccl score`, which scores translations against references."""

import argparse
import json
from pathlib import Path

from ..core.settings import from_mapping
from ..errors import CCLError, note
from ..evaluation.options import ScoreOptions
from .parser import Parser, add_options


def add_flags(parser: Parser) -> None:
    parser.description = "Score translations. Several systems are compared with the first by paired bootstrap."
    add = parser.add_argument
    add("hypotheses", type=Path, nargs="+", metavar="HYP", help="a sentence a line, or fairseq-generate's output")
    add_options(parser, ScoreOptions)
    add("--difficulty", type=Path, metavar="TABLE", help="ccl difficulty's table, to score easy and hard lines apart")
    add("--json", action="store_true", help="print a list with an object for each system, unrounded")


def run(args: argparse.Namespace) -> None:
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
