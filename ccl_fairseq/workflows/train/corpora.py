"""From what a user names to splits."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ...data.folder import read_manifest
from ...data.options import Layout, TextOptions
from ...data.pairs import Direction
from ...errors import CCLError, note
from ...files import read_lines
from ..model_folder import ModelFolder
from .splits import Splits, make_splits, read_corpora, sentence_key


@dataclass(frozen=True)
class Corpora:
    """The user's files of pairs, by split, and how to read them."""

    names: dict[str, list[str]]
    source_langs: Sequence[str]
    target_langs: Sequence[str]
    layout: Layout = field(default_factory=Layout)
    keep_all: bool = False

    def directions(self) -> list[Direction]:
        every = [(source, target) for source in self.source_langs for target in self.target_langs]
        directions = [(source, target) for source, target in every if source != target] or every
        for direction in directions:
            TextOptions(*direction).check()
        if self.layout.columns and len(directions) > 1:
            raise CCLError("--columns names one source and one target; for several, name the columns by language.")
        return directions

    def read(self, start: ModelFolder | None = None) -> Splits:
        directions = self.directions()
        given = {split: read_corpora(names, directions, self.layout) for split, names in self.names.items()}
        holds_out = len(given) < 3
        splits = make_splits(given, keep_all=self.keep_all, seen=_trained_sources(start) if start and holds_out else ())
        for langs, found in zip(
            (self.source_langs, self.target_langs), zip(*splits.directions, strict=True), strict=True
        ):
            if absent := [lang for lang in langs if lang not in found]:
                raise CCLError(f"No training pair is in {absent[0]}; add its corpus, or drop it from -s or -t.")
        return splits


def open_start(path: Path) -> ModelFolder:
    """The model of --from."""
    model = ModelFolder(path)
    if not model.exists() or not model.checkpoint.is_file():
        fault = "has not finished training" if model.exists() else "is none"
        raise CCLError(f"--from takes a folder that ccl train has finished, and {path} {fault}.")
    return model


def _trained_sources(model: ModelFolder) -> set[str]:
    """Their keys. A model that goes on from this one must not be tested on them."""
    langs = read_manifest(model.data) or {}
    path = model.corpus / f"train.{langs.get('source_lang')}"
    if not path.is_file():
        note(f"{path} is gone, so the held-out pairs may be ones that {model.path} was trained on.")
        return set()
    return {sentence_key(line.partition(" ")[2] if langs.get("tags") else line) for line in read_lines(path)}
