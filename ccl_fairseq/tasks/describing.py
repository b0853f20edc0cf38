"""The facts about a task's data that go into a checkpoint's record. None depends on where the data lies."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from fairseq import utils
from fairseq.data import BaseWrapperDataset, ConcatDataset
from fairseq.data.audio import speech_to_text_dataset
from fairseq.tasks.speech_to_text import SpeechToTextTask
from fairseq.tasks.translation import TranslationTask

from ..data.digests import digest_of_files, digest_of_texts, evenly_spaced
from ..data.folder import BPE_CODES, SUBWORD_MODEL, read_manifest
from ..data.images.names import image_id, image_list
from ..data.provenance import Facts, Record
from ..data.sentence_pieces import read_sentence_pieces
from ..datasets.cipher import CipherDataset
from ..datasets.images import ImageDataset
from ..files import read_entries, read_lines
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
