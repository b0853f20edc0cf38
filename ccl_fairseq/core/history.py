"""ccl_history.jsonl: a row for each curriculum update."""

import itertools
import json
import logging
from pathlib import Path
from typing import Any

from ..errors import CCLError
from ..files import read_lines, write_text_atomically

logger = logging.getLogger(__name__)

FILE_NAME = "ccl_history.jsonl"
FORMAT = 1
_NUMBER = (int, float)
_REQUIRED: dict[str, tuple[type, ...]] = {
    "epoch": _NUMBER,
    "num_updates": _NUMBER,
    "train_cl": (*_NUMBER, type(None)),
    "valid_cl": (*_NUMBER, type(None)),
    "competence": (*_NUMBER, type(None)),
}

Row = dict[str, Any]


class History:
    """The rows travel in the checkpoint and the file mirrors them, so a resumed run repeats none.

    `folder` is None on the ranks that do not write.
    """

    def __init__(self, folder: Path | None, saved_rows: list[Row] | None = None) -> None:
        self._path = None if folder is None else folder / FILE_NAME
        # A run that goes on was not finished after all.
        self.rows = [{**row, "finished": False} for row in saved_rows or [] if not row["provisional"]]
        if saved_rows is None:
            self._set_aside_earlier_file()
        else:
            self._write()

    def add(self, row: Row) -> None:
        """Append a row, in the place of a provisional one or one for the same update."""
        if self.rows and (self.rows[-1]["provisional"] or self.rows[-1]["num_updates"] == row["num_updates"]):
            self.rows.pop()
        self.rows.append({"format": FORMAT, **row})
        self._write()

    def amend_last(self, **values: Any) -> None:
        self.rows[-1].update(values)
        self._write()

    def _write(self) -> None:
        if self._path is not None:
            write_text_atomically(self._path, "".join(json.dumps(row, allow_nan=False) + "\n" for row in self.rows))

    def _set_aside_earlier_file(self) -> None:
        if self._path is None or not self._path.exists():
            return
        names = (self._path.with_name(f"{FILE_NAME}.{number}") for number in itertools.count(1))
        kept = self._path.rename(next(name for name in names if not name.exists()))
        logger.warning("This run starts at update 0, so the history already in its folder is now %s.", kept)


def read_history(path: Path) -> list[Row]:
    """The rows of a history file, or of the one in a save folder."""
    if path.is_dir():
        path = path / FILE_NAME
    rows = [_parse(line, path, number) for number, line in enumerate(read_lines(path), 1) if line.strip()]
    if not rows:
        raise CCLError(f"{path} has no rows yet; let that run finish first.")
    return rows


def _parse(line: str, path: Path, number: int) -> Row:
    try:
        row = json.loads(line)
    except json.JSONDecodeError:
        row = None
    if not isinstance(row, dict) or not isinstance(row.get("format"), _NUMBER):
        raise CCLError(f"{path}, line {number}, is not a row of a {FILE_NAME}; give the file as training wrote it.")
    if row["format"] != FORMAT:
        raise CCLError(f"{path} has format {row['format']!r} and this release reads {FORMAT}; upgrade ccl-fairseq.")
    for key, types in _REQUIRED.items():
        if key not in row or not isinstance(row[key], types):
            raise CCLError(f"{path}, line {number}, has no number for {key}; give the file as training wrote it.")
    return row
