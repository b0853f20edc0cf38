"""From parsed flags to the dataclass that a command's work takes."""

import argparse
from dataclasses import fields
from typing import Any


def from_args(kind: Any, args: argparse.Namespace) -> Any:
    return kind(**{option.name: getattr(args, option.name) for option in fields(kind)})
