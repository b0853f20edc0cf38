"""The files of `ccl clean`. Each pair that was read is in the corpus or in the list."""

import csv
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ...data.pairs.reading import Pair
from ...data.pairs.sides import Direction
from ...errors import CCLError
from ...files.atomic import atomic_file
from ...files.signals import uninterrupted
from ...files.tables import text_cell

COLUMNS = ("file", "line", "languages", "reason", "score", "source", "target")


class Verdict(NamedTuple):
    reason: str | None = None  # None for a pair that stays
    score: float | None = None


@dataclass(frozen=True)
class Outputs:
    prefix: str

    @property
    def removed(self) -> Path:
        return Path(f"{self.prefix}.removed.tsv")

    @property
    def work(self) -> Path:
        """The folder of the models and their scores."""
        return Path(f"{self.prefix}.work")

    def corpora(self, directions: Sequence[Direction]) -> dict[Direction, list[Path]]:
        stems = {each: f"{self.prefix}.{'-'.join(each)}" if directions[1:] else self.prefix for each in directions}
        return {direction: [Path(f"{stem}.{lang}") for lang in direction] for direction, stem in stems.items()}

    def files(self, directions: Sequence[Direction]) -> list[Path]:
        return [*(path for paths in self.corpora(directions).values() for path in paths), self.removed]

    def check(self, directions: Sequence[Direction], inputs: Iterable[Path]) -> None:
        if self.prefix.endswith("/") or Path(self.prefix).name in ("", ".."):
            raise CCLError(f"--out takes the start of the files' names, as in {Path(self.prefix, 'clean')}.")
        if ":" in self.prefix:
            raise CCLError(f"fairseq takes a colon for a list of folders, so it cannot use {self.work}; change --out.")
        files = self.files(directions)
        if folder := next(filter(Path.is_dir, files), None):
            raise CCLError(f"{folder} is a folder; choose another --out.")
        # Beside PREFIX.en.gz, a PREFIX.en would make the input unreadable.
        taken = [path for file in files for path in (file, Path(f"{file}.gz")) if path.exists()]
        for path in inputs:
            if any(map(path.samefile, taken)) or path.resolve().is_relative_to(self.work.resolve()):
                raise CCLError(f"--out {self.prefix} would take the place of the input {path}; choose another.")

    def write(self, directions: Sequence[Direction], judged: Iterable[tuple[Pair, Verdict]]) -> None:
        paths = self.files(directions)
        with ExitStack() as renames:
            drafts = {path: renames.enter_context(atomic_file(path)) for path in paths}
            with ExitStack() as stack:
                files = {
                    path: stack.enter_context(draft.open("w", encoding="utf-8", errors="replace", newline=""))
                    for path, draft in drafts.items()
                }
                table, corpora = (
                    csv.writer(files[self.removed], "excel-tab", lineterminator="\n"),
                    self.corpora(directions),
                )
                table.writerow(COLUMNS)
                for pair, verdict in judged:
                    if verdict.reason:
                        table.writerow(_row(pair, verdict))
                    else:
                        for path, text in zip(corpora[pair.direction], pair[:2], strict=True):
                            files[path].write(text.replace("\r\n", "\n").replace("\n", " ") + "\n")
            with uninterrupted():
                for path in paths:  # or a kill between two renames would leave an old side beside a new one
                    path.unlink(missing_ok=True)
                renames.close()


def _row(pair: Pair, verdict: Verdict) -> list[object]:
    score = "" if verdict.score is None else f"{verdict.score:.3f}"
    languages = "-".join(pair.direction)
    return [text_cell(pair.file), pair.line, languages, verdict.reason, score, *map(text_cell, pair[:2])]
