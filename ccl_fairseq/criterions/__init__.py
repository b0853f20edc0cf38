"""Importing this package registers the criterions with fairseq."""

from .. import compat  # noqa: F401
from .base import CCLCipherDAugCriterion as CCLCipherDAugCriterion
from .base import CCLFrameMaskCriterion as CCLFrameMaskCriterion
from .base import CCLRDropCriterion as CCLRDropCriterion
from .base import ConsistencyCriterion as ConsistencyCriterion
from .base import ConsistencyCriterionConfig as ConsistencyCriterionConfig
