"""Refusing a model and data that do not belong together, and a save folder that is not fit to train in.

MERGED: The facts about a task's data that go into a checkpoint's record. None depends on where the data lies.
"""

import itertools
import logging
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.data import BaseWrapperDataset, ConcatDataset
from fairseq.data.audio import speech_to_text_dataset
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.tasks.translation import TranslationTask

from ..compat.saving import mend_last_and_best, peek
from ..criterions import ConsistencyCriterion
from ..data.folder import BPE_CODES, SUBWORD_MODEL, read_manifest
from ..data.images.names import image_id, image_list
from ..data.provenance import (
    OF_A_MODEL,
    REMEDIES,
    Facts,
    Record,
    as_entry,
    check_agreement,
    difference,
    digest_of_files,
    digest_of_texts,
    evenly_spaced,
    record_in,
    refuse,
)
from ..data.subwords.sentence_pieces import read_sentence_pieces
from ..errors import CCLError
from ..files.lines import read_entries, read_lines
from ..files.lock import hold_folder
from .datasets import CipherDataset, ImageDataset
from .hook import CurriculumHook
from .multimodal import CCLMultimodalTranslationTask

SUBWORDS = "subword model"
_SAMPLED_INPUTS, _SAMPLED_VALUES = 64, 8


def describe_inputs(task: Any) -> Record:
    """What a model must find again wherever it is used. Empty under a task that is not ours to judge."""
    if not isinstance(task, TranslationTask | SpeechToTextTask | CurriculumHook):
        return {}
    record: Record = {"vocabulary": dict(_dictionaries(task))}
    if isinstance(task, TranslationTask):
        folder = _folder(task)
        record["languages"] = {"direction": f"{task.cfg.source_lang}-{task.cfg.target_lang}"}
        if manifest := read_manifest(folder):
            record["languages"]["source prefix"] = repr(manifest.get("source_prefix") or "")
        record["vocabulary"] |= describe_subwords(folder / SUBWORD_MODEL, folder / BPE_CODES)
    if isinstance(task, CCLMultimodalTranslationTask):
        record["features"] = {"kind of image features": task.kind_of_features()}
    if isinstance(task, SpeechToTextTask):
        record["vocabulary"] |= describe_subwords(task.data_cfg.bpe_tokenizer.get("sentencepiece_model"), None)
        record["features"] = {"kind of speech input": _kind_of_speech(task.data_cfg)}
    return record


def describe_subwords(sentencepiece_model: str | Path | None, bpe_codes: str | Path | None) -> Facts:
    # By its pieces, since a model's bytes also hold the settings of the library that wrote it.
    if sentencepiece_model and Path(sentencepiece_model).is_file():
        return {SUBWORDS: digest_of_texts(read_sentence_pieces(Path(sentencepiece_model)).pieces)}
    if bpe_codes and Path(bpe_codes).is_file():
        return {SUBWORDS: digest_of_texts(read_lines(Path(bpe_codes)))}
    return {}


def describe_split(task: Any, split: str, role: str, combined: bool = False) -> Facts:
    """The content and order of a loaded split. `role` is "training" or "validation"."""
    layers, facts = list(_layers(task.datasets.get(split))), Facts()
    if isinstance(task, TranslationTask) and (files := list(_text_files(task, split, combined))):
        facts[f"{role} set"] = digest_of_files(files)
    if clips := [each for each in layers if isinstance(each, speech_to_text_dataset.SpeechToTextDataset)]:
        rows = (row for part in clips for row in zip(part.n_frames, part.tgt_texts or (), strict=False))
        facts[f"{role} set"] = digest_of_texts(f"{frames} {text}" for frames, text in rows)
        paths = [path for part in clips for path in part.audio_paths]
        facts[f"set of {role} recordings"] = _sample(_audio(paths[index], clips[0].cfg) for index in _some(paths))
    for layer in layers:
        if isinstance(layer, CipherDataset):
            manifest = read_manifest(_folder(task)) or {}
            facts["cipher or set of keys"] = digest_of_texts(
                map(str, [*manifest["cipher_keys"], *manifest["cipher"]["rings"]])
            )
        if isinstance(layer, ImageDataset):
            if (names := image_list(_folder(task), split)).is_file():
                facts[f"list of {role} images"] = digest_of_texts(map(image_id, read_entries(names)))
            images = (layer.images.regions(layer.order[index]) for index in _some(layer.order))
            facts[f"set of {role} images or their features"] = _sample(image.features for image in images)
    return facts


def _folder(task: Any) -> Path:
    return Path(utils.split_paths(task.cfg.data)[0])


def _dictionaries(task: Any) -> Iterator[tuple[str, str]]:
    for side in ("target", "source"):
        try:
            dictionary = getattr(task, f"{side}_dictionary")
        except NotImplementedError:
            continue
        if dictionary is not None:  # its counts differ from corpus to corpus, and no model reads them
            yield f"dictionary for the {side}", digest_of_texts(dictionary.symbols)


def _kind_of_speech(data_cfg: Any) -> str:
    if data_cfg.use_audio_input:
        return f"waveforms at {data_cfg.use_sample_rate} Hz"
    # Augmentation may change from run to run; normalisation may not.
    tables = (data_cfg.config.get(key) or {} for key in ("transforms", "feature_transforms"))
    names = {name for table in tables for names in table.values() for name in names or () if "cmvn" in name}
    return f"{data_cfg.input_feat_per_channel} filterbanks with {' and '.join(sorted(names)) or 'no normalisation'}"


def _text_files(task: Any, split: str, combined: bool) -> Iterator[Path]:
    """Those that fairseq reads, the source's first."""
    langs = (task.cfg.source_lang, task.cfg.target_lang)
    for number in itertools.count() if combined else [0]:
        stems = (_folder(task) / f"{split}{number or ''}.{'-'.join(pair)}" for pair in (langs, langs[::-1]))
        named = ([Path(f"{stem}.{lang}{end}") for lang in langs for end in ("", ".idx", ".bin")] for stem in stems)
        if not (found := next(filter(None, (list(filter(Path.is_file, paths)) for paths in named)), None)):
            return
        yield from found


def _layers(dataset: Any) -> Iterator[Any]:
    yield dataset
    if isinstance(dataset, BaseWrapperDataset):
        yield from _layers(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _layers(part)


def _audio(path: str, data_cfg: Any) -> Any:
    return speech_to_text_dataset.get_features_or_waveform(path, data_cfg.use_audio_input, data_cfg.use_sample_rate)


def _some(items: Any) -> list[int]:
    return evenly_spaced(len(items), _SAMPLED_INPUTS)


def _sample(arrays: Iterable[Any]) -> list[float]:
    """Features can take hundreds of gigabytes and differ by rounding, so a few values stand for them."""
    return [float(flat[index]) for flat in map(np.ravel, arrays) for index in evenly_spaced(len(flat), _SAMPLED_VALUES)]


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
