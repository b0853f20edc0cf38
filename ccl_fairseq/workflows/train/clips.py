"""Speech tables as pairs, in which a name stands for the clip, so that they are held out and sifted as text is."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from ...data.digests import digest_of_blocks
from ...data.options import Layout
from ...data.pairs import Direction, Pair, tidy
from ...data.speech.clip import Clip
from ...data.speech.table import TableLayout, table_clips
from ...errors import CCLError

_LINE = re.compile(r"line (\d+),$")
_BLOCK_BYTES, _BLOCKS, _DIGITS = 4_096, 8, 8


def read_clips(
    names: Mapping[str, Sequence[str]], directions: Sequence[Direction], layout: Layout, table: TableLayout
) -> tuple[dict[str, list[Pair]], dict[str, Clip]]:
    """The pairs by split, and the clips by their names. A name goes by the audio's content, so the files may move."""
    from ...data.speech.audio import clip_seconds

    if len(directions) > 1:
        raise CCLError("A table of clips does not name its languages; give one language to -s and one to -t.")
    if layout.columns:
        raise CCLError("--columns is for text; name a speech table's with --audio-column and --text-column.")
    digest = functools.cache(lambda audio: digest_of_blocks([audio], _BLOCK_BYTES, _BLOCKS)[:_DIGITS])
    given, clips = {split: list[Pair]() for split in names}, dict[str, Clip]()
    for split, path in ((key, each) for key in names for each in names[key]):
        before = len(given[split])
        for clip in table_clips(Path(path), replace(table, literal_quotes=layout.literal_quotes)):
            end = clip.offset + clip_seconds(clip)
            name = tidy(f"{clip.audio.name}, {clip.offset:.2f} to {end:.2f} s ({digest(clip.audio)})")
            clips[name] = clip
            given[split].append(
                Pair(name, tidy(clip.translation), directions[0], path, int(*_LINE.findall(clip.place)))
            )
        if len(given[split]) == before:
            raise CCLError(f"{path} holds no clip.")
    return given, clips
