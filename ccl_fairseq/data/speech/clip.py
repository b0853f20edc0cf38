"""One example of a speech corpus, whatever layout it came from."""

import math
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from ...files import as_number


class Clip(NamedTuple):
    place: str  # where the user finds it, for messages
    name: str
    audio: Path
    offset: float  # seconds
    duration: float | None  # None runs to the file's end
    translation: str
    transcript: str
    speaker: str


# A split is read once to check it, once for subwords and once to write it, and is never held whole.
Split = Callable[[], Iterator[Clip]]


def make_clip(place: str, name: str, folder: Path, fields: dict[str, str]) -> Clip:
    """`fields` has fairseq's column names, and for a segment `offset` and `duration`, or `start` and `end`."""
    if not fields["audio"].strip():
        raise CCLError(f"{place} names no audio file.")
    audio = folder
    for part in Path(fields["audio"].strip()).parts:  # macOS decomposes the accents in file names
        spellings = [audio / unicodedata.normalize(form, part) for form in ("NFC", "NFD")]
        audio = next(filter(Path.exists, spellings), spellings[0])
    if "offset" not in fields and {"start", "end"} <= fields.keys():
        offset, end = (_seconds(fields[key], key, place) for key in ("start", "end"))
        duration = None if end is None else end - (offset or 0)
        if duration is not None and duration < 0:
            raise CCLError(f"{place} ends before it starts.")
    else:
        offset, duration = (_seconds(fields.get(key, ""), key, place) for key in ("offset", "duration"))
    texts = [
        " ".join(text.split()) for text in (name, *(fields.get(key, "") for key in ("tgt_text", "src_text", "speaker")))
    ]
    return Clip(place, texts[0], audio, offset or 0.0, duration, *texts[1:])


def _seconds(text: str, key: str, place: str) -> float | None:
    if not text.strip():
        return None
    seconds = as_number(text)
    if seconds is None or not 0 <= seconds < math.inf:
        raise CCLError(f"{place} has the {key} {text!r}; give seconds with a decimal point, such as 12.5.")
    return seconds
