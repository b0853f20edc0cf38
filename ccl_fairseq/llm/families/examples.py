"""A model's examples, from records or a speech table. A translator's own codes name their languages."""

import functools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from ...data.languages import english_name, is_bare, language_of, split_pair
from ...data.speech.clip import Clip
from ...data.speech.clip_lists import TableLayout, clips_to_translate, table_clips
from ...errors import CCLError
from ..options import AUDIO_SUFFIXES
from ..records.record_files import Direction, Speech, Translation, parse_direction, read_records
from .family import TARGET, Family


def choose_direction(family: Family | None, pair: str | None, *, for_training: bool) -> Direction | None:
    """Return the direction of -l, or without it the model's own. None stands for both directions of each pair."""
    if family is None:
        return parse_direction(pair)
    if pair is not None:
        return family.direction(*split_pair(pair))
    return (None if for_training else family.only_direction()) or family.own_direction()


def read_pairs(
    family: Family | None, path: Path, pair: str | None, *, for_training: bool, layout: TableLayout | None = None
) -> Sequence[Any]:
    """Read a file of records, or for a speech model a table of clips or an audio file.

    No family stands for a language model, which is told languages by their English names.
    """
    direction = choose_direction(family, pair, for_training=for_training)
    if family and family.reads_speech:
        assert direction is not None
        clips = enumerate(_read_clips(path, layout or TableLayout(), for_training), 1)
        if speech := [Speech(number, *direction, clip, clip.translation or None) for number, clip in clips]:
            return speech
        raise CCLError(f"{path} holds no clip.")
    name_of = functools.partial(_code_of_key, family, direction) if family else english_name
    examples = read_records(path, direction, for_training, functools.cache(name_of))
    if pair is not None and not any(isinstance(example, Translation) for example in examples):
        raise CCLError(f'-l chooses the direction of "translation" records, and {path} has none; drop -l.')
    return examples


def check_layout_is_used(family: Family | None, layout: TableLayout) -> None:
    """Refuse the flags for a speech table's columns unless the model reads speech."""
    if layout != TableLayout() and not (family and family.reads_speech):
        raise CCLError("The flags for a speech table's columns are for Whisper, and this model reads text; drop them.")


def _read_clips(path: Path, layout: TableLayout, for_training: bool) -> Iterable[Clip]:
    if for_training:
        return table_clips(path, layout)
    if path.suffix.lower() in AUDIO_SUFFIXES:
        return [Clip("The input", path.stem, path, 0.0, None, "", "", "")]
    return clips_to_translate(path, layout)


def _code_of_key(family: Family, direction: Direction | None, key: str) -> str:
    """Return the model's code for a record's key. Beside a direction, a record may hold languages that it lacks."""
    if direction is None:
        return family.code(key, TARGET)
    exact = [code for side, code in enumerate(direction) if family.find(key, side) == code]
    loose = [code for code in direction if is_bare(key) and language_of(key) == language_of(code)]
    return (exact or loose or [key])[0]
