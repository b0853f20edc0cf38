"""CipherDAug, the paper's Data CL for text."""

from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor
from torch.nn.functional import pad

from ..errors import CCLError, exit_on_error
from .base import ConsistencyCriterion, ConsistencyCriterionConfig, NetInput

# Where a batch keeps its ciphertexts and mirrored images: outside net_input, all of which goes to the encoder.
CIPHER_KEY, FLIPPED_KEY = "cipher", "flipped"


# fairseq checks the class name on resume, so it is part of the checkpoint format.
@register_criterion("ccl_cipherdaug", dataclass=ConsistencyCriterionConfig)
class CCLCipherDAugCriterion(ConsistencyCriterion):
    @exit_on_error()
    def __init__(self, cfg: ConsistencyCriterionConfig, task: Any) -> None:
        if not hasattr(task, "with_cipher_views"):
            raise CCLError(f"{type(task).__name__} does not load enciphered views; use --task ccl_translation.")
        super().__init__(cfg, task)

    def two_views(self, sample: dict[str, Any]) -> tuple[NetInput, NetInput]:
        """The source, and its ciphertext under a key drawn for each sentence. An image is mirrored."""
        plain, cipher = sample["net_input"], sample[CIPHER_KEY]
        keys, sentences = cipher["src_lengths"].shape
        device = cipher["src_lengths"].device
        chosen = (torch.randint(keys, (sentences,), device=device), torch.arange(sentences, device=device))
        lengths = cipher["src_lengths"][chosen]
        # Asking a GPU for the longest would make the host wait for it.
        longest = int(lengths.max()) if lengths.is_cpu else cipher["src_tokens"].shape[-1]
        width = max(plain["src_tokens"].shape[1], longest)
        width += -width % self.task.cfg.required_seq_len_multiple
        enciphered = {"src_tokens": self._fit(cipher["src_tokens"][chosen], width), "src_lengths": lengths}
        return (
            {**plain, "src_tokens": self._fit(plain["src_tokens"], width)},
            {**plain, **enciphered, **sample.get(FLIPPED_KEY, {})},
        )

    def _fit(self, tokens: Tensor, width: int) -> Tensor:
        """Add padding on the source's side, or take away what only another key needed."""
        extra = width - tokens.shape[1]
        sides = (extra, 0) if self.task.cfg.left_pad_source else (0, extra)
        return pad(tokens, sides, value=self.task.source_dictionary.pad())
