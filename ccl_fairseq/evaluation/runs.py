"""What a training run has recorded so far, whichever host trained it.

MERGED: What training runs recorded, and what follows from it.

MERGED: The validations in what fairseq-train printed, which is all that a run without the plugin leaves.

MERGED: A run's best validation, and when it first matches another's (the paper's Table 4).
"""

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

_SIMPLE_LINE = re.compile(r"epoch \d+(?: \| valid on '(.+?)' subset)?( \| .*|: +\d+ / \d+ .*)")
_SIMPLE_VALUE = re.compile(r"\b(\w+)[ =]([^ ,]+)")
_JSON_LINE = re.compile(r'\{"epoch": .*\}')
_LONGEST_ENTRY = 10_000  # a longer line is the configuration or a sentence, and slow to search


def read_logged_validations(logs: Iterable[Path]) -> list[Row]:
    """Those of the first subset, in the form of ccl_validation.jsonl. Give a resumed run's logs in their order."""
    scores: dict[int, Row] = {}
    clock = {0: 0.0}
    first_subset, last_wall, earlier_seconds = None, 0.0, 0.0
    lines = (line for log in logs for line in read_lines(log, any_line_end=True))
    for subset, values in filter(None, map(entry_in, lines)):
        update = int(values["num_updates"])
        if subset is not None:
            first_subset = first_subset or subset
            if subset == first_subset:
                scores[update] = {f"valid_{key}": values[key] for key in VALIDATION_SCORES if key in values}
        elif "wall" in values:
            # A resumed run starts its clock again, and repeats the updates since its checkpoint.
            if values["wall"] < last_wall or update < next(reversed(clock)):
                clock = {done: seconds for done, seconds in clock.items() if done < max(update, 1)}
                scores = {done: row for done, row in scores.items() if done <= update}
                earlier_seconds = max(clock.values())
            last_wall = values["wall"]
            clock[update] = earlier_seconds + last_wall
    seconds = np.interp(list(scores), list(clock), list(clock.values())).tolist()
    rows = ({"num_updates": update, **row} for update, row in scores.items())
    timed = [{**row, "elapsed_seconds": round(time, 1)} for row, time in zip(rows, seconds, strict=True)]
    return sorted(timed, key=lambda row: row["num_updates"])


def entry_in(line: str) -> tuple[str | None, dict[str, float]] | None:
    """The validation subset, or None in training, and the line's numbers. None for any other line."""
    if len(line) > _LONGEST_ENTRY:
        return None
    if found := _JSON_LINE.search(line):
        subset, texts = _from_json(found[0])
    elif found := _SIMPLE_LINE.search(line):
        subset, texts = found[1], dict(_SIMPLE_VALUE.findall(found[2]))
    else:
        return None
    numbers = {key: as_number(text) for key, text in texts.items()}
    values = {key: number for key, number in numbers.items() if number is not None and is_number(number)}
    return (subset, values) if values.get("num_updates", -1) >= 0 else None


def _from_json(text: str) -> tuple[str | None, dict[str, str]]:
    record = object_in_line(text)
    if record is None:  # two processes wrote into one line
        return None, {}
    tag = next((key.removesuffix("num_updates") for key in record if key.endswith("num_updates")), "")
    texts = {key.removeprefix(tag): str(value) for key, value in record.items()}
    return None if tag in ("", "train_") else tag[:-1], texts


if TYPE_CHECKING:
    from ..core.stages import Stages

WHY_EMPTY = (
    f"holds no {FILE_NAME} and no validation score. A run writes them at the end of its first epoch. "
    "For a run without the plugin, give what fairseq-train printed, or keep that in its folder as a .log file."
)
_TRAINER_STATE = "trainer_state.json"


