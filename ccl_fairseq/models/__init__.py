"""Importing this package registers the architectures with fairseq."""

from . import multimodal_transformer, speech_transformer, speechut, vl_t5  # noqa: F401
