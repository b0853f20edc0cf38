"""Describing a task's data for a checkpoint's record, and refusing a model and data that do not belong together."""

import inspect
import itertools
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from fairseq import checkpoint_utils, utils
from fairseq.data import BaseWrapperDataset, ConcatDataset
from fairseq.data.audio.speech_to_text_dataset import SpeechToTextDataset, get_features_or_waveform
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.tasks import FairseqTask
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.tasks.translation import TranslationTask
from fairseq.trainer import Trainer

from ..data import provenance
from ..data.prepared_folder import BPE_CODES, SUBWORD_MODEL, read_manifest
from ..data.provenance import Facts, Record, check_agreement, difference, digest_of_texts, record_in
from ..data.subwords.sentence_pieces import read_sentence_pieces
from ..errors import CCLError, exit_on_error
from ..files.lines import read_lines
from ..files.lock import hold_folder
from .checkpoints import has_hook, peek
from .patching import Function, around
from .saving import mend_last_and_best

logger = logging.getLogger(__name__)

# The flags by which fairseq's speech models start from a part of another, and what that part must find again.
_PRETRAINED_PARTS = {"load_pretrained_encoder_from": "features", "load_pretrained_decoder_from": "vocabulary"}


def task_folder(task_cfg: Any) -> Path:
    """Return a task's data folder, which is the first if there are shards."""
    return Path(utils.split_paths(task_cfg.data)[0])


def describe_inputs(task: Any) -> Record:
    """Return the vocabulary, languages and features that a model needs wherever it runs; {} for other tasks."""
    if not (isinstance(task, TranslationTask | SpeechToTextTask) or has_hook(task)):
        return {}
    record: Record = {"vocabulary": {}}
    for side in ("target", "source"):
        with suppress(NotImplementedError):
            if (dictionary := getattr(task, f"{side}_dictionary")) is not None:  # no model reads its counts
                record["vocabulary"][f"dictionary for the {side}"] = digest_of_texts(dictionary.symbols)
    if isinstance(task, TranslationTask):
        folder = task_folder(task.cfg)
        record["languages"] = {"direction": f"{task.cfg.source_lang}-{task.cfg.target_lang}"}
        if manifest := read_manifest(folder):
            record["languages"]["source prefix"] = repr(manifest.get("source_prefix") or "")
        record["vocabulary"] |= _hash_subword_model(folder / SUBWORD_MODEL, folder / BPE_CODES)
    if hasattr(task, "kind_of_features"):
        record["features"] = {"kind of image features": task.kind_of_features()}
    if isinstance(task, SpeechToTextTask):
        record["vocabulary"] |= _hash_subword_model(task.data_cfg.bpe_tokenizer.get("sentencepiece_model"), None)
        record["features"] = {"kind of speech input": _describe_speech_features(task.data_cfg)}
    return record


def _hash_subword_model(sentencepiece_model: str | Path | None, bpe_codes: str | Path | None) -> Facts:
    # By its pieces, since a model's bytes also hold the settings of the library that wrote it.
    if sentencepiece_model and Path(sentencepiece_model).is_file():
        return {"subword model": digest_of_texts(read_sentence_pieces(Path(sentencepiece_model)).pieces)}
    if bpe_codes and Path(bpe_codes).is_file():
        return {"subword model": digest_of_texts(read_lines(Path(bpe_codes)))}
    return {}


def describe_split(task: Any, split: str, role: str, combined: bool = False) -> Facts:
    """Return facts about a loaded split's content and order. `role` is "training" or "validation"."""
    layers, facts = list(_walk_nested_datasets(task.datasets.get(split))), Facts()
    if isinstance(task, TranslationTask) and (files := list(_binarized_files_of_split(task, split, combined))):
        facts[f"{role} set"] = provenance.digest_of_files(files)
    if clips := [each for each in layers if isinstance(each, SpeechToTextDataset)]:
        rows = (row for part in clips for row in zip(part.n_frames, part.tgt_texts or (), strict=False))
        facts[f"{role} set"] = digest_of_texts(f"{frames} {text}" for frames, text in rows)
        paths, cfg = [path for part in clips for path in part.audio_paths], clips[0].cfg
        facts[f"set of {role} recordings"] = provenance.sample_values(
            paths, lambda path: get_features_or_waveform(path, cfg.use_audio_input, cfg.use_sample_rate)
        )
    for layer in reversed(layers):
        if hasattr(layer, "facts"):  # of its ciphertexts or images
            facts |= layer.facts(task_folder(task.cfg), split, role)
    return facts


