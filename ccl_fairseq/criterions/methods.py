"""R-Drop, the paper's Model CL.

MERGED: CipherDAug, the paper's Data CL for text.

MERGED: Frame masking, the paper's Data CL for speech.
"""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion

from ..core.settings import setting
from ..core.views import FrameMaskView
from ..errors import CCLError, exit_on_error
from .base import ConsistencyCriterion, ConsistencyCriterionConfig
from .inputs import NetInput, two_inputs


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_rdrop", dataclass=ConsistencyCriterionConfig)
class CCLRDropCriterion(ConsistencyCriterion):
    """The same input twice, which dropout alone sets apart. With --ccl-view, that view changes the second too.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_rdrop --dropout 0.3 ...
        ```
    """


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_cipherdaug", dataclass=ConsistencyCriterionConfig)
class CCLCipherDAugCriterion(ConsistencyCriterion):
    """The second view is the source's ciphertext, under a key drawn for each sentence. An image is mirrored.

    Example:
        ```sh
        ccl prepare text --train train --valid val -s en -t de --cipher-keys 1 2 --out bin
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_cipherdaug ...
        ```
    """

    own_view = "cipher"


@dataclass
class FrameMaskConfig(ConsistencyCriterionConfig):
    ccl_mask_prob: float = setting(0.01, "chance that a frame is zeroed in the second view")


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_framemask", dataclass=FrameMaskConfig)
class CCLFrameMaskCriterion(ConsistencyCriterion):
    """The second view is the speech with some of its frames zeroed.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_speech_to_text --criterion ccl_framemask ...
        ```
    """

    own_view = "framemask"

    @exit_on_error()
    def __init__(self, cfg: FrameMaskConfig, task: Any) -> None:
        if not 0 < cfg.ccl_mask_prob < 1:
            raise CCLError(f"--ccl-mask-prob must lie between 0 and 1, not {cfg.ccl_mask_prob}.")
        super().__init__(cfg, task)
        if self.settings.ccl_strength is not None and cfg.ccl_mask_prob != FrameMaskConfig.ccl_mask_prob:
            raise CCLError("--ccl-strength would replace --ccl-mask-prob; drop one.")
        self.mask_prob = self.settings.ccl_strength or cfg.ccl_mask_prob

    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        return two_inputs(FrameMaskView(self.mask_prob), sample)
