"""Translating recordings: reading them, and cutting those that are too long for the model."""

import itertools
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ...data.speech.audio import clip_seconds, read_clip
from ...data.speech.clip import Clip, make_clip
from ...data.speech.filterbanks import SAMPLE_RATE, Signal, has_torchaudio, resample
from ...errors import CCLError, note
from ...limits import MAX_CLIP_SECONDS
from .backend import Decoded, SpeechBackend

_RECORDINGS_AT_ONCE = 32
_PAUSE_SAMPLES = SAMPLE_RATE // 5


def translate_recordings(backend: SpeechBackend, names: list[str | Clip]) -> Iterator[list[Decoded]]:
    """Yield the translated parts of each recording."""
    clips = [find_recording(name, number) for number, name in enumerate(names, 1)]
    for start in range(0, len(clips), _RECORDINGS_AT_ONCE):
        some = clips[start : start + _RECORDINGS_AT_ONCE]
        rows = [read_parts(clip, backend.longest_seconds) if clip else [] for clip in some]
        found = iter(backend.translate([part for parts in rows for part in parts]))
        for clip, parts in zip(some, rows, strict=True):
            if clip and not parts:
                note(f"{clip.audio} holds no sound, so its line is empty.")
            yield list(itertools.islice(found, len(parts)))


def find_recording(name: str | Clip, number: int) -> Clip | None:
    """Return the clip that an input names, after checking its file's header, or None for a blank line."""
    if isinstance(name, str) and not name.strip():
        return None
    clip = name if isinstance(name, Clip) else make_clip(f"Input {number}", name, Path(), {"audio": name}, (0.0, None))
    if clip_seconds(clip) > MAX_CLIP_SECONDS:
        raise CCLError(f"{clip.audio} lasts over {MAX_CLIP_SECONDS:,} seconds, the limit; cut it into several files.")
    return clip


def read_parts(clip: Clip, longest_seconds: float) -> list[Signal]:
    """Read a clip at 16 kHz in parts that fit. Silent ones are left out, since a model would invent a sentence."""
    signal = resample(*read_clip(clip), SAMPLE_RATE, has_torchaudio())
    return [part for part in cut_at_pauses(signal, round(longest_seconds * SAMPLE_RATE)) if part.any()]


def cut_at_pauses(signal: Signal, longest: int) -> Iterator[Signal]:
    """Yield parts of at most `longest` samples, each cut at the quietest moment that leaves half that on both sides."""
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
