"""Writing and reading the table of `ccl difficulty`, which a user may sort, extend and save again."""

import csv
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from ..data.difficulty_file import read_numbers
from ..errors import CCLError
from ..files.atomic import atomic_file
from ..files.numerals import Numerals
from ..files.records import check_format
from ..files.tables import FORMULA, TableFile, find_table, text_cell

FORMAT = 1
LOSSES = ("cl", "cl_per_token", "run_mean_cl", "nll_per_token")
TEXTS = ("name", "source", "target")
OWN_COLUMNS = ("line", *LOSSES, "tokens", "length", "frames", "objects", *TEXTS, "format")
_NEEDED = ("line", "cl")
_COUNTS = ("line", "tokens", "length", "frames", "objects", "format")
_MISSING = ("", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "-", "\u2013", "\u2014")


@dataclass
class DifficultyTable:
    """The cells of a table by column, with the rows in the order of the corpus."""

    path: Path
    cells: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.cells["line"])

    @property
    def feature_names(self) -> list[str]:
        return [name for name in self.cells if name and name not in ("line", "format", *LOSSES, *TEXTS)]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """Return a column as numbers, with NaN for an empty cell."""
        if name not in self.cells:
            raise CCLError(f"{self.path} has no column {name}; it has {', '.join(filter(None, self.cells))}.")
        return np.array([self.number(name, row) for row in range(len(self))])

    def text(self, name: str, row: int) -> str:
        """Return a cell's text, without the apostrophe that keeps a spreadsheet from running it."""
        cell = self.cells[name][row] if name in self.cells else ""
        return cell.removeprefix("'") if FORMULA.match(cell) else cell

    def number(self, name: str, row: int) -> float:
        """Return one cell as a number, or NaN if it is empty."""
        cell = self.cells[name][row].strip()
        if cell.lower() in _MISSING:
            return math.nan
        place = f"{self.path}, in the {name} of sentence {self.cells['line'][row]},"
        number = self._number_parser.read(cell, place, is_count=name in _COUNTS)
        if number is None or math.isinf(number):
            raise CCLError(
                f"{self.path} has {cell[:40]!r} for {name} of sentence {self.cells['line'][row]}; "
                "give a number, such as 2.5, or leave the cell empty."
            )
        return number

    @cached_property
    def _number_parser(self) -> Numerals:
        return Numerals(cell for name, cells in self.cells.items() if name not in TEXTS for cell in cells)


def check_replaceable(path: Path, added: Collection[str]) -> None:
    """Refuse to replace a file that is no difficulty table, or a table with a user's column that `added` lacks."""
    if path.is_dir() or not path.parent.is_dir():
        raise CCLError(f"Cannot write {path}; name a file in a folder that exists.")
    if not path.exists() or not path.stat().st_size:
        return
    if (found := find_table(path, _NEEDED)) is None:
        raise CCLError(f"{path} exists and is not a table of ccl difficulty; choose another --out.")
    if lost := [name for name in _column_names(found) if name not in ("", *OWN_COLUMNS, *added)]:
        raise CCLError(f"{path} has columns of your own ({', '.join(lost)}) that would be lost; choose another --out.")


def write_difficulty_table(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*columns, "format"])
        writer.writerows([*map(_format_cell, row), FORMAT] for row in zip(*columns.values(), strict=True))


def _format_cell(value: Any) -> str:
    if isinstance(value, str):
        return text_cell(value)
    if not math.isfinite(value):
        return ""
    return str(int(value)) if value == int(value) else f"{value:.6g}"


def read_table(path: Path) -> DifficultyTable:
    """Read a table that `ccl difficulty` wrote, which the user may have sorted or extended."""
    found = find_table(path, _NEEDED)
    if found is None:
        raise CCLError(f"The first line of {path} does not name the columns line and cl; give ccl difficulty's table.")
    header = _column_names(found)
    rows, column = [], header.index("line")
    for place, row in found.rows():
        line = Numerals(()).read(row[column], f"{path}, line {place},", is_count=True)
        if line is None or not line.is_integer():
            raise CCLError(f"{path}, line {place}, has no whole number in the column line.")
        row[column] = str(int(line))
        rows.append(row)
    if not rows:
        raise CCLError(f"{path} has no sentences.")
    rows.sort(key=lambda row: int(row[column]))
    table = DifficultyTable(path, {name: [row[index] for row in rows] for index, name in enumerate(header)})
    if "format" in header and (later := table.numbers("format") > FORMAT).any():
        check_format(path, table.cells["format"][later.argmax()], FORMAT)
    return table


def _column_names(table: TableFile) -> list[str]:
    """Return the header in lower case, with our columns spelled as we spell them."""
    ours = {table.position(name): name for name in OWN_COLUMNS}
    return [ours.get(index, name) for index, name in enumerate(table.columns)]


class ScorableSplit(NamedTuple):
    """A split together with a model that can score its sentences."""

    lines: Sequence[int]  # each sentence's place in the user's own file, from 1
    lines_in_file: int
    columns: dict[str, Sequence[Any]]  # lengths and texts
    score: Callable[[int], Iterable[tuple[Any, Any]]]  # each batch's ids and SentenceLosses, in one draw of the views
    curriculum: dict[str, Any] | None  # the saved state of a run that trained on exactly these


def write_difficulties(split: ScorableSplit, draws: int, own_columns: Mapping[str, Path], out: Path) -> list[int]:
    """Score the split and write its table. Return the lines that got no score."""
    from ..core.curriculum import mean_cl_of_run  # these import torch, which reading a table does without
    from ..core.loss import ROUNDING_CL

    rows = [line - 1 for line in split.lines]
    own = {
        name: read_numbers(path, split.lines_in_file, "the split's own file", signed=True)[rows].tolist()
        for name, path in own_columns.items()
    }
    cl, nll, tokens = _mean_losses(split, draws)
    if not (cl > ROUNDING_CL * tokens).any():
        raise CCLError("No sentence has a CL loss, since the model's two views are the same; try another --criterion.")
    losses = {"cl": cl, "cl_per_token": cl / tokens}
    if (state := split.curriculum) is not None:
        losses["run_mean_cl"] = mean_cl_of_run(state).numpy() * (tokens if state["plan"]["reduction"] == "mean" else 1)
    losses |= {"nll_per_token": nll / tokens, "tokens": tokens}
    write_difficulty_table(out, {"line": split.lines, **losses, **own, **split.columns})
    return [split.lines[row] for row in np.flatnonzero(~np.isfinite(cl)).tolist()]


def _mean_losses(split: ScorableSplit, draws: int) -> NDArray[np.float64]:
    """Return each sentence's CL loss, NLL and tokens as three rows. A sentence that no batch holds has NaN."""
    totals, counts = np.zeros((3, len(split.lines))), np.zeros(len(split.lines))
    with tqdm(total=draws * len(counts), unit=" sentences", disable=None, leave=False) as progress:
        for ids, losses in (batch for draw in range(draws) for batch in split.score(draw)):
            totals[:, ids.tolist()] += [losses.cl.tolist(), losses.nll.tolist(), losses.tokens.tolist()]
            counts[ids.tolist()] += 1
            progress.update(len(ids))
    return totals / np.where(counts, counts, np.nan)
