"""A clip of speech, and how its place in a recording is read from columns such as `offset` or `end_ms`."""

import functools
import math
import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError, note, quoted
from ...files.field_names import bare, misspelling_of, words_of
from ...files.numerals import Numerals

_ROLES = dict.fromkeys(["offset", "start", "begin", "onset"], "start")
_ROLES |= {"end": "end", "stop": "end", "duration": "duration", "dur": "duration"}
_UNITS = dict.fromkeys(["s", "sec", "secs", "second", "seconds"], 1.0)
_UNITS |= dict.fromkeys(["ms", "msec", "millis", "millisecond", "milliseconds"], 0.001)
_COLUMN = re.compile(
    rf"(?:segment|seg|clip|audio|utterance|utt|time|t)?({'|'.join(_ROLES)})(?:time)?(?:(?:in)?({'|'.join(_UNITS)}))?"
)
_CELL_UNIT = re.compile(r"(?<=[\d\s])(ms|s|sec)$")
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,4}):([0-5]\d(?:[.,]\d+)?)")
# Words that name a time, and words that may. The second kind also names languages, dates and counts of tokens.
_TIME_WORDS = {*_ROLES, "starts", "ends", "starting", "ending", "beginning", "finish"}
_TIME_WORDS |= {"anfang", "beginn", "ende", "dauer", "debut", "duree", "inicio", "duracion"}
_VAGUE_WORDS = {"from", "to", "until", "von", "bis", "fin", "time", "timestamp", "length", "len", "seconds", "secs"}
_VAGUE_WORDS |= {"t0", "t1", "t2", "tmin", "tmax", "xmin", "xmax", "in", "out", "position", "span", "range"}
_ROUNDING_SECONDS = 0.02
_LONGEST_PATH = 4_096  # no file system allows a longer one


class Clip(NamedTuple):
    """A stretch of a recording, with its translation."""

    place: str  # where the user finds it, for messages
    name: str
    audio: Path
    offset: float  # seconds
    duration: float | None  # None runs to the file's end
    translation: str
    transcript: str
    speaker: str


def as_spoken(transcript: str) -> str:
    """Return a transcript without the case and punctuation that cannot be heard. An apostrophe may be a sound."""
    kept = (" " if unicodedata.category(each)[0] == "P" and each not in "'\u2019" else each for each in transcript)
    return " ".join("".join(kept).lower().split())


# A split is read once to check it, once for subwords and once to write it, and is never held whole.
Split = Callable[[], Iterator[Clip]]


class TimeColumn(NamedTuple):
    name: str
    role: str  # start, end or duration
    unit: float  # in seconds


@functools.lru_cache(64)
def time_columns(names: tuple[str, ...]) -> list[TimeColumn]:
    """Return the columns that give a start, an end or a duration, with `offset` and `duration` first."""
    matches = ((name, _COLUMN.fullmatch(bare(name))) for name in names)
    columns = [TimeColumn(name, _ROLES[found[1]], _UNITS[found[2] or "s"]) for name, found in matches if found]
    return sorted(columns, key=lambda column: column.name.lower() not in ("offset", "duration"))


def check_no_time_is_missed(owner: str, unused: Iterable[str], columns: list[TimeColumn], repeats: bool) -> None:
    """Refuse a table whose segments may be in unread columns. `repeats` is whether a recording has several rows."""
    roles = {column.role for column in columns}
    if "start" in roles and len(roles) > 1:
        return
    for name in unused:
        words = words_of(re.sub("(?i)time|frame|sample|[0-9]", " ", name))
        is_time = any(word in _TIME_WORDS or misspelling_of(word, ("offset", "duration")) for word in words)
        if is_time or (_VAGUE_WORDS & {*words_of(name)} and (repeats or roles & {"start", "end"})):
            raise CCLError(
                f"{owner} has a column {quoted(name)} that looks like a time and cannot be read as one; give segments "
                "in seconds, as offset and duration or as start and end, or rename it if it is something else."
            )
    if roles == {"end"} or (roles == {"start"} and repeats and columns[0].name.lower() != "offset"):
        raise CCLError(
            f"{owner} has a column {quoted(columns[0].name)}, which gives only one side of a segment; "
            "give segments as offset and duration or as start and end."
        )
    if repeats:
        reach = "runs to the end" if "start" in roles else "starts at the beginning" if roles else "is the whole"
        note(f"{owner} names a recording in several rows, and each {reach} of it; offset and duration give segments.")


def number_in(cell: str) -> str:
    """Return a time cell without its unit."""
    return _CELL_UNIT.sub("", cell.strip())


def read_span(
    cells: Mapping[str, str], columns: list[TimeColumn], numerals: Numerals, place: str
) -> tuple[float, float | None]:
    """Return a row's offset and duration in seconds. A duration of None runs to the recording's end."""
    filled = {each: cell for each in columns if (cell := cells[each.name].strip())}
    given = {each: _parse_seconds(cell, each, numerals, place) for each, cell in filled.items()}
    starts = [(each.name, seconds) for each, seconds in given.items() if each.role == "start"]
    offset = starts[0][1] if starts else 0.0
    lengths = [(each.name, at - offset * (each.role == "end")) for each, at in given.items() if each.role != "start"]
    for readings in (starts, lengths):
        for name, seconds in readings[1:]:
            if abs(seconds - readings[0][1]) > _ROUNDING_SECONDS:
                raise CCLError(f"{place} gives different segments by {readings[0][0]} and by {name}; keep one of them.")
    if lengths and lengths[0][1] < 0:
        raise CCLError(f"{place} ends before it starts.")
    return offset, lengths[0][1] if lengths else None


def _parse_seconds(cell: str, column: TimeColumn, numerals: Numerals, place: str) -> float:
    if clock := _CLOCK.fullmatch(cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    number, own_unit = numerals.read(number_in(cell), place), _CELL_UNIT.search(cell)
    if number is None or not 0 <= number < math.inf:
        raise CCLError(f"{place} has the {column.name} {quoted(cell)}; give seconds, such as 12.5 or 0:01:12.5.")
    return number * (_UNITS[own_unit[1]] if own_unit else column.unit)


def make_clip(place: str, name: str, folder: Path, fields: dict[str, str], span: tuple[float, float | None]) -> Clip:
    """Return the clip for a row whose `fields` have fairseq's column names. `span` is its offset and duration."""
    if not fields["audio"].strip():
        raise CCLError(f"{place} names no audio file.")
    texts = (" ".join(fields.get(key, "").split()) for key in ("tgt_text", "src_text", "speaker"))
    return Clip(place, " ".join(name.split()), find_named_file(folder, fields["audio"].strip()), *span, *texts)


def find_named_file(folder: Path, name: str) -> Path:
    """Return the path of a file that a table names. The name may have been written on Windows or macOS."""
    exists = os.path.exists  # Path's raises an error if a name is too long
    if "\\" in name and not exists(folder / name):
        name = name.replace("\\", "/")
    audio = folder
    for part in Path(name[:_LONGEST_PATH]).parts:  # macOS decomposes the accents in file names
        spellings = [audio / unicodedata.normalize(form, part) for form in ("NFC", "NFD")]
        audio = next(filter(exists, spellings), spellings[0])
    return audio
