"""CipherDAug, the paper's Data CL for text."""

from fairseq.criterions import register_criterion

from .base import ConsistencyCriterion, ConsistencyCriterionConfig
from .inputs import CIPHER_KEY, FLIPPED_KEY

__all__ = ["CIPHER_KEY", "FLIPPED_KEY", "CCLCipherDAugCriterion"]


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
