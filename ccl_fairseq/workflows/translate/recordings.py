"""Translating recordings, in pieces like those that the model was trained on, and writing the pieces as subtitles."""

import html
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...data.speech.audio import clip_seconds, read_clip
from ...data.speech.clip import Clip, make_clip
from ...data.speech.filterbanks import SAMPLE_RATE, Signal, has_torchaudio, resample
from ...errors import CCLError, note
from ...limits import MAX_CLIP_SECONDS
from .backend import SpeechBackend

_SECONDS_AT_ONCE = 1_800
_SECONDS_WORTH_A_NOTE = 5  # of sound that is left out
_SUBTITLE_COLUMNS = 42


class Cue(NamedTuple):
    """A piece of a recording, from `start` to `end` in seconds, and its translation."""

    start: float
    end: float
    text: str
    has_ended: bool = True  # before the limit on a translation's length


def translate_recordings(
    backend: SpeechBackend, names: Sequence[str | Clip], always_cut: bool = False
) -> Iterator[list[Cue]]:
    """Yield each recording's cues. One that is about as long as a training clip stays whole, unless `always_cut`."""
    clips = [_find_recording(name, number) for number, name in enumerate(names, 1)]
    rows, seconds = [], 0.0
    for number, clip in enumerate(clips, 1):
        rows.append(_read_pieces(clip, backend, always_cut) if clip else [])
        seconds += sum(len(signal) for _, signal in rows[-1]) / SAMPLE_RATE
        if seconds >= _SECONDS_AT_ONCE or number == len(clips):
            found = iter(backend.translate([signal for pieces in rows for _, signal in pieces]))
            yield from ([Cue(at, at + len(signal) / SAMPLE_RATE, *next(found)) for at, signal in row] for row in rows)
            rows, seconds = [], 0


def _find_recording(name: str | Clip, number: int) -> Clip | None:
    """Return the clip that an input names, after checking its file's header, or None for a blank line."""
    if isinstance(name, str) and not name.strip():
        return None
    clip = name if isinstance(name, Clip) else make_clip(f"Input {number}", name, Path(), {"audio": name}, (0.0, None))
    if clip_seconds(clip) > MAX_CLIP_SECONDS:
        raise CCLError(f"{clip.audio} lasts over {MAX_CLIP_SECONDS:,} seconds, the limit; cut it into several files.")
    return clip


def _read_pieces(clip: Clip, backend: SpeechBackend, always_cut: bool) -> list[tuple[float, Signal]]:
    """Return a clip's pieces at 16 kHz, each after its time. Silence is left out, as a model would invent words."""
    signal = resample(*read_clip(clip), SAMPLE_RATE, has_torchaudio())
    longest, spans = min(backend.longest_seconds, 2 * backend.usual_seconds), [(0, len(signal))]
    if signal.any() and (always_cut or len(signal) > longest * SAMPLE_RATE):
        from ...data.speech.pauses import chances_of_speech, cut_at_pauses  # SciPy is slow to import

        spans = list(cut_at_pauses(chances_of_speech(signal), backend.usual_seconds, longest))
    for (_, start), (end, _) in zip([(0, 0), *spans], [*spans, (len(signal), 0)], strict=True):
        if end - start > _SECONDS_WORTH_A_NOTE * SAMPLE_RATE and signal[start:end].any():
            times = (_clock(clip.offset + each / SAMPLE_RATE)[:-4] for each in (start, end))
            note(f"No speech was found in {clip.audio} from {' to '.join(times)}.")
    if not signal.any():
        note(f"{clip.audio} holds no sound, so its line is empty.")
    return [(clip.offset + start / SAMPLE_RATE, piece) for start, end in spans if (piece := signal[start:end]).any()]


def as_subtitles(cues: Iterable[Cue], as_vtt: bool) -> str:
    """Return the text of a SubRip or a WebVTT file, without the cues that are empty."""
    blocks = ["WEBVTT\n"] * as_vtt
    for number, cue in enumerate(sorted(cue for cue in cues if cue.text), 1):
        times = f"{_clock(cue.start)} --> {_clock(cue.end)}".replace(".", "." if as_vtt else ",")
        text = textwrap.fill(cue.text, _SUBTITLE_COLUMNS)
        # SubRip has no escapes, so what would be a tag or a timing is broken by a space.
        text = html.escape(text, False) if as_vtt else text.replace("<", "< ").replace("-->", "-- >")
        blocks.append(f"{number}\n{times}\n{text}\n")
    return "\n".join(blocks)


def _clock(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
