"""One example of a speech corpus, whatever layout it came from."""

import os
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from ...files.numerals import Numerals
from .times import number_in, read_span, time_columns

_LONGEST_PATH = 4_096  # no longer one exists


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


def make_clip(
    place: str, name: str, folder: Path, fields: dict[str, str], span: tuple[float, float | None] | None = None
) -> Clip:
    """`fields` has fairseq's column names. `span` is the offset and the duration, if those are not among them."""
    if not fields["audio"].strip():
        raise CCLError(f"{place} names no audio file.")
    if span is None:
        columns = time_columns(fields)
        span = read_span(fields, columns, Numerals(number_in(fields[column.name]) for column in columns), place)
    texts = [
        " ".join(text.split()) for text in (name, *(fields.get(key, "") for key in ("tgt_text", "src_text", "speaker")))
    ]
    return Clip(place, texts[0], _find_audio(folder, fields["audio"].strip()), *span, *texts[1:])


def _find_audio(folder: Path, name: str) -> Path:
    exists = os.path.exists  # Path's raises an error if a name is too long
    if "\\" in name and not exists(folder / name):  # written on Windows
        name = name.replace("\\", "/")
    audio = folder
    for part in Path(name[:_LONGEST_PATH]).parts:  # macOS decomposes the accents in file names
        spellings = [audio / unicodedata.normalize(form, part) for form in ("NFC", "NFD")]
        audio = next(filter(exists, spellings), spellings[0])
    return audio
