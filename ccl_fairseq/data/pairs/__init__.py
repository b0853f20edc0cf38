"""Sentence pairs from parallel files, tables, TMX and JSON."""

from .reading import Corpora, Pair, is_prefix, read_pairs, tidy
from .sides import Direction

__all__ = ["Corpora", "Direction", "Pair", "is_prefix", "read_pairs", "tidy"]
