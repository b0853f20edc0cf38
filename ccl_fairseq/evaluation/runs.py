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
_LONGEST_ENTRY = 10_000  # a longer line is the configuration or a sentence, and slow to search


@dataclass
class RecordedRun:
    """A run's validation scores, and its curriculum's history, which is empty for a baseline."""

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
        """The run's stages, or None if they have no curve. A running average of the weights alone is no stage."""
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
        """Whether this is what the paper calls vanilla CL: two views, and no curriculum."""
        return bool(self.history) and not self.has_curriculum and not self.stages

    def scored(self, metric: str) -> list[Row]:
        """Return the validations that have this metric."""
        return [row for row in self.validations if row.get(f"valid_{metric}") is not None]


def read_runs(paths: Sequence[Path]) -> list[RecordedRun]:
    """Read the runs, and refuse them if none has recorded anything yet."""
    runs = [read_run(path, name) for path, name in zip(paths, short_names(paths), strict=True)]
    if all(run.is_empty for run in runs):
        raise CCLError(f"{paths[0]} {WHY_EMPTY}")
    return runs


def read_run(path: Path, name: str) -> RecordedRun:
    """Read a run from its save folder, its history file, or fairseq's log."""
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
        validations = _read_trainer_evaluations(max(states, key=_modified_time))
    else:
        validations = _read_logged_validations(
            [path] if path.is_file() else sorted(path.glob("*.log"), key=_modified_time)
        )
    return RecordedRun(name, validations, history)


def short_names(paths: Sequence[Path]) -> list[str]:
    """Return each path without the folders that all of them share."""
    whole = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100, since a link keeps its own name
    if twice := [path for path in whole if whole.count(path) > 1]:
        raise CCLError(f"{twice[0]} is given twice; name it once.")
    shared = os.path.commonpath([path.parent for path in whole]) if whole else ""
    return [str(path.relative_to(shared)) for path in whole]


def _modified_time(path: Path) -> int:
    return path.stat().st_mtime_ns


def _read_trainer_evaluations(state: Path) -> list[Row]:
    """Return the validations in a trainer_state.json, which keeps no clock beside them."""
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


def _signed_score(row: Row, metric: str) -> float:
    """Return the score, signed so that more is better."""
    return row[f"valid_{metric}"] * (-1 if metric.endswith("loss") else 1)


def best_validation(run: RecordedRun, metric: str) -> Row | None:
    """Return the run's best validation, and of equal ones the earliest."""
    return max(run.scored(metric), key=lambda row: _signed_score(row, metric), default=None)


def first_to_reach(run: RecordedRun, target: Row, metric: str) -> Row | None:
    """Return the run's first validation that is at least as good as the target (the paper's Table 4)."""
    return next(
        (row for row in run.scored(metric) if _signed_score(row, metric) >= _signed_score(target, metric)), None
    )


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
    """Parse a line of fairseq's log into its validation subset (None in training) and numbers, or return None."""
    if len(line) > _LONGEST_ENTRY:
        return None
    if found := _JSON_LINE.search(line):
        subset, texts = _parse_json_entry(found[0])
    elif found := _SIMPLE_LINE.search(line):
        subset, texts = found[1], dict(_SIMPLE_VALUE.findall(found[2]))
    else:
        return None
    numbers = {key: as_number(text) for key, text in texts.items()}
    values = {key: number for key, number in numbers.items() if number is not None and is_number(number)}
    return (subset, values) if values.get("num_updates", -1) >= 0 else None


def _parse_json_entry(text: str) -> tuple[str | None, dict[str, str]]:
    record = object_in_line(text)
    if record is None:  # two processes wrote into one line
        return None, {}
    tag = next((key.removesuffix("num_updates") for key in record if key.endswith("num_updates")), "")
    texts = {key.removeprefix(tag): str(value) for key, value in record.items()}
    return None if tag in ("", "train_") else tag[:-1], texts
