"""`ccl features`, which extracts region features from photographs."""

import argparse
from pathlib import Path

from ..data.options import FEATURE_MODEL, REGIONS
from .parser import Parser


def add_flags(parser: Parser) -> None:
    parser.description = "Write a grid of region features for each image. After an interruption, run it again to go on."
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="IMAGE_DIR", help="searched at any depth for JPEG, PNG and WebP files")
    add("--out", required=True, type=Path, metavar="FILE.h5", help="the file to write")
    add("--model", metavar="NAME", help="a Hugging Face vision model, or its folder (default: %(default)s)")
    add("--regions", type=int, metavar="N", help="cells in the grid, a square number (default: %(default)s)")
    add("--flip", action="store_true", help="also store the mirrored image's features, for ccl_cipherdaug")
    add("--batch-size", type=int, metavar="N", help="images at a time (default: %(default)s)")
    add("--cpu", action="store_true", help="use no GPU")
    add("--overwrite", action="store_true", help="replace an existing --out")
    parser.set_defaults(model=FEATURE_MODEL, regions=REGIONS, batch_size=32)


def run(args: argparse.Namespace) -> None:
    from ..data.images.extraction import extract_features

    choices = {name: getattr(args, name) for name in ("flip", "batch_size", "cpu", "overwrite")}
    extract_features(args.folders, args.out, args.model, args.regions, **choices)
