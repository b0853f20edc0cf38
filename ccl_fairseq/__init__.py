"""Curriculum Consistency Learning (Liu et al., EMNLP 2024) as a fairseq plugin."""

import sys
from typing import TYPE_CHECKING, Any

from .moved import keep_old_names

if TYPE_CHECKING:
    from .workflows.translate import Translator as Translator

__version__ = "0.1.0"

keep_old_names()

# Under --user-dir fairseq is always loaded first. Everyone else is spared its import.
if "fairseq" in sys.modules:
    from . import tasks  # noqa: F401


def __getattr__(name: str) -> Any:
    if name != "Translator":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .workflows.translate import Translator

    return Translator
