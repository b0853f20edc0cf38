"""R-Drop, the paper's Model CL."""

from fairseq.criterions import register_criterion

from .base import ConsistencyCriterion, ConsistencyCriterionConfig


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_rdrop", dataclass=ConsistencyCriterionConfig)
class CCLRDropCriterion(ConsistencyCriterion):
    """The same input twice, which dropout alone sets apart. With --ccl-view, that view changes the second too.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_rdrop --dropout 0.3 ...
        ```
    """
