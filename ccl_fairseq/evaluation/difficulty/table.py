"""The table that `ccl difficulty` writes, and that a user may sort, extend and save again."""

import csv
import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError
from ...files.atomic import atomic_file
from ...files.numerals import Numerals
from ...files.tables import FORMULA, Table, find_table, text_cell

FORMAT = 1
LOSSES = ("cl", "cl_per_token", "run_mean_cl", "nll_per_token")
TEXTS = ("name", "source", "target")
OWN_COLUMNS = ("line", *LOSSES, "tokens", "length", "frames", "objects", *TEXTS, "format")
_NEEDED = ("line", "cl")
_COUNTS = ("line", "tokens", "length", "frames", "objects", "format")
_MISSING = ("", "na", "n/a", "#n/a", "#nv", "nan", "null", "none", "-", "\u2013", "\u2014")


@dataclass
class DifficultyTable:
    """Its rows are in the order of the corpus."""

    path: Path
    cells: dict[str, list[str]]

    def __len__(self) -> int:
        return len(self.cells["line"])

    @property
    def feature_names(self) -> list[str]:
        return [name for name in self.cells if name and name not in ("line", "format", *LOSSES, *TEXTS)]

    def numbers(self, name: str) -> NDArray[np.float64]:
        """NaN for an empty cell."""
        if name not in self.cells:
            raise CCLError(f"{self.path} has no column {name}; it has {', '.join(filter(None, self.cells))}.")
        return np.array([self.number(name, row) for row in range(len(self))])

    def text(self, name: str, row: int) -> str:
        cell = self.cells[name][row] if name in self.cells else ""
        return cell.removeprefix("'") if FORMULA.match(cell) else cell

    def number(self, name: str, row: int) -> float:
        cell = self.cells[name][row].strip()
        if cell.lower() in _MISSING:
            return math.nan
        place = f"{self.path}, in the {name} of sentence {self.cells['line'][row]},"
        number = self._numerals.read(cell, place, is_count=name in _COUNTS)
        if number is None or math.isinf(number):
            raise CCLError(
                f"{self.path} has {cell[:40]!r} for {name} of sentence {self.cells['line'][row]}; "
                "give a number, such as 2.5, or leave the cell empty."
            )
        return number

    @cached_property
    def _numerals(self) -> Numerals:
        return Numerals(cell for name, cells in self.cells.items() if name not in TEXTS for cell in cells)


def check_replaceable(path: Path, added: Collection[str]) -> None:
    """`added` names the user's columns that the new table will have."""
    if path.is_dir() or not path.parent.is_dir():
        raise CCLError(f"Cannot write {path}; name a file in a folder that exists.")
    if not path.exists() or not path.stat().st_size:
        return
    if (found := find_table(path, _NEEDED)) is None:
        raise CCLError(f"{path} exists and is not a table of ccl difficulty; choose another --out.")
    if lost := [name for name in _columns(found) if name not in ("", *OWN_COLUMNS, *added)]:
        raise CCLError(f"{path} has columns of your own ({', '.join(lost)}) that would be lost; choose another --out.")


def write_table(path: Path, columns: Mapping[str, Sequence[Any]]) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter="\t", lineterminator="\n")
        writer.writerow([*columns, "format"])
        writer.writerows([*map(_cell, row), FORMAT] for row in zip(*columns.values(), strict=True))


def _cell(value: Any) -> str:
    if isinstance(value, str):
        return text_cell(value)
    if not math.isfinite(value):
        return ""
    return str(int(value)) if value == int(value) else f"{value:.6g}"


def read_table(path: Path) -> DifficultyTable:
    found = find_table(path, _NEEDED)
    if found is None:
        raise CCLError(f"The first line of {path} does not name the columns line and cl; give ccl difficulty's table.")
    header = _columns(found)
    rows = [_by_line(row, header.index("line"), f"{path}, line {line},") for line, row in found.rows()]
    if not rows:
        raise CCLError(f"{path} has no sentences.")
    rows.sort(key=lambda row: row[0])
    table = DifficultyTable(path, {name: [row[index] for _, row in rows] for index, name in enumerate(header)})
    if "format" in header and (later := table.numbers("format") > FORMAT).any():
        version = table.cells["format"][later.argmax()]
        raise CCLError(f"{path} has format {version} and this release reads {FORMAT}; upgrade ccl-fairseq.")
    return table


def _columns(table: Table) -> list[str]:
    """In lower case, and ours as we spell them."""
    ours = {table.position(name): name for name in OWN_COLUMNS}
    return [ours.get(index, name) for index, name in enumerate(table.columns)]


def _by_line(row: list[str], column: int, place: str) -> tuple[int, list[str]]:
    line = Numerals(()).read(row[column], place, is_count=True)
    if line is None or not line.is_integer():
        raise CCLError(f"{place} has no whole number in the column line.")
    row[column] = str(int(line))
    return int(line), row