@dataclass
class Run:
    """A baseline has no history."""

    name: str
    validations: list[Row]
    history: list[Row]

    @property
    def settings(self) -> dict[str, Any]:
        return self.history[-1].get("settings", {}) if self.history else {}

    @property
    def is_empty(self) -> bool:
        return not self.validations and not self.history

    @property
    def has_curriculum(self) -> bool:
        return any(row["competence"] is not None for row in self.history)

    @cached_property
    def stages(self) -> "Stages | None":
        """None unless it has a curve. A running average of the weights alone is no stage."""
        if not (state := self.settings.get("stages")):
            return None
        from ..core.stages import Stages  # imports torch

        try:
            stages = Stages.from_state_dict(state)
            stages.values_at(1)
        except (AttributeError, CCLError, TypeError):
            raise CCLError(
                f"The history of {self.name} has wrong stages; give the file as training wrote it."
            ) from None
        return stages if stages.curves else None

    @property
    def is_vanilla(self) -> bool:
        """The paper's vanilla CL: two views, and no curriculum."""
        return bool(self.history) and not self.has_curriculum and not self.stages

    def scored(self, metric: str) -> list[Row]:
        return [row for row in self.validations if row.get(f"valid_{metric}") is not None]


def read_runs(paths: Sequence[Path]) -> list[Run]:
    """Some may have nothing yet, but not all."""
    runs = [read_run(path, name) for path, name in zip(paths, short_names(paths), strict=True)]
    if all(run.is_empty for run in runs):
        raise CCLError(f"{paths[0]} {WHY_EMPTY}")
    return runs


def read_run(path: Path, name: str) -> Run:
    """From a save folder, a history file, or fairseq's log."""
    if not path.exists():
        raise CCLError(f"{path} does not exist; give a run's save folder.")
    if path.suffix == ".pt":
        raise CCLError(f"{path} is a checkpoint; give its save folder, {path.parent}.")
    is_history = path.is_file() and ".jsonl" in path.suffixes
    history = read_history(path) if is_history or (path / FILE_NAME).exists() else []
    if (path / VALIDATION_FILE).exists():
        validations = read_validations(path)
    elif history:
        validations = [row for row in history if any(f"valid_{key}" in row for key in VALIDATION_SCORES)]
    elif states := [*path.glob(_TRAINER_STATE), *path.glob(f"checkpoint-*/{_TRAINER_STATE}")]:
        validations = _evaluations(max(states, key=_age))
    else:
        validations = read_logged_validations([path] if path.is_file() else sorted(path.glob("*.log"), key=_age))
    return Run(name, validations, history)


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each path without the folders that all of them share."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100, since a link keeps its own name
    if twice := [path for path in whole if whole.count(path) > 1]:
        raise CCLError(f"{twice[0]} is given twice; name it once.")
    shared = os.path.commonpath([path.parent for path in whole]) if whole else ""
    return [str(path.relative_to(shared)) for path in whole]


def _age(path: Path) -> int:
    return path.stat().st_mtime_ns


def _evaluations(state: Path) -> list[Row]:
    """transformers keeps no clock beside them."""
    advice = f"{state} is not as the Trainer writes it; if the run is saving now, try again."
    try:
        log = read_json_object(state)["log_history"]
        rows = [
            (entry["step"], {key: entry[f"eval_{key}"] for key in VALIDATION_SCORES if f"eval_{key}" in entry})
            for entry in log
            if "eval_loss" in entry
        ]
    except CCLError as error:
        raise CCLError(f"{error} {advice}") from None
    except (KeyError, TypeError):
        raise CCLError(advice) from None
    if not all(is_number(step) and (is_number(row["loss"]) or isinstance(row["loss"], float)) for step, row in rows):
        raise CCLError(advice)
    # A score of NaN would pass for the best.
    return [
        {"num_updates": step, **{f"valid_{key}": score if is_number(score) else None for key, score in row.items()}}
        for step, row in rows
    ]


def goodness(row: Row, metric: str) -> float:
    """The score, signed so that more is better."""
    return row[f"valid_{metric}"] * (-1 if metric.endswith("loss") else 1)


def best_validation(run: Run, metric: str) -> Row | None:
    """The earliest, of equal ones."""
    return max(run.scored(metric), key=lambda row: goodness(row, metric), default=None)


def first_to_reach(run: Run, target: Row, metric: str) -> Row | None:
    return next((row for row in run.scored(metric) if goodness(row, metric) >= goodness(target, metric)), None)
