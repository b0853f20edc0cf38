"""Reading MuST-C's layout: for each split, a YAML list of segments of talks, and text files with a line for each."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import CCLError, note, note_unused
from ...files.field_names import bare
from ...files.lines import read_lines
from ...files.numerals import Numerals
from ...files.yaml_lists import read_yaml_mappings
from ..pairs.corpus import find_file
from .clip import Clip, Split, TimeColumn, make_clip, number_in, read_span, time_columns

_FIELDS = {"wav": "audio", "speakerid": "speaker", "speaker": "speaker"}


class _Keys(NamedTuple):
    fields: dict[str, str]  # the segment's key for each of fairseq's columns
    times: list[TimeColumn]
    unused: list[str]


def mustc_splits(root: Path, source_lang: str, target_lang: str, encoding: str | None = None) -> dict[str, Split]:
    """Return each split by its name. `root` is the folder above en-de, en-de itself, or the folder of the splits."""
    for data in (root / f"{source_lang}-{target_lang}" / "data", root / "data", root):
        if folders := sorted(path.parent for path in data.glob("*/txt") if not path.parent.name.startswith(".")):
            for other in sorted({path.parent for path in data.glob("[!.]*/wav")} - {*folders}):
                note(f"{other} has no folder txt, so it is not prepared.")
            read = functools.partial(_split_clips, source_lang, target_lang, encoding)
            return {folder.name: functools.partial(read, folder) for folder in folders}
    raise CCLError(f"{root} has no {source_lang}-{target_lang}/data/SPLIT/txt; check the folder, -s and -t.")


def _split_clips(source_lang: str, target_lang: str, encoding: str | None, folder: Path) -> Iterator[Clip]:
    """Yield a clip for each segment in a split's folder."""
    read = functools.partial(read_lines, encoding=encoding)
    prefix = folder / "txt" / folder.name
    segments, target = (find_file(prefix, end) or Path(f"{prefix}.{end}") for end in ("yaml", target_lang))
    texts = {"tgt_text": target}
    if source := find_file(prefix, source_lang):
        texts["src_text"] = source
    else:
        note(f"There is no {prefix}.{source_lang}, so that split has no transcripts; -s gives their ending.")
    in_talk: Counter[str] = Counter()
    unused: dict[str, None] = {}
    rows: Iterator[tuple[Any, ...]]
    rows = itertools.zip_longest(read_yaml_mappings(segments), *map(read, texts.values()))
    for number, (segment, *lines) in enumerate(rows, 1):
        if segment is None and not any(line and line.strip() for line in lines):
            continue  # blank lines after the last segment's
        if segment is None or None in lines:
            counts = ", and ".join(f"{path} has {sum(1 for _ in read(path)):,} lines" for path in texts.values())
            raise CCLError(f"{segments} has {sum(1 for _ in read_yaml_mappings(segments)):,} segments, but {counts}.")
        place, keys = f"{segments}, segment {number},", _sort_keys(tuple(segment))
        roles = {each.role for each in keys.times if segment[each.name] is not None}
        if "audio" not in keys.fields or "start" not in roles or len(roles) < 2:
            raise CCLError(f"{place} must give wav, offset, duration.")
        if cut := [key for key in keys.unused if key.isdigit()]:  # in braces, a comma starts the next key
            raise CCLError(f"{place} has a decimal comma before {cut[0]}; write a decimal point.")
        unused |= dict.fromkeys(keys.unused)
        times = {each.name: segment[each.name] or "" for each in keys.times}
        span = read_span(times, keys.times, Numerals(map(number_in, times.values())), place)
        fields = {ours: segment[key] or "" for ours, key in keys.fields.items()} | dict(zip(texts, lines, strict=True))
        talk = Path(fields["audio"]).stem
        yield make_clip(place, f"{talk}_{in_talk[talk]}", folder / "wav", fields, span)
        in_talk[talk] += 1
    note_unused(segments, "key", unused)


@functools.lru_cache(64)
def _sort_keys(names: tuple[str, ...]) -> _Keys:
    """Sort a segment's keys into fields, times and unused ones."""
    fields = {ours: name for theirs, ours in reversed(_FIELDS.items()) for name in names if bare(name) == theirs}
    times = time_columns(names)
    used = {*fields.values(), *(each.name for each in times)}
    return _Keys(fields, times, [name for name in names if name not in used])
