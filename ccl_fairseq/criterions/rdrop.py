"""R-Drop, the paper's Model CL."""

from typing import Any

from fairseq.criterions import register_criterion

from .base import ConsistencyCriterion, ConsistencyCriterionConfig, NetInput


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_rdrop", dataclass=ConsistencyCriterionConfig)
class CCLRDropCriterion(ConsistencyCriterion):
    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        """The same input twice: dropout alone sets the views apart."""
        return sample["net_input"], sample["net_input"]
