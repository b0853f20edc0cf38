"""`ccl score`, and `ccl install-comet` for its --comet."""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

from ..evaluation.comet import DEFAULT_MODEL, install_comet


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "score",
        help="BLEU, chrF and COMET, with significance",
        description="Score translations. Several systems are compared with the first by paired bootstrap.",
    )
    add = parser.add_argument
    add("hypotheses", type=Path, nargs="+", metavar="HYP", help="a sentence a line, or fairseq-generate's output")
    add("--ref", required=True, type=Path, action="append", help="the reference; repeat it for several")
    add("-l", "--language-pair", required=True, metavar="SRC-TGT", help="such as en-de; it chooses the tokeniser")
    add("--src", type=Path, help="the source text, which COMET needs")
    add("--lowercase", action="store_true", help="ignore case in BLEU and chrF")
    add("--compound-split", action="store_true", help="add the tokenised, compound-split BLEU of IWSLT14 papers")
    add("--tokenize", metavar="NAME", help="another of sacreBLEU's tokenisers than the language's")
    add("--comet", nargs="?", const=DEFAULT_MODEL, metavar="MODEL", help="add COMET: %(const)s, or this name or path")
    add("--json", action="store_true", help="print a list with an object for each system, unrounded")
    parser.set_defaults(run=_run)

    install = commands.add_parser(
        "install-comet",
        help="build the environment that ccl score --comet runs in",
        description="Install unbabel-comet into $CCL_COMET_ENV, by default ~/.cache/ccl-fairseq/comet.",
    )
    install.set_defaults(run=lambda _: print(f"COMET is in {install_comet()}; ccl score --comet will use it."))


def _run(args: argparse.Namespace) -> None:
    from ..evaluation.score import score_files
    from ..evaluation.table import as_records, as_table

    scores = score_files(
        args.hypotheses,
        args.ref,
        args.language_pair,
        source=args.src,
        lowercase=args.lowercase,
        tokenizer=args.tokenize,
        compound_split=args.compound_split,
        comet_model=args.comet,
    )
    for note in dict.fromkeys(note for notes in scores.notes for note in notes):
        print(f"ccl: note: {note}", file=sys.stderr)
    print(json.dumps(as_records(scores), indent=2) if args.json else as_table(scores))
