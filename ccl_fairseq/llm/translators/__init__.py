"""Pretrained translators, each given its text or speech in the form that it was trained on."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .loading import is_translator, load_translator
    from .training import tune_translator
    from .translator import Translator

__all__ = ["Translator", "is_translator", "load_translator", "tune_translator"]
_MODULES = dict(zip(__all__, ("translator", "loading", "loading", "training"), strict=True))


def __getattr__(name: str) -> Any:
    """On demand, since importing the Trainer takes seconds."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
