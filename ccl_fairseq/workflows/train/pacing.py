"""Turning minutes or epochs into a number of updates, which then stays, so that a resumed run is exact."""

import math
import shutil
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ...errors import CCLError
from .choices import Choices
from .command import Training
from .running import run_fairseq
from .table import TIME_OF_TRIAL, TIME_OF_VALIDATIONS, TIME_PLANNED

_TRIAL_SECONDS = (3, 30)  # at least and at most
_COLD_UPDATES, _FEWEST_TIMED = 2, 4  # the first ones compile and allocate
_FEWEST_UPDATES = 10
_PADDING = 1.15  # a batch is measured by the longer side of its longest pair


class Speed(NamedTuple):
    """In seconds."""

    start: float
    update: float
    validation: float  # of an untrained model, whose translations are the longest


def set_length(training: Training, started: float) -> Choices:
    """`started` is the `time.monotonic` from which the minutes count."""
    choices, splits = training.choices, training.manifest["splits"]
    if choices.updates is not None:
        return choices
    most = math.ceil(choices.epochs * updates_per_epoch(splits["train"], choices)) if choices.epochs else 10**6
    if choices.minutes is None:
        return replace(choices, updates=most)
    speed = measure_speed(replace(training, choices=replace(choices, updates=most)), 60 * choices.minutes)
    scored = sum(report["subwords"] for split, report in splits.items() if split != "train")
    return fit(choices, speed, time.monotonic() - started, most, scored / max(1, splits["valid"]["subwords"]))


def updates_per_epoch(report: Mapping[str, Any], choices: Choices) -> int:
    return math.ceil(_PADDING * (report["subwords"] / 2 + report["kept"]) / choices.batch_tokens)


def fit(choices: Choices, speed: Speed, spent: float, most: int, scored: float) -> Choices:
    """`scored` is the size of the sets that are scored at the end, in validation sets."""
    assert choices.minutes is not None
    runs = 2 if choices.method == "ccl" else 1  # with its pilot
    # CTranslate2 searches a beam in about the time of fairseq's greedy search. The report loads as slowly as fairseq.
    ending = speed.start + scored * speed.validation
    seconds = (TIME_PLANNED * 60 * choices.minutes - spent - ending) / runs - speed.start
    validations = max(1, min(choices.validations, int(TIME_OF_VALIDATIONS * seconds / speed.validation)))
    updates = int((seconds - validations * speed.validation) / speed.update)
    if updates < min(_FEWEST_UPDATES, most):
        needed = choices.minutes + runs * (_FEWEST_UPDATES - updates) * speed.update / 60
        raise CCLError(
            "Preparing, starting and scoring leave no time to train; "
            f"give at least {math.ceil(2 * needed / choices.minutes)} times as many --minutes."
        )
    return replace(choices, updates=min(updates, most), validations=validations)


def measure_speed(training: Training, budget: float) -> Speed:
    """Run the first seconds of the training, and one validation, in a folder that is then removed."""
    method = "rdrop" if training.choices.method == "ccl" else training.choices.method
    choices = replace(training.choices, method=method, validations=1)
    trial = replace(training, save_dir=training.save_dir.with_name("trial"), choices=choices)
    seconds = min(max(TIME_OF_TRIAL * budget, _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])
    print("Measuring the speed.", flush=True)
    while (speed := _timed(trial, seconds)) is None:
        seconds *= 3
    return speed


def _timed(trial: Training, seconds: float) -> Speed | None:
    """None if too few updates fitted."""
    started, validated = time.monotonic(), 0.0
    times: dict[float, float] = {}

    def watch(is_validation: bool, values: dict[str, float]) -> None:
        nonlocal validated
        if is_validation:
            validated = time.monotonic()
        else:
            times.setdefault(values["num_updates"], time.monotonic())

    shutil.rmtree(trial.save_dir, ignore_errors=True)
    run_fairseq(trial, watch, ["--no-save", "--log-interval", "1", "--stop-time-hours", f"{seconds / 3600:.6f}"])
    shutil.rmtree(trial.save_dir)
    if not times or not validated:
        raise CCLError(
            "fairseq-train logged no update or no validation to time; give --updates, or fewer flags of its."
        )
    ends = list(times.values())
    if len(ends) <= _COLD_UPDATES + _FEWEST_TIMED and len(ends) < trial.updates:
        return None
    warm = ends[_COLD_UPDATES:] if len(ends) > _COLD_UPDATES + 1 else [started, *ends]
    return Speed(ends[0] - started, (warm[-1] - warm[0]) / (len(warm) - 1), validated - ends[-1])
