"""Importing this package registers the tasks, the criterions, the optimiser and the architectures with fairseq.

It also puts the guards and validation BLEU in place, for stock tasks too.
"""

from .. import models  # noqa: F401
from ..compat import bleu, guards  # noqa: F401
from . import optimizer  # noqa: F401
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask
from .speech import CCLSpeechToTextTask
from .translation import CCLTranslationTask

__all__ = ["CCLMultimodalTranslationTask", "CCLSpeechToTextTask", "CCLTranslationTask", "CurriculumHook"]
