"""The pretrained translator that a run starts from, and the pairs as it is given them. Light to import."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...files.lines import read_lines
from ..model.finding import Pretrained, is_exported, read_export_record
from ..model.folder import ModelFolder


@dataclass(frozen=True)
class BaseModel:
    """A pretrained translator to start from."""

    name: str  # as transformers loads it
    family: str
    reads_speech: bool
    earlier: ModelFolder | None = None  # the folder of `ccl train` that holds it

    @property
    def path(self) -> Path:
        return self.earlier.path if self.earlier else Path(self.name)

    @property
    def title(self) -> str:
        """The model's name for a report or a card, which must not name the user's folders."""
        return self.path.resolve().name if self.path.exists() else self.name

    def known_among(self, directions: Iterable[Direction]) -> list[Direction]:
        """Return those of the directions that the model has before any language is added."""
        from ...llm.tuning.translator_tuning import family_to_tune

        family, known = family_to_tune(self.name), []
        for direction in directions:
            with suppress(CCLError):
                family.direction(*direction)
                known.append(direction)
        return known


def folder_of(start: ModelFolder | BaseModel | None) -> ModelFolder | None:
    """Return the folder of `ccl train` that holds the model of --from, if there is one."""
    return start.earlier if isinstance(start, BaseModel) else start


def open_base(model: Pretrained, earlier: ModelFolder | None) -> BaseModel:
    """Return the pretrained model of --from, or refuse an export that cannot be tuned."""
    from ...llm.tuning.translator_tuning import family_to_tune

    if is_exported(path := Path(model.name)):
        record = read_export_record(path)
        if record["form"] != "transformers" or record.get("tagged"):
            raise CCLError(f"{path} is an export that cannot be tuned; give the folder that it was made from.")
    family = family_to_tune(model.name)
    return BaseModel(model.name, family.title, family.reads_speech, earlier)


def prepared_file(folder: ModelFolder, split: str) -> Path:
    """Return the file in which a pretrained model's run keeps a set of pairs."""
    return folder.data / f"{split}.jsonl"


def write_prepared(folder: ModelFolder, parts: Mapping[str, Sequence[Pair]]) -> None:
    """Write each split's pairs as JSON lines, with their languages."""
    with atomic_folder(folder.data) as draft:
        for split, pairs in parts.items():
            with (draft / prepared_file(folder, split).name).open("w", encoding="utf-8") as file:
                file.writelines(json.dumps([*pair.direction, *pair[:2]], ensure_ascii=False) + "\n" for pair in pairs)


def read_prepared(folder: ModelFolder, split: str) -> dict[Direction, list[tuple[str, str]]]:
    """Return a split's pairs by direction, as `write_prepared` wrote them."""
    path, pairs = prepared_file(folder, split), defaultdict(list)
    lines = list(read_lines(path))
    try:
        for source_lang, target_lang, source, target in map(json.loads, lines):
            pairs[source_lang, target_lang].append((source, target))
    except (TypeError, ValueError):
        raise CCLError(f"{path} is not as ccl train wrote it; restore it, or start the run anew.") from None
    return dict(pairs)
