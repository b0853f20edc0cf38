"""Importing this package registers the criterions with fairseq."""

from .. import compat  # noqa: F401
from .base import ConsistencyCriterion, ConsistencyCriterionConfig
from .cipherdaug import CCLCipherDAugCriterion
from .framemask import CCLFrameMaskCriterion
from .rdrop import CCLRDropCriterion

__all__ = [
    "CCLCipherDAugCriterion",
    "CCLFrameMaskCriterion",
    "CCLRDropCriterion",
    "ConsistencyCriterion",
    "ConsistencyCriterionConfig",
]
