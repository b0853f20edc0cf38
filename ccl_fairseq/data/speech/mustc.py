"""MuST-C's layout: for each split, a YAML list of segments of talks, and text files with a line for each."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from ...errors import CCLError
from ...files import read_lines
from .clip import Clip, Split, make_clip

# Every value stays a string, so a speaker called "no" or "007" keeps their name.
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NEEDED = ("wav", "offset", "duration")


def mustc_splits(root: Path, source_lang: str, target_lang: str) -> dict[str, Split]:
    """`root` is the folder above en-de, en-de itself, or the folder of the splits."""
    for data in (root / f"{source_lang}-{target_lang}" / "data", root / "data", root):
        if folders := sorted(path.parent for path in data.glob("*/txt") if not path.parent.name.startswith(".")):
            return {folder.name: functools.partial(_clips, folder, source_lang, target_lang) for folder in folders}
    raise CCLError(f"{root} has no {source_lang}-{target_lang}/data/SPLIT/txt; check the folder, -s and -t.")


def _clips(folder: Path, source_lang: str, target_lang: str) -> Iterator[Clip]:
    segments, target, source = (folder / "txt" / f"{folder.name}.{end}" for end in ("yaml", target_lang, source_lang))
    texts = {"tgt_text": target, **({"src_text": source} if source.exists() else {})}
    in_talk: Counter[str] = Counter()
    rows = itertools.zip_longest(_segments(segments), *map(read_lines, texts.values()))
    for number, (segment, *lines) in enumerate(rows, 1):
        if segment is None or None in lines:
            counts = ", and ".join(f"{path} has {sum(1 for _ in read_lines(path)):,} lines" for path in texts.values())
            raise CCLError(f"{segments} has {sum(1 for _ in _segments(segments)):,} segments, but {counts}.")
        place = f"{segments}, segment {number},"
        if not isinstance(segment, dict) or not all(isinstance(segment.get(key), str) for key in _NEEDED):
            raise CCLError(f"{place} must give {', '.join(_NEEDED)}.")
        fields = {**segment, "audio": segment["wav"], "speaker": str(segment.get("speaker_id", ""))}
        talk = Path(segment["wav"]).stem
        yield make_clip(place, f"{talk}_{in_talk[talk]}", folder / "wav", fields | dict(zip(texts, lines, strict=True)))
        in_talk[talk] += 1


def _segments(path: Path) -> Iterator[Any]:
    """Item by item: parsed whole, the training list would take over a gigabyte."""
    item: list[str] = []
    for number, line in enumerate(itertools.chain(read_lines(path), ["- "]), 1):
        if line.startswith("- ") and item:
            try:
                parsed = yaml.load("\n".join(item), _LOADER) or []
            except yaml.YAMLError:
                parsed = None
            if not isinstance(parsed, list):
                raise CCLError(f"{path}, line {number - len(item)}, does not start a YAML list item.")
            yield from parsed
            item = []
        item.append(line)
