"""`ccl install-comet`, which builds the environment for `ccl score --comet`."""

import argparse

from ..evaluation.scores.comet import install_comet
from .parser import Parser


def add_flags(parser: Parser) -> None:
    parser.description = "Install unbabel-comet into $CCL_COMET_ENV, by default ~/.cache/ccl-fairseq/comet."
    parser.add_argument("--torch", metavar="REQUIREMENT", help="such as torch==2.13.0 (default: the build in use)")


def run(args: argparse.Namespace) -> None:
    print(f"COMET is in {install_comet(args.torch)}; ccl score --comet will use it.")
