"""`ccl export`, which writes a trained model for transformers or CTranslate2."""

import argparse
from pathlib import Path

from .parser import Parser
from .translate import add_model

_FORMS = ("transformers", "ctranslate2")


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Write a folder that works without fairseq and without this package: the weights, the tokeniser "
        "and a model card."
    )
    add_model(parser, "a folder of ccl train, a fairseq checkpoint or save folder, or a pretrained translator")
    parser.add_argument("--to", required=True, choices=_FORMS, help="the library that is to run it")
    parser.add_argument("--out", required=True, type=Path, metavar="DIR", help="the folder to write")
    parser.add_argument("--word-table", action="store_true", help="add the model's word table, with its rare words")
    parser.add_argument("--overwrite", action="store_true", help="replace a folder that ccl export wrote")


def run(args: argparse.Namespace) -> None:
    from ..workflows.export.job import export_model

    export_model(args.model, args.to, args.out, args.data, args.user_dir, args.overwrite, args.word_table)
    print(f"Wrote {args.out}. Its README.md shows how to use it.")
