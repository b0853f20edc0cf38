"""Refusing a model and data that do not belong together, and a save folder that is not fit to train in."""

import logging
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager

from ..compat.damage import mend_last_and_best, peek
from ..criterions import ConsistencyCriterion
from ..data.digests import digest_of_texts
from ..data.provenance import (
    OF_A_MODEL,
    REMEDIES,
    Facts,
    Record,
    as_entry,
    check_agreement,
    difference,
    record_in,
    refuse,
)
from ..errors import CCLError
from ..run_lock import hold_folder
from .describing import describe_inputs, describe_split, describe_subwords
from .hook import CurriculumHook

logger = logging.getLogger(__name__)

# The flags by which fairseq's speech models start from a part of another, and what that part must find again.
_PRETRAINED_PARTS = {"load_pretrained_encoder_from": "features", "load_pretrained_decoder_from": "vocabulary"}


class TrainingGuard:
    """The first rank does the work, as it alone opens and writes checkpoints."""

    def __init__(self, trainer: Any) -> None:
        self._cfg, self._task, self._criterion = trainer.cfg, trainer.task, trainer.get_criterion()
        self._suffix = trainer.checkpoint_suffix or ""
        self._record: Record = {}
        self._resumed: Record = {}
        self._resumed_from: Path | None = None
        _on_first_rank(self._claim_folder)

    def before_weights(self, path: Path, resets_optimizer: bool) -> None:
        _on_first_rank(lambda: self._check_model(path, resets_optimizer))

    def after_data(self) -> None:
        _on_first_rank(self._check_data)

    def entries(self) -> dict[str, Any]:
        return as_entry(self._record)

    @property
    def _has_curriculum(self) -> bool:
        return isinstance(self._task, CurriculumHook) and isinstance(self._criterion, ConsistencyCriterion)

    def _claim_folder(self) -> None:
        options = self._cfg.checkpoint
        writes_nothing = options.no_save and not isinstance(self._task, CurriculumHook)
        if writes_nothing or PathManager.path_requires_pathmanager(options.save_dir):
            return
        hold_folder(Path(options.save_dir))
        if options.restore_file == "checkpoint_last.pt":
            mend_last_and_best(Path(options.save_dir), self._suffix)

    def _check_model(self, path: Path, resets_optimizer: bool) -> None:
        self._record, options = describe_inputs(self._task), self._cfg.checkpoint
        if not path.is_file():
            for name, aspect in _PRETRAINED_PARTS.items():
                if (part := getattr(self._cfg.model, name, None)) and Path(part).is_file():
                    check_agreement(part, record_in(peek(Path(part)), part), self._record, [aspect])
            return
        trained_on = record_in(peek(path), path)
        if self._record and not trained_on:
            logger.warning("%s does not record its data, so nothing checks that it belongs with this data.", path)
            if options.best_checkpoint_metric == "bleu" and not (resets_optimizer or options.reset_meters):
                logger.warning("Its best BLEU is fairseq's own, which may differ from ours; --reset-meters forgets it.")
        if resets_optimizer and (options.reset_dataloader or options.finetune_from_model):  # a new run
            check_agreement(path, trained_on, self._record, ["vocabulary", "features"])
            if found := difference(trained_on, self._record, "languages"):
                logger.warning("This run starts from %s, which was trained with another %s.", path, found)
            return
        check_agreement(path, trained_on, self._record, OF_A_MODEL)
        self._resumed_from, self._resumed = path, trained_on
        if resets_optimizer:  # a new curriculum reads its file anew
            self._resumed.pop("difficulty", None)

    def _check_data(self) -> None:
        if not self._record:
            return
        options = self._cfg.dataset
        self._record["data"] = describe_split(self._task, options.train_subset, "training", combined=True)
        if not options.disable_validation:  # the first subset is the one that chooses the best checkpoint
            first, combined = options.valid_subset.split(",")[0], bool(options.combine_valid_subsets)
            self._record["validation"] = describe_split(self._task, first, "validation", combined)
        self._record["difficulty"] = self._describe_difficulty_file()
        # These flags say that what the checkpoint knows of that data is not wanted. A curriculum would keep it.
        resets = self._cfg.checkpoint
        meant = {"data": resets.reset_dataloader and not self._has_curriculum, "validation": resets.reset_meters}
        for aspect in ("data", "validation", "difficulty"):
            if not meant.get(aspect):
                check_agreement(self._resumed_from, self._resumed, self._record, [aspect])
            elif found := difference(self._resumed, self._record, aspect):
                logger.warning("This run goes on from %s, which had another %s.", self._resumed_from, found)
        self._record["difficulty"] |= self._resumed.get("difficulty", {})

    def _describe_difficulty_file(self) -> Facts:
        if not self._has_curriculum:
            return {}
        settings = self._criterion.settings
        if not settings.ccl_difficulty_file or not Path(settings.ccl_difficulty_file).is_file():
            return {}  # a resumed run does without it
        scores = self._task.fixed_difficulty(settings, self._task.dataset(self._cfg.dataset.train_subset))
        return {"--ccl-difficulty-file": digest_of_texts(map(repr, scores.tolist()))}


def check_loaded_model(path: Path, checkpoint: dict[str, Any], task: Any, error: RuntimeError | None) -> None:
    """For decoding and scoring. `error` is why the weights did not load."""
    if (trained_on := record_in(checkpoint, path)) and task is not None:
        check_agreement(path, trained_on, describe_inputs(task), OF_A_MODEL)
    # With no task to ask, or no record, only the sizes tell. In an ensemble they do not tell whose they are.
    if (task is None or not trained_on) and re.search(r"size mismatch for \S*embed_tokens", str(error)):
        raise CCLError(f"The model was trained with another dictionary, of another size; {REMEDIES['vocabulary']}.")


def check_subword_flags(task: Any, flags: Any) -> None:
    model, codes = getattr(flags, "sentencepiece_model", None), getattr(flags, "bpe_codes", None)
    if difference(describe_inputs(task), {"vocabulary": describe_subwords(model, codes)}, "vocabulary"):
        refuse("vocabulary", f"{model or codes} is not the data's subword model", "give the one in the data's folder")


def _on_first_rank(work: Callable[[], None]) -> None:
    """A refusal stops every rank, or the others would wait for the first for ever."""
    refusal = None
    if distributed_utils.get_global_rank() == 0:
        try:
            work()
        except CCLError as error:
            refusal = str(error)
    if (group := distributed_utils.get_global_group()) is not None:
        refusal = distributed_utils.broadcast_object(refusal, 0, group)
    if refusal is not None:
        raise CCLError(refusal)
