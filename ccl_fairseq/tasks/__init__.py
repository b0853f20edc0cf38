"""Importing this package registers the tasks, the criterions and the architectures with fairseq.

It also puts the guards and validation BLEU in place, for stock tasks too.
"""

from .. import models  # noqa: F401
from ..compat import bleu, loading, trained_weights
from . import guards, run, validation_bleu
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask
from .speech import CCLSpeechToTextTask
from .translation import CCLTranslationTask

loading.watch_training(guards.TrainingGuard)
loading.watch_inference(guards.check_loaded_model)
loading.watch_subword_flags(guards.check_subword_flags)
trained_weights.resume_from(run.trained_weights)
bleu.score_validation_by(validation_bleu.find_scorer)

__all__ = ["CCLMultimodalTranslationTask", "CCLSpeechToTextTask", "CCLTranslationTask", "CurriculumHook"]
