"""The history: ccl_history.jsonl has a row for each curriculum update, ccl_validation.jsonl for each validation."""

import itertools
import json
import logging
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files.atomic import write_text_atomically
from ..files.json_values import is_number, object_in_line
from ..files.lines import read_lines
from ..files.records import check_format

logger = logging.getLogger(__name__)

FILE_NAME = "ccl_history.jsonl"
VALIDATION_FILE = "ccl_validation.jsonl"
FORMAT = 1
VALIDATION_SCORES = ("bleu", "chrf", "loss", "nll_loss", "accuracy")  # each as valid_NAME, if the host measures it
QUANTILES = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)
HEAVIEST = 0.05  # the share of the sentences whose part of all the weight is reported
_NUMBERS = ("epoch", "num_updates", "elapsed_seconds")
_NUMBERS_OR_NULL = ("train_cl", "valid_cl", "competence", "mean_weight", "weight_of_heaviest")

Row = dict[str, Any]


class History:
    """A run's history rows. They are saved in the checkpoint and the files mirror them, so resuming repeats none.

    `folder` is None on the ranks that do not write. `saved` holds what `state_dict` gave.
    """

    def __init__(self, folder: Path | None, saved: dict[str, Any] | None = None) -> None:
        self._folder = folder
        if folder is not None:
            folder.mkdir(parents=True, exist_ok=True)
        # A run that goes on was not finished after all.
        self.rows = [{**row, "finished": False} for row in saved["history"] if not row["provisional"]] if saved else []
        self._validations: list[Row] = list(saved["validations"]) if saved else []
        for name, rows in ((FILE_NAME, self.rows), (VALIDATION_FILE, self._validations)):
            if saved:
                self._write_jsonl_rows(name, rows)
            elif folder is not None and (folder / name).exists():
                paths = (folder / f"{name}.{number}" for number in itertools.count(1))
                kept = (folder / name).rename(next(path for path in paths if not path.exists()))
                logger.warning("This run starts at update 0, so the history already in its folder is now %s.", kept)

    def add(self, row: Row) -> None:
        """Append a row, in the place of a provisional one or one for the same update."""
        if self.rows and (self.rows[-1]["provisional"] or self.rows[-1]["num_updates"] == row["num_updates"]):
            self.rows.pop()
        self.rows.append({"format": FORMAT, **row})
        self._write_jsonl_rows(FILE_NAME, self.rows)

    def amend_last(self, **values: Any) -> None:
        self.rows[-1].update(values)
        self._write_jsonl_rows(FILE_NAME, self.rows)

    def add_validation(self, row: Row) -> None:
        earlier = [each for each in self._validations if each["num_updates"] != row["num_updates"]]
        self._validations = [*earlier, {"format": FORMAT, **row}]
        self._write_jsonl_rows(VALIDATION_FILE, self._validations)

    def state_dict(self) -> dict[str, list[Row]]:
        return {"history": self.rows, "validations": self._validations}

    def _write_jsonl_rows(self, name: str, rows: list[Row]) -> None:
        if self._folder is not None:
            write_text_atomically(self._folder / name, "".join(json.dumps(row, allow_nan=False) + "\n" for row in rows))


def gap_of(row: Row) -> float | None:
    """Return a row's valid_cl minus its train_cl, or None if it lacks either."""
    return None if row["valid_cl"] is None or row["train_cl"] is None else float(row["valid_cl"] - row["train_cl"])


def read_history(path: Path) -> list[Row]:
    """Return the rows of a history file, or of the one in a save folder."""
    path = path / FILE_NAME if path.is_dir() else path
    if not (rows := _read_jsonl_rows(path, "epoch", "num_updates", "train_cl", "valid_cl", "competence")):
        raise CCLError(f"{path} has no rows yet; let that run finish first.")
    return rows


def read_validations(folder: Path) -> list[Row]:
    return _read_jsonl_rows(folder / VALIDATION_FILE, "num_updates", "elapsed_seconds")


def _read_jsonl_rows(path: Path, *required: str) -> list[Row]:
    lines = enumerate(read_lines(path, any_line_end=True), 1)
    return [_parse_history_row(line, path, number, required) for number, line in lines if line.strip()]


def _parse_history_row(line: str, path: Path, number: int, required: tuple[str, ...]) -> Row:
    row = object_in_line(line)
    if row is None or not is_number(row.get("format")):
        raise CCLError(f"{path}, line {number}, is not a row of a {FILE_NAME}; give the file as training wrote it.")
    check_format(path, row["format"], FORMAT)
    for key in (*required, *row):
        if key not in row or not _is_valid(key, row[key]):
            fault = "no number" if key in required and not isinstance(row.get(key), int | float) else "a wrong value"
            raise CCLError(f"{path}, line {number}, has {fault} for {key}; give the file as training wrote it.")
    return row


def _is_valid(key: str, value: Any) -> bool:
    """Return whether a row's value has the type that training writes. Unknown keys pass, since a format may grow."""
    if key == "settings":
        return isinstance(value, dict) and is_number(value.get("t_max") or 0)
    if key in ("difficulty_quantiles", "weight_quantiles"):
        is_full = isinstance(value, list) and len(value) == len(QUANTILES) and all(map(is_number, value))
        return is_full or value in (None, [])  # a run with one view scores no sentence
    if key in ("provisional", "finished", "curriculum_ended"):
        return isinstance(value, bool | None)
    if key in (*_NUMBERS_OR_NULL, *(f"valid_{name}" for name in VALIDATION_SCORES)):
        return value is None or is_number(value)
    return key not in _NUMBERS or is_number(value)
