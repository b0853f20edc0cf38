"""Curriculum Consistency Learning (Liu et al., EMNLP 2024) as a fairseq plugin."""

import sys
from typing import TYPE_CHECKING

import lazy_loader

__version__ = "0.1.0"

if TYPE_CHECKING:
    from .data.images.image_lists import Caption as Caption
    from .workflows.translate.translator import Translator as Translator
else:
    _NAMES = {"workflows.translate.translator": ["Translator"], "data.images.image_lists": ["Caption"]}
    __getattr__, __dir__, __all__ = lazy_loader.attach(__name__, [], _NAMES)

# Under --user-dir fairseq is always loaded first. Everyone else is spared its import.
if "fairseq" in sys.modules:
    from . import tasks  # noqa: F401
