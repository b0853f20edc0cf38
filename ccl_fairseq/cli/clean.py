"""`ccl clean`, which removes misaligned and untranslated pairs from a corpus."""

import argparse
import math

from ..data.options import TextOptions
from ..errors import CCLError
from .corpora import CORPUS_HELP, add_layout, layout_of
from .parser import Parser, values_given


def add_flags(parser: Parser) -> None:
    parser.description = (
        f"Write a corpus without its misaligned and untranslated pairs, and a list of those. {CORPUS_HELP}"
    )
    parser.allow_abbrev = False
    add = parser.add_argument
    add("corpora", nargs="*", default=[], metavar="CORPUS", help="the pairs to clean")
    add("--train", metavar="CORPUS", help="the same; repeatable")
    add("-s", "--source-lang", required=True, metavar="SOURCE", help="the source language, or several with commas")
    add("-t", "--target-lang", required=True, metavar="TARGET", help="the target language, or several with commas")
    add_layout(parser)
    add("--out", required=True, metavar="PREFIX", help="for PREFIX.SOURCE, PREFIX.TARGET and PREFIX.removed.tsv")
    add("--overwrite", action="store_true", help="replace earlier outputs even if edited, or made from other pairs")
    add("--threshold", type=float, metavar="GAIN", help="remove just the pairs that gain less (default: no fixed gain)")
    add("--keep-copies", action="store_true", help="keep untranslated pairs, as for two very close languages")
    parser.join_repeats("train", "source_lang", "target_lang")
    parser.refuse_repeats("out")


def run(args: argparse.Namespace) -> None:
    if not (names := list(dict.fromkeys([*args.corpora, *values_given(args, "train")]))):
        raise CCLError("There is nothing to clean; name a file of pairs, as in: ccl clean pairs.tsv -s en -t de ...")
    if args.threshold is not None and not math.isfinite(args.threshold):
        raise CCLError(f"--threshold must be a number such as 0.3, not {args.threshold}.")
    sources, targets = (",".join(values_given(args, side)).split(",") for side in ("source_lang", "target_lang"))
    every = list(dict.fromkeys((source.strip(), target.strip()) for source in sources for target in targets))
    directions = [(source, target) for source, target in every if source != target] or every
    for direction in directions:
        TextOptions(*direction).check()
    if args.columns and directions[1:]:
        raise CCLError("--columns names one source and one target; for several, name the columns by language.")
    from ..workflows.clean import clean_corpus

    choices = {name: getattr(args, name) for name in ("threshold", "keep_copies", "overwrite")}
    clean_corpus(names, directions, layout_of(args), args.out, **choices)
