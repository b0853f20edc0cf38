"""`ccl average`, which averages checkpoints."""

import argparse
from pathlib import Path

from ..errors import CCLError, note
from .parser import Parser


def add_flags(parser: Parser) -> None:
    parser.description = "Average the models in the checkpoints named, or in the last N of a save folder."
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", metavar="PATH", help="checkpoints, or one save folder")
    add("--last", type=int, metavar="N", help="average the folder's last N checkpoints")
    add("--by", choices=("epoch", "update"), default="epoch", help="--last counts by this (default: %(default)s)")
    add("--out", required=True, type=Path, metavar="FILE", help="the checkpoint to write")


def run(args: argparse.Namespace) -> None:
    from ..workflows.average_checkpoints import average_checkpoints, last_checkpoints

    paths = args.inputs
    if args.last is not None and len(paths) == 1:
        paths = last_checkpoints(paths[0], args.last, args.by)
    elif args.last is not None or any(path.is_dir() for path in paths):
        raise CCLError("Give checkpoint files, or one save folder with --last N.")
    elif args.by != "epoch":
        note("--by chooses among a folder's checkpoints for --last, and is not used for files that are named.")
    average_checkpoints(paths, args.out)
    print(f"Wrote {args.out}, the mean of {', '.join(map(str, paths))}.")
