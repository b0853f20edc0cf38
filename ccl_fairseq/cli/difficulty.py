"""`ccl difficulty`, which writes a table of each sentence's losses under a trained model."""

import argparse
import re
from pathlib import Path

from ..core.registry import load_plugin
from ..core.settings import flag, from_mapping
from ..errors import CCLError, note
from ..evaluation.options import SplitOptions
from ..files.atomic import protect_inputs
from ..huggingface import require_extra
from ..llm.options import DTYPE_HELP, DTYPES
from .parser import Parser, add_options

_GIVEN_ONCE = ("split", "data", "out", "criterion", "image_features", "user_dir", "ccl_plugin", "language_pair")


def add_flags(parser: Parser) -> None:
    parser.description = "Score each sentence of a split with a trained model, for ccl score and ccl report."
    parser.underscores = True
    add = parser.add_argument
    add("model", metavar="RUN", help="a save folder, a checkpoint, or a language model")
    add_options(parser, SplitOptions)
    add("--dtype", choices=DTYPES, help=f"for a language model, the {DTYPE_HELP}")
    add("--out", type=Path, metavar="FILE", help="the table to write (default: difficulty.SPLIT.tsv beside the model)")
    add("--draws", type=int, default=4, metavar="N", help="random draws of the views to average (default: %(default)s)")
    add("--column", action="append", default=[], metavar="NAME=FILE", help="add your own number for each line")
    add("--ccl-plugin", metavar="FILE", help="the Python file that registers the run's view, if that is your own")
    parser.refuse_repeats(*_GIVEN_ONCE)


def run(args: argparse.Namespace) -> None:
    from ..evaluation.difficulty_table import check_replaceable, write_difficulties
    from ..evaluation.scores.text import listed

    if args.ccl_plugin is not None:
        load_plugin(args.ccl_plugin)
    if args.draws < 1:
        raise CCLError(f"--draws must be at least 1, not {args.draws}.")
    if Path(args.split).name != args.split:
        raise CCLError(f"--split takes a name, such as test, not {args.split}; the data's place is --data.")
    options, given = from_mapping(SplitOptions, vars(args)), Path(args.model)
    own_columns = _parse_column_flags(args.column)
    checkpoint = given / "checkpoint_last.pt" if given.is_dir() else given
    if not checkpoint.is_file() and not any(given.glob("*config.json")):
        if given.exists() or args.data is None or args.data.is_dir():
            raise CCLError(f"{given} is no checkpoint, and holds no checkpoint_last.pt and no model; name one.")
        if args.out is None:
            raise CCLError(f"{given} is not a folder here, so the table needs a place; give --out.")
    out = args.out or checkpoint.with_name(f"difficulty.{args.split}.tsv")
    protect_inputs(out, filter(Path.is_file, [checkpoint, args.data or checkpoint, *own_columns.values()]))
    check_replaceable(out, own_columns)

    if checkpoint.is_file():
        _refuse_ignored_flags(args, "a fairseq checkpoint", "language_pair", "max_length", "dtype")
        from ..workflows.difficulty_of_split import load_split

        scorer, split = checkpoint, load_split(checkpoint, options)
    else:
        _refuse_ignored_flags(args, "a language model", "image_features", "user_dir")
        require_extra("ccl difficulty", "llm")
        from ..workflows.difficulty_of_records import load_records

        scorer, split = given, load_records(args.model, options)
    if unscored := write_difficulties(split, args.draws, own_columns, out):
        note(f"{len(unscored):,} sentences have no score, as when too long for the model (line {listed(unscored)}).")
    print(f"Wrote {out}: {len(split.lines):,} sentences, scored by {scorer}.")


def _parse_column_flags(given: list[str]) -> dict[str, Path]:
    from ..evaluation.difficulty_table import OWN_COLUMNS

    columns: dict[str, Path] = {}
    for text in given:
        name, _, path = text.partition("=")
        if not path or not re.fullmatch(r"\w[\w .-]*", name):
            raise CCLError(f"--column takes a plain name and a file, such as depth=depths.txt, not {text!r}.")
        if (name := name.strip().lower()) in (*OWN_COLUMNS, *columns):
            raise CCLError(f"The table has a column {name} already; give --column another name.")
        columns[name] = Path(path).expanduser()
    return columns


def _refuse_ignored_flags(args: argparse.Namespace, kind: str, *names: str) -> None:
    for name in names:
        if getattr(args, name) is not None:
            raise CCLError(f"{args.model} is {kind}, which would ignore {flag(name)}; drop it.")
