"""A translator's examples, from records or a speech table, with the model's own codes as their languages."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ...data.speech.clip import Clip
from ...data.speech.clip_lists import TableLayout, clips_to_translate, table_clips
from ...errors import CCLError
from ..records.reading import Direction, Example, Speech, check_direction_is_used, read_records
from .family import TARGET, Family
from .languages import is_bare, language_of, split_pair

_AUDIO = (".wav", ".flac", ".mp3", ".ogg", ".opus")


@contextmanager
def as_sentence() -> Iterator[None]:
    """A family's complaints have no full stop, since a record's number may come before them."""
    try:
        yield
    except CCLError as error:
        raise CCLError(f"{str(error).removesuffix('.')}.") from None


def add_languages_to(family: Family, requests: Iterable[str]) -> None:
    with as_sentence():
        for request in requests:
            family.add_language(request)


def choose_direction(family: Family, pair: str | None, *, for_training: bool) -> Direction | None:
    """Without -l, a model that was tuned in one direction translates in it."""
    with as_sentence():
        if pair is not None:
            return family.direction(*split_pair(pair))
        return family.tuned[0] if len(family.tuned) == 1 and not for_training else family.own_direction()


def read_pairs(
    family: Family, path: Path, pair: str | None, *, for_training: bool, layout: TableLayout | None = None
) -> list[Example] | list[Speech]:
    direction = choose_direction(family, pair, for_training=for_training)
    if family.reads_speech:
        assert direction is not None
        return as_speech(_read_clips(path, layout or TableLayout(), for_training), direction, path)
    name_of = functools.cache(functools.partial(_code_of_key, family, direction))
    examples = read_records(path, direction, for_training, name_of)
    if pair is not None:
        check_direction_is_used(path, examples)
    return examples


def as_speech(clips: Iterable[Clip], direction: Direction, origin: Path | str) -> list[Speech]:
    examples = [Speech(number, *direction, clip, clip.translation or None) for number, clip in enumerate(clips, 1)]
    if not examples:
        raise CCLError(f"{origin} holds no clip.")
    return examples


def whole_clip(path: Path) -> Clip:
    return Clip("The input", path.stem, path, 0.0, None, "", "", "")


def check_layout_is_used(family: Family | None, layout: TableLayout) -> None:
    if layout != TableLayout() and not (family and family.reads_speech):
        raise CCLError("The flags for a speech table's columns are for Whisper, and this model reads text; drop them.")


def _read_clips(path: Path, layout: TableLayout, for_training: bool) -> Iterable[Clip]:
    if for_training:
        return table_clips(path, layout)
    if path.suffix.lower() in _AUDIO:
        return [whole_clip(path)]
    return clips_to_translate(path, layout)


def _code_of_key(family: Family, direction: Direction | None, key: str) -> str:
    """Beside a direction, a record may hold languages that the model lacks."""
    if direction is None:
        return family.code(key, TARGET)
    exact = [code for side, code in enumerate(direction) if family.find(key, side) == code]
    loose = [code for code in direction if is_bare(key) and language_of(key) == language_of(code)]
    return (exact or loose or [key])[0]
