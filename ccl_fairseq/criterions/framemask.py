"""Frame masking, the paper's Data CL for speech."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch.nn.functional import pad

from ..core.settings import setting
from ..core.views import draw_mask
from ..errors import CCLError, exit_on_error
from .base import ConsistencyCriterion, ConsistencyCriterionConfig, NetInput

# A wav2vec 2.0 frame. Zeroing single samples would change next to nothing.
SAMPLES_A_FRAME = 320


@dataclass
class FrameMaskConfig(ConsistencyCriterionConfig):
    ccl_mask_prob: float = setting(0.01, "chance that a frame is zeroed in the second view")


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_framemask", dataclass=FrameMaskConfig)
class CCLFrameMaskCriterion(ConsistencyCriterion):
    @exit_on_error()
    def __init__(self, cfg: FrameMaskConfig, task: Any) -> None:
        if not 0 < cfg.ccl_mask_prob < 1:
            raise CCLError(f"--ccl-mask-prob must lie between 0 and 1, not {cfg.ccl_mask_prob}.")
        super().__init__(cfg, task)
        self.mask_prob = cfg.ccl_mask_prob

    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        """The speech, and the same with some of its frames zeroed."""
        net_input = sample["net_input"]
        speech, lengths = net_input["src_tokens"], net_input["src_lengths"]
        if not speech.is_floating_point():
            with exit_on_error():
                raise CCLError("ccl_framemask masks speech, and this task's source is text; use --criterion ccl_rdrop.")
        size = SAMPLES_A_FRAME if speech.dim() == 2 else 1
        frames = (lengths // size).clamp(min=1)
        is_real = torch.arange(max(1, speech.shape[1] // size), device=speech.device) < frames[:, None]
        masked = draw_mask(is_real, self.mask_prob).repeat_interleave(size, 1)
        masked = pad(masked, (0, speech.shape[1] - masked.shape[1]))
        second = speech.masked_fill(masked if speech.dim() == 2 else masked[..., None], 0)
        return net_input, {**net_input, "src_tokens": second}