def _describe_speech_features(data_cfg: Any) -> str:
    if data_cfg.use_audio_input:
        return f"waveforms at {data_cfg.use_sample_rate} Hz"
    # Augmentation may change from run to run; normalisation may not.
    tables = (data_cfg.config.get(key) or {} for key in ("transforms", "feature_transforms"))
    names = {name for table in tables for names in table.values() for name in names or () if "cmvn" in name}
    return f"{data_cfg.input_feat_per_channel} filterbanks with {' and '.join(sorted(names)) or 'no normalisation'}"


def _binarized_files_of_split(task: Any, split: str, combined: bool) -> Iterator[Path]:
    langs = (task.cfg.source_lang, task.cfg.target_lang)
    for number in itertools.count() if combined else [0]:
        stems = (task_folder(task.cfg) / f"{split}{number or ''}.{'-'.join(pair)}" for pair in (langs, langs[::-1]))
        named = ([Path(f"{stem}.{lang}{end}") for lang in langs for end in ("", ".idx", ".bin")] for stem in stems)
        if not (found := next(filter(None, (list(filter(Path.is_file, paths)) for paths in named)), None)):
            return
        yield from found


def _walk_nested_datasets(dataset: Any) -> Iterator[Any]:
    yield dataset
    if isinstance(dataset, BaseWrapperDataset):
        yield from _walk_nested_datasets(dataset.dataset)
    elif isinstance(dataset, ConcatDataset):
        for part in dataset.datasets:
            yield from _walk_nested_datasets(part)


def _on_first_rank(method: Function) -> Function:
    """Run a method on the first rank alone, and raise its refusal on every rank, or the others would wait for ever."""

    def run(*args: Any) -> None:
        refusal = None
        try:
            if distributed_utils.get_global_rank() == 0:
                method(*args)
        except CCLError as error:
            refusal = str(error)
        if (group := distributed_utils.get_global_group()) is not None:
            refusal = distributed_utils.broadcast_object(refusal, 0, group)
        if refusal is not None:
            raise CCLError(refusal)

    return run


