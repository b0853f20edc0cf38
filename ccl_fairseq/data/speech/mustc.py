"""Reading MuST-C's layout: for each split, a YAML list of segments of talks, and text files with a line for each."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ...errors import CCLError, note, note_unused
from ...files.field_names import bare
from ...files.lines import read_lines
from ...files.numerals import Numerals
from ...files.yaml_lists import read_yaml_mappings
from ..pairs.corpus import find_file
from .clip import Clip, Split, make_clip, number_in, read_span, time_columns

_KEYS = ("wav", "speakerid", "speaker")


def mustc_splits(root: Path, source_lang: str, target_lang: str) -> dict[str, Split]:
    """Return each split by its name. `root` is the folder above en-de, en-de itself, or the folder of the splits."""
    for data in (root / f"{source_lang}-{target_lang}" / "data", root / "data", root):
        if folders := sorted(path.parent for path in data.glob("*/txt") if not path.parent.name.startswith(".")):
            for other in sorted({path.parent for path in data.glob("[!.]*/wav")} - {*folders}):
                note(f"{other} has no folder txt, so it is not prepared.")
            return {
                each.name: functools.partial(_read_clips_of_split, each, source_lang, target_lang) for each in folders
            }
    raise CCLError(f"{root} has no {source_lang}-{target_lang}/data/SPLIT/txt; check the folder, -s and -t.")


def _read_clips_of_split(folder: Path, source_lang: str, target_lang: str) -> Iterator[Clip]:
    prefix = folder / "txt" / folder.name
    segments, target = (find_file(prefix, end) or Path(f"{prefix}.{end}") for end in ("yaml", target_lang))
    texts = {"tgt_text": target}
    if source := find_file(prefix, source_lang):
        texts["src_text"] = source
    else:
        note(f"There is no {prefix}.{source_lang}, so that split has no transcripts; -s gives their ending.")
    in_talk: Counter[str] = Counter()
    unused: dict[str, None] = {}
    rows: Any = itertools.zip_longest(read_yaml_mappings(segments), *map(read_lines, texts.values()))
    for number, (segment, *lines) in enumerate(rows, 1):
        if segment is None and not any(line and line.strip() for line in lines):
            continue  # blank lines after the last segment's
        if segment is None or None in lines:
            counts = ", and ".join(f"{path} has {sum(1 for _ in read_lines(path)):,} lines" for path in texts.values())
            raise CCLError(f"{segments} has {sum(1 for _ in read_yaml_mappings(segments)):,} segments, but {counts}.")
        place, columns = f"{segments}, segment {number},", time_columns(tuple(segment))
        values = {bare(key): value or "" for key, value in segment.items()}
        roles = {each.role for each in columns if segment[each.name] is not None}
        if "wav" not in values or "start" not in roles or len(roles) < 2:
            raise CCLError(f"{place} must give wav, offset, duration.")
        if cut := next(filter(str.isdigit, segment), None):  # in braces, a comma starts the next key
            raise CCLError(f"{place} has a decimal comma before {cut}; write a decimal point.")
        times = {each.name: segment[each.name] or "" for each in columns}
        unused |= {key: None for key in segment if key not in times and bare(key) not in _KEYS}
        span = read_span(times, columns, Numerals(map(number_in, times.values())), place)
        fields = {"audio": values["wav"], "speaker": values.get("speakerid", values.get("speaker", ""))}
        talk = Path(values["wav"]).stem
        fields.update(zip(texts, lines, strict=True))
        yield make_clip(place, f"{talk}_{in_talk[talk]}", folder / "wav", fields, span)
        in_talk[talk] += 1
    note_unused(segments, "key", unused)
