"""Importing this package registers the architectures with fairseq."""

from .multimodal_transformer import MultimodalTransformerModel
from .speechut import SpeechUTModel
from .vl_t5 import VLT5Model

__all__ = ["MultimodalTransformerModel", "SpeechUTModel", "VLT5Model"]
