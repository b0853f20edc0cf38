"""Audio files as signals that are short enough for a speech model."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...data.speech.audio import clip_seconds, read_clip
from ...data.speech.clip import Clip, make_clip
from ...data.speech.features import SAMPLE_RATE, Signal, has_torchaudio, resample
from ...errors import CCLError
from ...limits import MAX_CLIP_SECONDS

_PAUSE_SAMPLES = SAMPLE_RATE // 5


def find_recording(name: str, number: int) -> Clip:
    """Reads only its header."""
    clip = make_clip(f"Input {number}", name, Path(), {"audio": name}, (0.0, None))
    if clip_seconds(clip) > MAX_CLIP_SECONDS:
        raise CCLError(f"{clip.audio} lasts over {MAX_CLIP_SECONDS:,} seconds, the limit; cut it into several files.")
    return clip


def read_parts(clip: Clip, longest_seconds: float) -> list[Signal]:
    """Without those that hold no sound, for which a model would invent a sentence."""
    signal = resample(*read_clip(clip), SAMPLE_RATE, has_torchaudio())
    return [part for part in cut_at_pauses(signal, round(longest_seconds * SAMPLE_RATE)) if part.any()]


def cut_at_pauses(signal: Signal, longest: int) -> Iterator[Signal]:
    """Each cut is at the quietest moment that leaves neither side under half of `longest` samples."""
    half = longest // 2
    while len(signal) > longest:
        window = signal[half : min(longest, len(signal) - half)]
        width = min(_PAUSE_SAMPLES, len(window))
        energy = np.cumsum(np.square(window, dtype=np.float64))
        energy = energy[width - 1 :] - np.concatenate([[0], energy[:-width]])
        cut = half + int(energy.argmin()) + width // 2
        yield signal[:cut]
        signal = signal[cut:]
    yield signal
