"""Opening the model of --from, and reading the user's files into the three sets of pairs."""

import functools
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from ...data.images.captions import find_caption_table, read_captions
from ...data.images.image_lists import IMAGE_SUFFIXES
from ...data.options import FEATURE_MODEL, Layout, TextOptions
from ...data.pairs.corpus import Pair, tidy
from ...data.pairs.sides import Direction, Sides
from ...data.provenance import digest_of_blocks
from ...data.speech.clip import Clip
from ...data.speech.clip_lists import TableLayout, table_clips
from ...errors import CCLError, quoted, require_fairseq
from ...files.tables import find_table, is_table, top_rows
from ...huggingface import require_extra
from ...llm.options import AUDIO_SUFFIXES
from ..model.finding import find_pretrained, is_exported, read_export_record
from ..model.folder import ModelFolder
from .earlier_model import seen_by
from .fairseq_backend import FairseqBackend
from .splits import Splits, make_splits, read_corpora

if TYPE_CHECKING:
    from .transformers_backend import TransformersBackend

Backend: TypeAlias = "FairseqBackend | TransformersBackend"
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
    table = replace(table, literal_quotes=layout.literal_quotes)
    given, clips = {split: list[Pair]() for split in names}, dict[str, Clip]()
    for split, path in ((key, each) for key in names for each in names[key]):
        before = len(given[split])
        for clip in table_clips(Path(path), _with_text_column(Path(path), table, directions[0][1])):
            seconds = clip_seconds(clip)
            name = tidy(f"{clip.audio.name}, {clip.offset:.2f} to {clip.offset + seconds:.2f} s ({digest(clip.audio)})")
            clips.setdefault(name, clip._replace(duration=seconds))
            given[split].append(
                Pair(name, tidy(clip.translation), directions[0], path, int(*_LINE.findall(clip.place)))
            )
        if len(given[split]) == before:
            raise CCLError(f"{path} holds no clip.")
    return given, clips


def _with_text_column(path: Path, table: TableLayout, target: str) -> TableLayout:
    """Return the layout with the column of translations that a table has, if the user names none."""
    names = [table.text_column, *([target, "translation"] if table.text_column == TableLayout.text_column else [])]
    found = (name for name in names if find_table(path, [table.audio_column, name]))
    return replace(table, text_column=next(found, table.text_column))


def _refuse_file_names(pairs: Sequence[Pair]) -> None:
    """Refuse pairs whose sources or targets are mostly the names of recordings or photographs."""
    for side, endings in itertools.product((0, 1), (AUDIO_SUFFIXES, IMAGE_SUFFIXES)):
        if 2 * len(names := [pair for pair in pairs if pair[:2][side].lower().endswith(endings)]) > len(pairs):
            remedy = "give the table a header, and name its columns with --audio-column and --text-column"
            remedy = remedy if endings is AUDIO_SUFFIXES else "add a column of captions, and a header"
            raise CCLError(f"{names[0].place} has the file name {quoted(names[0][:2][side])} for a sentence; {remedy}.")


