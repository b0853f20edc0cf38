"""`ccl features`."""

import argparse
from pathlib import Path
from typing import Any

from ..core.settings import from_mapping
from ..data.options import FeatureOptions


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "features",
        help="turn photographs into region features",
        description="Write a grid of region features for each image. After an interruption, run it again to go on.",
    )
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="IMAGE_DIR", help="searched at any depth for JPEG, PNG and WebP files")
    add("--out", required=True, type=Path, metavar="FILE.h5", help="the file to write")
    add("--model", metavar="NAME", help="a Hugging Face vision model, or its folder (default: %(default)s)")
    add("--regions", type=int, metavar="N", help="cells in the grid, a square number (default: %(default)s)")
    add("--flip", action="store_true", help="also store the mirrored image's features, for ccl_cipherdaug")
    add("--batch-size", type=int, metavar="N", help="images at a time (default: %(default)s)")
    add("--cpu", action="store_true", help="use no GPU")
    add("--overwrite", action="store_true", help="replace an existing --out")
    parser.set_defaults(run=_run, **vars(FeatureOptions()))


def _run(args: argparse.Namespace) -> None:
    from ..data.images.extraction import extract_features

    options = from_mapping(FeatureOptions, vars(args))
    report = extract_features(args.folders, args.out, options)
    if report.other_files:
        print(f"Passed over {len(report.other_files):,} files of other kinds, such as {report.other_files[0]}.")
    if report.reused:
        print(f"{report.reused:,} images were done by an earlier run.")
    print(f"Wrote {args.out}: {report.images:,} images of {options.regions} regions{', also mirrored' * options.flip}.")
