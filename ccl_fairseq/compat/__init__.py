"""Repairs to fairseq, which apply when this package is imported. Nothing outside it patches fairseq."""

from . import audio_loading, bf16, checkpoints, deadline, launching, overhead, runtime, saving, untrusted  # noqa: F401
