"""Importing this package registers the criterions with fairseq."""

from .. import compat  # noqa: F401
from .base import ConsistencyCriterion, ConsistencyCriterionConfig
from .methods import CCLCipherDAugCriterion, CCLFrameMaskCriterion, CCLRDropCriterion

__all__ = [
    "CCLCipherDAugCriterion",
    "CCLFrameMaskCriterion",
    "CCLRDropCriterion",
    "ConsistencyCriterion",
    "ConsistencyCriterionConfig",
]
