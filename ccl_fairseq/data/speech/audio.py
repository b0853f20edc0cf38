"""Reading a clip out of its file."""

import functools
import re
from pathlib import Path

import numpy as np
import soundfile
from numpy.typing import NDArray

from ...errors import CCLError
from ...limits import MAX_SAMPLE_RATE, MIN_SAMPLE_RATE
from .clip import Clip

# Times are rounded, and lossy codecs shift a file's end by a few frames.
_SLACK_SECONDS = 0.05
_CUT_WAV = re.compile(r"^data : (\d+) \(should be (\d+)", re.MULTILINE)
_LOST_SECONDS, _LOST_SHARE = 0.1, 0.05  # a recorder may count a last buffer that it never wrote
_UNKNOWN_SIZE = 0x7FFF0000  # and above: what a program writes in the header when it writes to a pipe


def clip_seconds(clip: Clip) -> float:
    """Return a clip's length, reading only its file's header. Raise CCLError if the file cannot hold the clip."""
    try:
        length, rate = _read_duration_and_sample_rate(clip.audio, clip.audio.stat().st_mtime_ns)
    except OSError as error:
        raise CCLError(f"{clip.place} names {clip.audio}: {error.strerror}.") from None
    except (soundfile.LibsndfileError, EOFError, TypeError) as error:  # the last for a .raw file
        raise _broken_file_error(clip, error) from None
    if not MIN_SAMPLE_RATE <= rate <= MAX_SAMPLE_RATE:
        raise CCLError(
            f"{clip.place} names {clip.audio}, which has a rate of {rate:,} Hz; "
            f"the limits are {MIN_SAMPLE_RATE:,} and {MAX_SAMPLE_RATE:,}."
        )
    end = clip.offset + (clip.duration or 0)
    if end > length + _SLACK_SECONDS:
        raise CCLError(f"{clip.place} reaches {end:.2f} s, past the end of {clip.audio} at {length:.2f} s.")
    return max(0.0, (length if clip.duration is None else min(end, length)) - clip.offset)


@functools.lru_cache(256)
def _read_duration_and_sample_rate(path: Path, _modified: int) -> tuple[float, int]:
    info = soundfile.info(path)
    if (cut := _CUT_WAV.search(info.extra_info)) and int(cut[1]) < _UNKNOWN_SIZE:
        lost = int(cut[1]) / max(1, int(cut[2])) - 1
        if lost > _LOST_SHARE or lost * info.duration > _LOST_SECONDS:
            raise EOFError("it is shorter than its header says")
    # A live recording may lack the bit alone.
    if "lacks an end-of-stream bit" in info.extra_info and "Junk after the last page" in info.extra_info:
        raise EOFError("it ends in the middle of an Ogg page")
    return float(info.duration), info.samplerate


def read_clip(clip: Clip) -> tuple[NDArray[np.float32], int]:
    """Return a clip's samples, averaged over the channels, and their rate. The rest of the file is not decoded."""
    try:
        with soundfile.SoundFile(clip.audio) as file:
            rate = file.samplerate
            start = min(round(clip.offset * rate), file.frames)
            wanted = (
                file.frames - start if clip.duration is None else min(round(clip.duration * rate), file.frames - start)
            )
            # MP3 and Opus frames lean on earlier ones, so decoding starts a second early.
            lead = min(start, rate) if file.format in ("MP3", "OGG") else 0
            file.seek(start - lead)
            samples = file.read(lead + wanted, "float32", always_2d=True)[lead:]
    except soundfile.LibsndfileError as error:
        raise _broken_file_error(clip, error) from None
    if len(samples) < wanted - _SLACK_SECONDS * rate:
        raise _broken_file_error(clip, "it is shorter than its header says")
    if not np.isfinite(samples).all():
        raise _broken_file_error(clip, "it holds samples that are not numbers")
    return samples.mean(1), rate


def _broken_file_error(clip: Clip, cause: object) -> CCLError:
    reason = str(getattr(cause, "error_string", cause)).rstrip(".")
    return CCLError(f"{clip.place} names {clip.audio}, which is broken or is not wav, flac, mp3 or Ogg: {reason}.")
