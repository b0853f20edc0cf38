"""Turning pairs and clips into a pretrained translator's inputs and labels."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...data.speech.audio import clip_seconds, read_clip
from ...data.speech.clip import Clip
from ...data.speech.filterbanks import SAMPLE_RATE, Signal, resample
from ...errors import CCLError
from ...evaluation.scores.text import listed
from ..records.prompts import special_tokens
from ..records.record_files import Speech, Translation
from ..records.tokenizing import IGNORED, TEXT_MASK, Array, Encoded, EncodedDataset, unknown_token
from .family import SOURCE, TARGET, Family, Frame

logger = logging.getLogger(__name__)

Pair = Translation | Speech


class PairEncoder:
    """Encodes texts between a family's special tokens. A long text loses its end, and never those tokens."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self.unknown_token = unknown_token(family.tokenizer)
        self._special = {*special_tokens(family.tokenizer), *family.language_ids.values()}

    def source(self, sentence: str, frame: Frame, max_length: int | None = None) -> tuple[dict[str, Array], int]:
        """Return a source's columns, and the number of tokens that were cut from it."""
        ids = self._ids(frame.prefix + sentence, SOURCE)
        words = len(self._ids(frame.prefix.rstrip(), SOURCE)) if frame.prefix else 0
        before, after = [*frame.before_source, *ids[:words]], frame.after_source
        text = _truncate_token_ids(ids[words:], len(before) + len(after), max_length)
        is_text = np.repeat([False, True, False], [len(before), len(text), len(after)])
        columns = {"input_ids": np.array([*before, *text, *after], np.int32), TEXT_MASK: is_text}
        return columns, len(ids) - words - len(text)

    def for_training(self, pair: Pair, max_length: int) -> Encoded:
        """Return a pair's columns. A clip's features are not among them, since each takes a megabyte."""
        frame = self._family.frame(pair.source_language, pair.target_language)
        ids = self._ids(pair.response or "", TARGET)
        text = _truncate_token_ids(ids, len(frame.before_target) + len(frame.after_target), max_length)
        shifted = np.array([frame.decoder_start, *frame.before_target, *text, *frame.after_target], np.int32)
        columns, cut = self.source(pair.source, frame, max_length) if isinstance(pair, Translation) else ({}, 0)
        return Encoded({**columns, "labels": shifted[1:], "decoder_input_ids": shifted[:-1]}, cut, len(ids) - len(text))

    def _ids(self, text: str, side: int) -> list[int]:
        """Return a text's token ids. A special token's name becomes <unk> where the tokeniser cannot spell it out."""
        ids, unknown = self._family.tokenize(text, side), self.unknown_token
        return ids if unknown is None else [unknown if token in self._special else token for token in ids]


def pad_pairs(examples: Sequence[dict[str, Any]], padding: int) -> dict[str, Tensor]:
    """Pad examples into one batch, with an attention mask for text."""
    batch = {}
    for key in (key for key in examples[0] if key != TEXT_MASK):
        rows = [torch.from_numpy(example[key]) for example in examples]
        values = pad_sequence(rows, batch_first=True, padding_value=IGNORED if key == "labels" else padding)
        batch[key] = values if values.is_floating_point() else values.long()
        if key == "input_ids":
            batch["attention_mask"] = pad_sequence([torch.ones(len(row)) for row in rows], batch_first=True).long()
    return batch


def _truncate_token_ids(text: list[int], frame_length: int, max_length: int | None) -> list[int]:
    if max_length is None:
        return text
    if max_length <= frame_length:
        raise CCLError(f"the model's own marks alone fill --max_length {max_length}; raise that")
    return text[: max_length - frame_length]


class WhisperDataset(EncodedDataset):
    """Whisper's training examples. A clip is decoded each time that it is asked for."""

    def __init__(self, path: Path, examples: Sequence[Speech], family: Family, max_length: int, name: str) -> None:
        super().__init__(path, examples, PairEncoder(family), max_length, name)
        self._clips, self._family = [example.source for example in examples], family

    def __getitem__(self, index: int) -> dict[str, Any]:
        return whisper_features(read_resampled_clip(self._clips[index]), self._family) | super().__getitem__(index)

    def digest(self) -> str:
        """Return the data's digest, in which a clip counts by its length, since decoders differ in their last bits."""
        lengths = [round(clip_seconds(clip), 2) for clip in self._clips]
        return hashlib.sha256(f"{super().digest()}{lengths}".encode()).hexdigest()


def trainable_clips(path: Path, examples: Sequence[Speech], extractor: Any) -> list[Speech]:
    """Return the clips that have sound and a translation and fit the model's window, and warn of the others."""
    seconds = {example.record: clip_seconds(example.source) for example in examples}
    window = extractor.n_samples / extractor.sampling_rate
    faults = {
        f"are over the model's {window:g} seconds": {record for record in seconds if seconds[record] > window},
        "have no sound": {record for record in seconds if not seconds[record]},
        "have no translation": {example.record for example in examples if not example.response},
    }
    for reason, records in faults.items():
        if records:
            told = path, len(records), len(examples), reason, listed(sorted(records))
            logger.warning("%s: %d of %d clips %s, and are left out (record %s).", *told)
    left_out = set().union(*faults.values())
    if len(left_out) == len(examples):
        raise CCLError(f"No clip of {path} is left; give translated segments of up to {window:g} seconds.")
    return [example for example in examples if example.record not in left_out]


def read_resampled_clip(clip: Clip) -> Signal:
    return resample(*read_clip(clip), SAMPLE_RATE, by_torchaudio=False)


def whisper_features(signal: Signal, family: Family) -> dict[str, Array]:
    """Return a signal's features, and the mask that keeps frame masking off their padding."""
    extractor = family.processor.feature_extractor
    made = extractor(signal, sampling_rate=extractor.sampling_rate, return_attention_mask=True, return_tensors="np")
    return {key: made[key][0] for key in ("input_features", "attention_mask")}