class _TrainingGuard:
    """Locks a run's save folder, checks the checkpoint that it starts from against its data, and records that data."""

    def __init__(self, trainer: Any) -> None:
        self._cfg, self._task = trainer.cfg, trainer.task
        self._load, self._iterate = trainer.load_checkpoint, trainer.get_train_iterator
        self.record: Record = {}
        self._resumed: Record = {}
        self._lock_and_repair_save_folder(trainer.checkpoint_suffix or "")

    def load_checkpoint(self, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        sees_it = [PathManager.isfile(filename)] * distributed_utils.get_global_world_size()
        if len(sees_it) > 1:
            torch.distributed.all_gather_object(sees_it, sees_it[0], distributed_utils.get_global_group())
        if any(sees_it) and not all(sees_it):  # each rank decides for itself whether to resume, so they would hang
            raise CCLError(f"Only some nodes see {filename}; keep it on a file system that they all share.")
        self._check_model(Path(filename), reset_optimizer)
        return self._load(filename, reset_optimizer, *args, **kwargs)

    def get_train_iterator(self, *args: Any, **kwargs: Any) -> Any:
        batches = self._iterate(*args, **kwargs)
        self._check_data()  # before fairseq restores its place in the training set
        return batches

    @_on_first_rank
    def _lock_and_repair_save_folder(self, suffix: str) -> None:
        options = self._cfg.checkpoint
        writes = has_hook(self._task) or not options.no_save
        if writes and not PathManager.path_requires_pathmanager(options.save_dir):
            hold_folder(Path(options.save_dir))
            if options.restore_file == "checkpoint_last.pt":
                mend_last_and_best(Path(options.save_dir), suffix)

    @_on_first_rank
    def _check_model(self, path: Path, resets_optimizer: bool) -> None:
        """Refuse a checkpoint of another vocabulary, direction or kind of features. The file need not exist."""
        self.record, self._path, options = describe_inputs(self._task), path, self._cfg.checkpoint
        if not path.is_file():
            for name, aspect in _PRETRAINED_PARTS.items():
                if (part := getattr(self._cfg.model, name, None)) and Path(part).is_file():
                    check_agreement(part, record_in(peek(Path(part)), part), self.record, [aspect])
            return
        trained_on = record_in(peek(path), path)
        if self.record and not trained_on:
            logger.warning("%s does not record its data, so nothing checks that it belongs with this data.", path)
            if options.best_checkpoint_metric == "bleu" and not (resets_optimizer or options.reset_meters):
                logger.warning("Its best BLEU is fairseq's own, which may differ from ours; --reset-meters forgets it.")
        if resets_optimizer and (options.reset_dataloader or options.finetune_from_model):  # a new run
            check_agreement(path, trained_on, self.record, ["vocabulary", "features"])
            if found := difference(trained_on, self.record, "languages"):
                logger.warning("This run starts from %s, which was trained with another %s.", path, found)
            return
        check_agreement(path, trained_on, self.record, provenance.OF_A_MODEL)
        self._resumed = trained_on
        if resets_optimizer:  # a new curriculum reads its file anew
            self._resumed.pop("difficulty", None)

    @_on_first_rank
    def _check_data(self) -> None:
        """Record the training set, the validation set and the difficulty file, and refuse to resume on others."""
        task, record, options, resets = self._task, self.record, self._cfg.dataset, self._cfg.checkpoint
        if not record:
            return
        record["data"] = describe_split(task, options.train_subset, "training", combined=True)
        if not options.disable_validation:  # the first subset is the one that chooses the best checkpoint
            first, combined = options.valid_subset.split(",")[0], bool(options.combine_valid_subsets)
            record["validation"] = describe_split(task, first, "validation", combined)
        record["difficulty"], settings = {}, getattr(task, "ccl_settings", None)
        if settings and Path(settings.ccl_difficulty_file or "").is_file():  # a resumed run does without it
            scores = task.fixed_difficulty(settings, task.dataset(options.train_subset))
            record["difficulty"]["--ccl-difficulty-file"] = digest_of_texts(map(repr, scores.tolist()))
        # These flags say that what the checkpoint knows of that data is not wanted. A curriculum would keep it.
        meant = {"data": resets.reset_dataloader and not settings, "validation": resets.reset_meters}
        for aspect in ("data", "validation", "difficulty"):
            if not meant.get(aspect):
                check_agreement(self._path, self._resumed, record, [aspect])
            elif found := difference(self._resumed, record, aspect):
                logger.warning("This run goes on from %s, which had another %s.", self._path, found)
        record["difficulty"] |= self._resumed.get("difficulty", {})


@around(checkpoint_utils, "load_checkpoint")
@exit_on_error()
def _load_checkpoint_under_guard(original: Function, cfg: Any, trainer: Any, **passed_on: Any) -> Any:
    guard = trainer._ccl_guard = _TrainingGuard(trainer)
    with patch.multiple(trainer, load_checkpoint=guard.load_checkpoint, get_train_iterator=guard.get_train_iterator):
        return original(cfg, trainer, **passed_on)


@around(Trainer, "state_dict")
def _add_provenance_to_checkpoint(original: Function, trainer: Any) -> dict[str, Any]:
    return original(trainer) | provenance.as_entry(trainer._ccl_guard.record if hasattr(trainer, "_ccl_guard") else {})


@around(checkpoint_utils, "load_model_ensemble_and_task")
@exit_on_error()
def _load_checked_models(original: Function, *args: Any, **kwargs: Any) -> Any:
    """Refuse a model that was trained with other inputs than its task has.

    The check comes after the loading, since building a model may add to the task's dictionaries.
    """
    given = inspect.signature(original).bind(*args, **kwargs).arguments
    paths = (Path(str(name).replace(".pt", f"{given.get('suffix') or ''}.pt")) for name in given["filenames"])
    records = {path: record_in(given.get("state") or peek(path), path) for path in paths if path.is_file()}
    task, failure = given.get("task"), None
    try:
        models, cfg, task = original(*args, **kwargs)
    except RuntimeError as error:
        failure = error
    for path, trained_on in records.items():
        if trained_on and task is not None:
            check_agreement(path, trained_on, describe_inputs(task), provenance.OF_A_MODEL)
        elif re.search(r"size mismatch for \S*embed_tokens", str(failure)):  # then only the sizes tell
            remedy = provenance.REMEDIES["vocabulary"]
            raise CCLError(f"The model was trained with another dictionary, of another size; {remedy}.")
    if failure is not None:
        raise failure
    return models, cfg, task


@around(FairseqTask, "build_bpe")
@exit_on_error()
def _check_subword_flags(original: Function, task: Any, flags: Any) -> Any:
    """Refuse a --sentencepiece-model or --bpe-codes that is not the data folder's own."""
    splitter = original(task, flags)
    model, codes = getattr(flags, "sentencepiece_model", None), getattr(flags, "bpe_codes", None)
    if splitter and difference(describe_inputs(task), {"vocabulary": _hash_subword_model(model, codes)}, "vocabulary"):
        fault = f"{model or codes} is not the data's subword model"
        provenance.refuse("vocabulary", fault, "give the one in the data's folder")
    return splitter
