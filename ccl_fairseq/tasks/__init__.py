"""Importing this package registers the tasks, the criterions, the optimiser and the architectures with fairseq.

It also puts the guards and validation BLEU in place, for stock tasks too.
"""

from .. import models  # noqa: F401
from ..compat import bleu, patching
from . import host, optimizer, provenance, validation_bleu
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask
from .speech import CCLSpeechToTextTask
from .translation import CCLTranslationTask

patching.guard_training(provenance.TrainingGuard)
patching.guard_inference(provenance.load_checked_models)
patching.guard_subword_flags(provenance.check_subword_flags)
patching.before_optimizer(optimizer.prepare_for_muon)
patching.resume_from(host.trained_weights)
bleu.score_validation_by(validation_bleu.find_scorer)

__all__ = ["CCLMultimodalTranslationTask", "CCLSpeechToTextTask", "CCLTranslationTask", "CurriculumHook"]
