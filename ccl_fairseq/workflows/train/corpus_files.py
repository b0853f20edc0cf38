"""From the files and the model that a user names to the three sets of pairs."""

import functools
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...data.folder import read_manifest
from ...data.options import Layout, TextOptions
from ...data.pairs.reading import Pair, sentence_key, tidy
from ...data.pairs.sides import Direction
from ...data.provenance import digest_of_blocks
from ...data.speech.clip import Clip
from ...data.speech.clip_lists import TableLayout, table_clips
from ...errors import CCLError, note, require_fairseq
from ...files.lines import read_lines
from ...huggingface import require_extra
from ..model.finding import find_pretrained
from ..model.folder import ModelFolder
from .base_model import BaseModel, open_base, prepared_file, read_prepared
from .splits import Splits, make_splits, read_corpora

_LINE = re.compile(r"line (\d+),$")
_BLOCK_BYTES, _BLOCKS, _DIGITS = 4_096, 8, 8


def read_clips(
    names: Mapping[str, Sequence[str]], directions: Sequence[Direction], layout: Layout, table: TableLayout
) -> tuple[dict[str, list[Pair]], dict[str, Clip]]:
    """Return speech tables as pairs by split, in which a name stands for the clip, and the clips by those names.

    Clips are then held out as text is. A name goes by the audio's content, so the files may move.
    """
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


@dataclass(frozen=True)
class CorpusFiles:
    """The user's files of pairs, by split, and how to read them."""

    names: dict[str, list[str]]
    source_langs: Sequence[str]
    target_langs: Sequence[str]
    layout: Layout = field(default_factory=Layout)
    keep_all: bool = False
    table: TableLayout = field(default_factory=TableLayout)  # for speech

    def directions(self, of_speech: bool = False) -> list[Direction]:
        every = [(source, target) for source in self.source_langs for target in self.target_langs]
        directions = [(source, target) for source, target in every if source != target] or every
        for source, target in directions:
            # Speech may be written down in its own language.
            TextOptions(source, f"{target}_written" if of_speech and source == target else target).check()
        if self.layout.columns and len(directions) > 1:
            raise CCLError("--columns names one source and one target; for several, name the columns by language.")
        return directions

    def read(self, start: ModelFolder | BaseModel | None = None) -> Splits:
        """Return the three sets. Those that are held out avoid what the model `start` was trained on."""
        of_speech = isinstance(start, BaseModel) and start.reads_speech
        directions = self.directions(of_speech)
        clips: dict[str, Clip] = {}
        if of_speech:
            given, clips = read_clips(self.names, directions, self.layout, self.table)
        elif self.table != TableLayout():
            raise CCLError("The flags for a speech table are for Whisper, and this model reads text; drop them.")
        else:
            given = {split: read_corpora(names, directions, self.layout) for split, names in self.names.items()}
        earlier = start.earlier if isinstance(start, BaseModel) else start
        seen = _trained_sources(earlier) if earlier and len(given) < 3 else ()
        splits = replace(make_splits(given, keep_all=self.keep_all, seen=seen), clips=clips)
        for langs, found in zip(
            (self.source_langs, self.target_langs), zip(*splits.directions, strict=True), strict=True
        ):
            if absent := [lang for lang in langs if lang not in found]:
                raise CCLError(f"No training pair is in {absent[0]}; add its corpus, or drop it from -s or -t.")
        return splits


def open_start(path: Path | None) -> ModelFolder | BaseModel | None:
    """Return the model of --from, after checking that the libraries to train it are installed."""
    if path is None:
        require_fairseq()
        return None
    model = ModelFolder(path)
    if pretrained := find_pretrained(path):
        require_extra("A pretrained model", "llm")
        return open_base(pretrained, model if model.exists() else None)
    if not model.exists() or not model.is_trained:
        fault = "has not finished training" if model.exists() else "is neither"
        raise CCLError(
            "--from takes a folder that ccl train has finished, or a pretrained translator's folder or OWNER/NAME, "
            f"and {path} {fault}."
        )
    require_fairseq()
    return model


def _trained_sources(model: ModelFolder) -> set[str]:
    """Their keys. A model that goes on from this one must not be tested on them."""
    langs = read_manifest(model.data) or {}
    path = prepared_file(model, "train") if model.tuned.is_dir() else model.corpus / f"train.{langs.get('source_lang')}"
    if not path.is_file():
        note(f"{path} is gone, so the held-out pairs may be ones that {model.path} was trained on.")
        return set()
    if model.tuned.is_dir():
        return {sentence_key(pair[0]) for pairs in read_prepared(model, "train").values() for pair in pairs}
    return {sentence_key(line.partition(" ")[2] if langs.get("tags") else line) for line in read_lines(path)}
