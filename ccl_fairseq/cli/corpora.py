"""What the commands that read sentence pairs share."""

import argparse

from ..data.options import Layout
from ..errors import CCLError

CORPUS_HELP = (
    "A CORPUS is a TSV, CSV, TMX or JSON lines file, or the PREFIX of two files PREFIX.SOURCE and PREFIX.TARGET "
    "with one sentence a line. Any of them may be gzipped."
)


def add_layout(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--columns",
        metavar="SOURCE,TARGET",
        help="the two columns or keys to read, by name or by number from 1 (default: those named for the languages)",
    )
    parser.add_argument("--literal-quotes", action="store_true", help="a table's quotation marks are part of its text")


def layout_of(args: argparse.Namespace) -> Layout:
    if args.columns is None:
        return Layout(None, args.literal_quotes)
    names = [name.strip() for name in args.columns.split(",")]
    if len(names) != 2 or names[0] == names[1] or not all(names):
        raise CCLError(f"--columns takes the source's and the target's, as in 1,2 or src,tgt, not {args.columns!r}.")
    return Layout((names[0], names[1]), args.literal_quotes)
