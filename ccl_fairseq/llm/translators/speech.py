"""From clips to Whisper's features, with no sound lost at the end of its window."""

import hashlib
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ...data.speech.audio import clip_seconds, read_clip
from ...data.speech.clip import Clip
from ...data.speech.features import Signal, resample
from ...errors import CCLError
from ...evaluation.scores.hypotheses import listed
from ...limits import MAX_CLIP_SECONDS
from ..records.dataset import EncodedDataset
from ..records.encoding import Array
from ..records.reading import Speech
from .encoding import PairEncoder
from .family import Family

logger = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.1


class SpeechDataset(EncodedDataset):
    """Decodes a clip each time that it is asked for."""

    def __init__(self, path: Path, examples: Sequence[Speech], family: Family, max_length: int, name: str) -> None:
        super().__init__(path, examples, PairEncoder(family), max_length, name)
        self._clips, self._extractor = [example.source for example in examples], family.processor.feature_extractor

    def __getitem__(self, index: int) -> dict[str, Any]:
        signal = read_signal(self._clips[index], self._extractor)
        return {**features(signal, self._extractor), **super().__getitem__(index)}

    def digest(self) -> str:
        """A clip counts by its length, since decoders differ in their last bits."""
        lengths = [round(clip_seconds(clip), 2) for clip in self._clips]
        return hashlib.sha256(f"{super().digest()}{lengths}".encode()).hexdigest()


def trainable(path: Path, examples: Sequence[Speech], extractor: Any) -> list[Speech]:
    """A translation cannot be divided with its clip, so a long one is left out, as by `ccl prepare speech`."""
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


def read_signal(clip: Clip, extractor: Any) -> Signal:
    if clip_seconds(clip) > MAX_CLIP_SECONDS:
        raise CCLError(f"{clip.place} lasts over {MAX_CLIP_SECONDS:,} s, the limit; give it in segments.")
    return resample(*read_clip(clip), extractor.sampling_rate, by_torchaudio=False)


def features(signal: Signal, extractor: Any) -> dict[str, Array]:
    """The mask keeps frame masking off the padding."""
    made = extractor(signal, sampling_rate=extractor.sampling_rate, return_attention_mask=True, return_tensors="np")
    return {key: made[key][0] for key in ("input_features", "attention_mask")}


def windows(signal: Signal, extractor: Any) -> Iterator[Signal]:
    """Parts that the model can take, each ending at the quietest moment of a window's last third."""
    size, pause = extractor.n_samples, round(_PAUSE_SECONDS * extractor.sampling_rate)
    while len(signal) > size:
        starts = range(size - pause, 2 * size // 3, -pause)
        end = min(starts, key=lambda start: float(np.square(signal[start : start + pause]).sum())) + pause // 2
        yield signal[:end]
        signal = signal[end:]
    if len(signal):
        yield signal
