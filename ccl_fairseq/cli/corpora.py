"""The flags that several commands share: how to read a corpus, and which model to start from."""

import argparse
import codecs
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.settings import flag
from ..data.options import FEATURE_MODEL, Layout
from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError
from ..workflows.train.choices import CHOICE_METADATA
from .parser import Parser, add_options

CORPUS_HELP = (
    "A CORPUS is a TSV, CSV, xlsx, JSON, TMX, XLIFF or gettext (.po) file, or the PREFIX of two files PREFIX.SOURCE "
    "and PREFIX.TARGET with one sentence a line. Any of them may be gzipped."
)


def add_encoding(parser: argparse.ArgumentParser) -> None:
    """Add the flag --encoding."""
    description = "the encoding of files that are not UTF-8, such as windows-1252"
    parser.add_argument("--encoding", type=_encoding_name, default="utf-8", metavar="NAME", help=description)


def _encoding_name(name: str) -> str:
    """Return Python's name for a text encoding, and refuse an unknown one."""
    try:
        "a".encode(name)
    except (LookupError, ValueError):
        raise argparse.ArgumentTypeError(f"{name!r} is no encoding; give one such as windows-1252") from None
    return codecs.lookup(name).name


def add_layout(parser: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read a corpus."""
    parser.add_argument(
        "--columns",
        metavar="SOURCE,TARGET",
        help="the two columns or keys to read, by name or by number from 1 (default: those named for the languages)",
    )
    parser.add_argument("--literal-quotes", action="store_true", help="a table's quotation marks are part of its text")
    add_encoding(parser)


def layout_of(args: argparse.Namespace) -> Layout:
    """Return the values of the flags of `add_layout`."""
    names = tuple(name.strip() for name in args.columns.split(",")) if args.columns is not None else None
    if names and (len(names) != 2 or names[0] == names[1] or not all(names)):
        raise CCLError(f"--columns takes the source's and the target's, as in 1,2 or src,tgt, not {args.columns!r}.")
    return Layout(names, args.literal_quotes)


def add_start(parser: Parser) -> None:
    """Add --from, --monolingual and the flags for a pretrained model and for speech."""
    parser.add_argument(
        "--from",
        dest="start",
        type=Path,
        metavar="MODEL",
        help="go on from a model of ccl train, or tune a pretrained translator: its folder, or its name on the hub",
    )
    parser.add_argument(
        "--monolingual", type=Path, metavar="FILE", help="target-language text to back-translate; repeatable"
    )
    add = parser.add_argument_group("for a pretrained model").add_argument
    add("--batch-size", metavar="N", help=f"{CHOICE_METADATA['batch_size']['help']} (default: chosen)")
    for name, metavar in (("lora_rank", "N"), ("add_language", "CODE")):  # also as ccl finetune spells them
        add(flag(name), f"--{name}", metavar=metavar, help=CHOICE_METADATA[name]["help"])
    speech = parser.add_argument_group("for speech", "A corpus is then a TSV or CSV table of clips.")
    add_options(speech, TableLayout, without=["literal_quotes"])
    description = f"the vision model that reads a table's column of photographs (default: {FEATURE_MODEL})"
    parser.add_argument("--image-model", metavar="NAME", help=description)
    parser.join_repeats("monolingual", "add_language")
    parser.refuse_repeats("start")


def read_input(args: argparse.Namespace, corpora: Any) -> tuple[Any, Any]:
    """Open the model of --from and read the corpora. Return the model and the splits."""
    from ..workflows.train.corpus_files import open_start

    start = open_start(args.start)
    table = TableLayout(args.audio_column, args.text_column, args.transcript_column, args.audio_root)
    return start, replace(corpora, table=table, image_model=args.image_model).read(start)
