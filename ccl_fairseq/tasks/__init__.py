"""Importing this package registers the tasks, the criterions, the optimiser and the architectures with fairseq.

It also puts the guards and validation BLEU in place, for stock tasks too.
"""

from .. import models  # noqa: F401
from ..compat import bleu, loading
from . import optimizer, provenance, run, validation_bleu
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask
from .speech import CCLSpeechToTextTask
from .translation import CCLTranslationTask

loading.watch_training(provenance.TrainingGuard)
loading.watch_inference(provenance.check_loaded_model)
loading.watch_subword_flags(provenance.check_subword_flags)
loading.before_optimizer(optimizer.prepare_for_muon)
loading.resume_from(run.trained_weights)
bleu.score_validation_by(validation_bleu.find_scorer)

__all__ = ["CCLMultimodalTranslationTask", "CCLSpeechToTextTask", "CCLTranslationTask", "CurriculumHook"]