@dataclass(frozen=True)
class CorpusFiles:
    """The user's files of pairs, by split, and how to read them."""

    names: dict[str, list[str]]
    source_langs: Sequence[str]
    target_langs: Sequence[str]
    layout: Layout = field(default_factory=Layout)
    keep_all: bool = False
    table: TableLayout = field(default_factory=TableLayout)  # for speech
    image_model: str | None = None

    def directions(self, of_speech: bool = False) -> list[Direction]:
        """Return each pair of a source and a target language, after checking their names."""
        every = [(source, target) for source in self.source_langs for target in self.target_langs]
        directions = [(source, target) for source, target in every if source != target] or every
        for source, target in directions:
            # Speech may be written down in its own language.
            TextOptions(source, f"{target}_written" if of_speech and source == target else target).check()
        if self.layout.columns and len(directions) > 1:
            raise CCLError("--columns names one source and one target; for several, name the columns by language.")
        return directions

    def _are_speech_tables(self) -> bool:
        """Return whether a flag says so, or a table has files under `audio` and either `tgt_text` or no source text."""
        path = Path(self.names["train"][0])
        if self.table != TableLayout() or self.layout.columns or not is_table(path):
            return self.table != TableLayout()
        cells = (cell.lower() for rows in top_rows(path).values() for row in rows for cell in row)
        if not any(cell.endswith(AUDIO_SUFFIXES) for cell in cells) or not (table := find_table(path, ["audio"])):
            return False
        sides = Sides(tuple(self.directions(of_speech=True)), self.layout)
        return table.position(self.table.text_column) is not None or not sides.is_header(table.header, path)

    def _have_photographs(self, backend: Backend) -> bool:
        """Return whether the first table has a column of photographs, and a new or a multimodal model may use it."""
        can_see = not backend.start or (backend.earlier and backend.earlier.read_record().get("media") == "images")
        found = can_see and not self.layout.columns and find_caption_table(Path(self.names["train"][0]))
        if self.image_model and not found:
            raise CCLError("--image-model is for a table with a column of photographs, read without --columns.")
        return bool(found)

    def _read_captions(self, split: str, photographs: dict[Pair, Path]) -> Iterator[Pair]:
        direction, *others = self.directions()
        if others:
            raise CCLError("A model with photographs has one direction; give one language to -s and one to -t.")
        for name in self.names[split]:
            for line, caption, translation in read_captions(Path(name), direction, self.layout.literal_quotes):
                pair = Pair(tidy(caption.text), tidy(translation), direction, name, line)
                photographs[pair] = caption.photograph
                yield pair

    def read(self, backend: Backend) -> Splits:
        """Return the three sets. Those that are held out avoid what the model of --from was trained on."""
        of_speech = backend.reads_speech if backend.is_pretrained else self._are_speech_tables()
        directions = self.directions(of_speech)
        clips, photographs = dict[str, Clip](), dict[Pair, Path]()
        if of_speech:
            given, clips = read_clips(self.names, directions, self.layout, self.table)
            if backend.is_pretrained:
                backend.clips = clips
        elif self.table != TableLayout():
            raise CCLError("This model reads text; drop the flags for a speech table.")
        elif self._have_photographs(backend):
            given = {split: list(self._read_captions(split, photographs)) for split in self.names}
        else:
            given = {split: read_corpora(names, directions, self.layout) for split, names in self.names.items()}
            for pairs in given.values():
                _refuse_file_names(pairs)
        splits = make_splits(given, keep_all=self.keep_all, seen=seen_by(backend.earlier) if backend.earlier else ())
        splits.clips, splits.photographs, splits.image_model = clips, photographs, self.image_model or FEATURE_MODEL
        for side, langs in enumerate((self.source_langs, self.target_langs)):
            found = {direction[side] for direction in splits.directions}
            if absent := [lang for lang in langs if lang not in found]:
                raise CCLError(f"No training pair is in {absent[0]}; add its corpus, or drop it from -s or -t.")
        return splits


def open_start(path: Path | None) -> Backend:
    """Return the backend that trains the model of --from, or a new one, if its libraries are installed."""
    model = ModelFolder(path) if path else None
    if path and (pretrained := find_pretrained(path)):
        require_extra("A pretrained model", "llm")
        from .transformers_backend import TransformersBackend

        if is_exported(path) and (
            (export := read_export_record(path))["form"] != "transformers" or export.get("tagged")
        ):
            raise CCLError(f"{path} is an export that cannot be tuned; give the folder that it was made from.")
        weights = Path(pretrained.name).resolve()
        holder = ModelFolder(path if pretrained.record else weights.parent)
        return TransformersBackend(
            pretrained.name, holder if holder.exists() and holder.tuned.resolve() == weights else None
        )
    if model and not (model.exists() and model.is_trained):
        fault = "has not finished training" if model.exists() else "is neither"
        raise CCLError(
            "--from takes a folder that ccl train has finished, or a pretrained translator's folder or OWNER/NAME, "
            f"and {path} {fault}."
        )
    require_fairseq()
    return FairseqBackend(model)
