"""What the kinds of `ccl prepare` share."""

import argparse
from pathlib import Path

from ..data.folder import FILTERED_LINES


def add_output(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER", help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a folder that ccl prepare made before")


def print_filtered(reasons: dict[str, int], out: Path) -> None:
    for reason, count in reasons.items():
        print(f"  filtered {count:,}: {reason}; see {out / FILTERED_LINES}")
