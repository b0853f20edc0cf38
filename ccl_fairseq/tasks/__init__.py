"""Importing this package registers the tasks, the criterions and the architectures with fairseq."""

from .. import models  # noqa: F401
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask
from .speech import CCLSpeechToTextTask
from .translation import CCLTranslationTask

__all__ = ["CCLMultimodalTranslationTask", "CCLSpeechToTextTask", "CCLTranslationTask", "CurriculumHook"]
