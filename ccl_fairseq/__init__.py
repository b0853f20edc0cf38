"""Curriculum Consistency Learning (Liu et al., EMNLP 2024) as a fairseq plugin."""

import sys

from .moved import keep_old_names

__version__ = "0.1.0"

keep_old_names()

# Under --user-dir fairseq is always loaded first. Everyone else is spared its import.
if "fairseq" in sys.modules:
    from . import tasks  # noqa: F401
