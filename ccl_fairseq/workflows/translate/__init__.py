"""Translating a user's lines or recordings with a trained model."""

from .translator import Translator

__all__ = ["Translator"]
