"""Reading what a run has recorded so far: our history, fairseq's log, or a transformers Trainer's state."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ..core.history import FILE_NAME, VALIDATION_FILE, VALIDATION_SCORES, Row, read_history, read_validations
from ..errors import CCLError
from ..files.json_values import is_number, object_in_line, read_json_object
from ..files.lines import read_lines
from ..files.numerals import as_number

if TYPE_CHECKING:
    from ..core.stages import Stages

WHY_EMPTY = (
    f"holds no {FILE_NAME} and no validation score. A run writes them at the end of its first epoch. "
    "For a run without the plugin, give what fairseq-train printed, or keep that in its folder as a .log file."
)
_TRAINER_STATE = "trainer_state.json"
_SIMPLE_LINE = re.compile(r"epoch \d+(?: \| valid on '(.+?)' subset)?( \| .*|: +\d+ / \d+ .*)")
_SIMPLE_VALUE = re.compile(r"\b(\w+)[ =]([^ ,]+)")
_JSON_LINE = re.compile(r'\{"epoch": .*\}')
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LONGEST_ENTRY = 10_000  # a longer line is the configuration or a sentence, and slow to search


@dataclass
class RecordedRun:
    """A run's validation scores, and its curriculum's history, which is empty for a baseline."""

    name: str
    validations: list[Row]
    history: list[Row]

    @property
    def settings(self) -> dict[str, Any]:
        """The curriculum's settings in the history's last row, or {} for a baseline."""
        return self.history[-1].get("settings", {}) if self.history else {}

    @property
    def is_empty(self) -> bool:
        return not self.validations and not self.history

    @property
    def has_curriculum(self) -> bool:
        return any(row["competence"] is not None for row in self.history)

    @cached_property
    def stages(self) -> "Stages | None":
        """The run's stages, or None if they have no curve. A running average of the weights alone is no stage."""
        if not (state := self.settings.get("stages")):
            return None
        from ..core.stages import Stages  # imports torch

        try:
            stages = Stages.from_state_dict(state)
            stages.values_at(1)
        except (AttributeError, CCLError, TypeError):
            raise CCLError(f"{self.name} has wrong stages; give its history as training wrote it.") from None
        return stages if stages.curves else None

    @property
    def is_vanilla(self) -> bool:
        """Whether this is what the paper calls vanilla CL: two views, and no curriculum."""
        return bool(self.history) and not self.has_curriculum and not self.stages

    def scored(self, metric: str) -> list[Row]:
        """Return the validations that have this metric."""
        return [row for row in self.validations if row.get(f"valid_{metric}") is not None]

    def best(self, metric: str) -> Row:
        """Return the best validation, and of equal ones the earliest. The run must have this metric."""
        return max(self.scored(metric), key=lambda row: merit(row, metric))


def merit(row: Row, metric: str) -> float:
    """Return a validation's score, negated if it is a loss, so that more is better."""
    return row[f"valid_{metric}"] * (-1 if metric.endswith("loss") else 1)


def read_run(path: Path, name: str) -> RecordedRun:
    """Read a run from its save folder, its history file, or fairseq's log."""
    if not path.exists():
        raise CCLError(f"{path} does not exist; give a run's save folder.")
    if path.suffix == ".pt":
        raise CCLError(f"{path} is a checkpoint; give its save folder, {path.parent}.")
    is_history = path.is_file() and ".jsonl" in map(str.lower, path.suffixes)
    history = read_history(path) if is_history or (path / FILE_NAME).exists() else []
    if (path / VALIDATION_FILE).exists():
        validations = read_validations(path)
    elif history:
        validations = [row for row in history if any(f"valid_{key}" in row for key in VALIDATION_SCORES)]
    elif states := [*path.glob(_TRAINER_STATE), *path.glob(f"checkpoint-*/{_TRAINER_STATE}")]:
        validations = _read_trainer_evaluations(max(states, key=os.path.getmtime))
    else:
        logs = [path] if path.is_file() else sorted(path.glob("*.log"), key=os.path.getmtime)
        validations = _read_logged_validations(logs)
    return RecordedRun(name, validations, history)


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return each path without the folders that all of them share."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100, since a link keeps its own name
    if twice := [path for path in whole if whole.count(path) > 1]:
        raise CCLError(f"{twice[0]} is given twice; name it once.")
    shared = os.path.commonpath([path.parent for path in whole]) if whole else ""
    return [str(path.relative_to(shared)) for path in whole]


def _read_trainer_evaluations(state: Path) -> list[Row]:
    """Return the validations in a trainer_state.json, which keeps no clock beside them."""
    try:
        entries = [(int(each["step"]), each) for each in read_json_object(state)["log_history"] if "eval_loss" in each]
    except (KeyError, OverflowError, TypeError, ValueError):
        raise CCLError(f"{state} is not as the Trainer writes it; if the run is saving now, try again.") from None
    names = {f"eval_{key}": f"valid_{key}" for key in VALIDATION_SCORES}
    return [  # without a score of NaN, which would pass for the best
        {"num_updates": step, **{ours: entry[key] for key, ours in names.items() if is_number(entry.get(key))}}
        for step, entry in entries
    ]


def _read_logged_validations(logs: Iterable[Path]) -> list[Row]:
    """Return the first subset's validations in a run's logs, as rows of ccl_validation.jsonl."""
    scores: dict[int, Row] = {}
    clock = {0: 0.0}
    first_subset, last_wall, earlier_seconds = None, 0.0, 0.0
    lines = (line for log in logs for line in read_lines(log, any_line_end=True))
    for subset, values in filter(None, map(entry_in, lines)):
        update = int(values["num_updates"])
        if subset is not None:
            first_subset = first_subset or subset
            if subset == first_subset:
                row = {f"valid_{key}": values[key] for key in VALIDATION_SCORES if key in values}
                scores[update] = {"num_updates": update, **row}
        elif "wall" in values:
            # A resumed run starts its clock again, and repeats the updates since its checkpoint.
            if values["wall"] < last_wall or update < next(reversed(clock)):
                clock = {done: seconds for done, seconds in clock.items() if done < max(update, 1)}
                scores = {done: row for done, row in scores.items() if done <= update}
                earlier_seconds = max(clock.values())
            last_wall = values["wall"]
            clock[update] = earlier_seconds + last_wall
    updates = sorted(scores)
    seconds = np.interp(updates, list(clock), list(clock.values())).round(1).tolist()
    return [scores[update] | {"elapsed_seconds": time} for update, time in zip(updates, seconds, strict=True)]


def entry_in(line: str) -> tuple[str | None, dict[str, float]] | None:
    """Parse a line of fairseq's log into its validation subset (None in training) and numbers, or return None."""
    if len(line) > _LONGEST_ENTRY:
        return None
    line = _COLOUR.sub("", line).replace("\xa0", " ")  # as a terminal or a web page gives it
    if (found := _JSON_LINE.search(line)) and (record := object_in_line(found[0])):
        tag = next((key.removesuffix("num_updates") for key in record if key.endswith("num_updates")), "")
        subset = None if tag in ("", "train_") else tag[:-1]
        texts = {key.removeprefix(tag): str(value) for key, value in record.items()}
    elif found := _SIMPLE_LINE.search(line):
        subset, texts = found[1], dict(_SIMPLE_VALUE.findall(found[2]))
    else:
        return None
    numbers = {key: as_number(text) for key, text in texts.items()}
    values = {key: number for key, number in numbers.items() if number is not None and is_number(number)}
    return (subset, values) if values.get("num_updates", -1) >= 0 else None
