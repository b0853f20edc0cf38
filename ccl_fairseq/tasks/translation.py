"""Text translation, and the pairs that --ccl-drop-implausible leaves out of it."""

import functools
import logging
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.data import AppendTokenDataset, LanguagePairDataset, StripTokenDataset, TruncateDataset
from fairseq.data.data_utils import load_indexed_dataset
from fairseq.tasks import register_task
from fairseq.tasks.translation import TranslationConfig, TranslationTask

from ..compat.guards import task_folder
from ..core.batch_plan import ALIGNED_PARTS, TEXT_PARTS, BatchPlan
from ..data.alignment import Sentences
from ..data.augment.cipher import find_views
from ..data.filter.plausibility import can_judge, decoy_gains, find_threshold, pair_gains
from ..data.prepared_folder import rows_in_corpus
from ..data.slots import GLOSS_MARK
from ..errors import CCLError, exit_on_error
from ..files.atomic import write_text_atomically
from ..models.copying_start import can_start_copying, start_copying
from .datasets import CipherDataset
from .hook import CurriculumHook
from .text_stages import TextStages

logger = logging.getLogger(__name__)

IMPLAUSIBLE = "ccl_implausible.tsv"
_FEWEST_DECOYS = 25  # which a corpus of 200 pairs has


class Sieve:
    """Finds the training pairs that seem misaligned. It draws nothing, so all ranks and resumed runs agree."""

    def __init__(self, sides: list[Sentences]) -> None:
        self._gains, decoys = pair_gains(*sides), decoy_gains(*sides)
        if np.isfinite(decoys).sum() < _FEWEST_DECOYS or not can_judge(self._gains, decoys):
            raise CCLError(
                "The corpus is too small or too noisy to tell a right pair from a misaligned one; "
                "drop --ccl-drop-implausible."
            )
        self.kept = ~(self._gains < find_threshold(self._gains, decoys))
        logger.info("%d of %d pairs are left out as implausible.", (~self.kept).sum(), len(self.kept))

    def write_list(self, save_dir: Path, data_folder: Path | None) -> None:
        """Write the lines of the pairs that are left out, and their gains, into the save folder."""
        _, places = rows_in_corpus(data_folder, "train", len(self.kept))
        rows = (f"1\t{places[id] + 1}\t{self._gains[id]:.3f}\n" for id in np.flatnonzero(~self.kept).tolist())
        write_text_atomically(save_dir / IMPLAUSIBLE, "".join(["format\tline\tgain\n", *rows]))


@register_task("ccl_translation", dataclass=TranslationConfig)
class CCLTranslationTask(CurriculumHook, TranslationTask):
    """fairseq's translation task with the curriculum hook, and enciphered views for a criterion that needs them.

    Example:
        ```sh
        fairseq-train bin --user-dir ccl_fairseq --task ccl_translation --criterion ccl_rdrop ...
        ```
    """

    def build_model(self, *args: Any, **kwargs: Any) -> Any:
        """Build the model, ready to copy if the sources have glosses. A checkpoint's weights are loaded afterwards."""
        model = super().build_model(*args, **kwargs)
        if GLOSS_MARK in self.source_dictionary and self._ccl_text_stages.has_glosses and can_start_copying(model):
            start_copying(model)
        return model

    def load_dataset(self, split: str, *args: Any, **kwargs: Any) -> None:
        super().load_dataset(split, *args, **kwargs)
        # Decoding builds no criterion, and so needs no cipher data.
        if self._ccl_needs_ciphertexts:
            self.datasets[split] = self.with_cipher_views(split, self.datasets[split])

    @exit_on_error()
    def filter_indices_by_size(self, indices: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        indices = super().filter_indices_by_size(indices, dataset, *args, **kwargs)
        return indices[self.sieve.kept[indices]] if dataset is self._ccl_training_set and self.sieve else indices

    @functools.cached_property
    def sieve(self) -> Sieve | None:
        """The filter of misaligned training pairs under --ccl-drop-implausible, or None if that does not apply."""
        is_asked = self.ccl_settings is not None and self.ccl_settings.ccl_drop_implausible
        can_apply = is_asked and not self.obstacle_to_stage("drop_implausible")
        return Sieve(self._ccl_text_stages.unglossed_sides()) if can_apply else None

    def obstacle_to_stage(self, part: str) -> str | None:
        if part in (*ALIGNED_PARTS, "reversed") and self._ccl_needs_ciphertexts:
            return f"the {'targets' if part == 'reversed' else 'phrases'} have no ciphertexts"
        is_for_text = part in (*TEXT_PARTS, "drop_implausible")
        return self._ccl_text_stages.obstacle_to(part) if is_for_text else super().obstacle_to_stage(part)

    def staged_sample(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        is_staged = any(getattr(plan, part) for part in TEXT_PARTS)
        return self._ccl_text_stages.apply_plan(sample, plan) if is_staged else sample

    @functools.cached_property
    def _ccl_text_stages(self) -> TextStages:
        return TextStages(self)

    @property
    def _ccl_needs_ciphertexts(self) -> bool:
        return self.ccl_settings is not None and self._ccl_criterion.ccl_view.acts_on == "ciphertexts"

    @exit_on_error()
    def with_cipher_views(self, split: str, pairs: LanguagePairDataset) -> CipherDataset:
        """Return the split's pairs together with their prepared ciphertexts."""
        folder = task_folder(self.cfg)
        stems = find_views(folder, split, self.cfg.source_lang, self.cfg.target_lang)
        views = [load_indexed_dataset(str(stem), dataset_impl="mmap") for stem in stems]
        if len(views[0]) != len(pairs):
            raise CCLError(
                f"{split} has {len(pairs):,} pairs and {len(views[0]):,} ciphertexts, because fairseq added the files "
                f"{split}1.*; move those away, or join their text to the rest and run ccl prepare text again."
            )
        if self.cfg.truncate_source:
            end, limit = self.source_dictionary.eos(), self.cfg.max_source_positions - 1
            views = [AppendTokenDataset(TruncateDataset(StripTokenDataset(view, end), limit), end) for view in views]
        return CipherDataset(pairs, views)
