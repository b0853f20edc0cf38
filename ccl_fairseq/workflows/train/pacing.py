"""Turning minutes or epochs into a number of updates, which then stays, so that a resumed run is exact."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from .choices import AnyChoices
from .defaults import TIME_OF_TRIAL, TIME_OF_VALIDATIONS, TIME_PLANNED

NO_TIME_LIMIT = 1e6  # seconds, for a trial that is to make all its updates
_TRIAL_SECONDS = (3, 30)  # at least and at most
_COLD_UPDATES, _FEWEST_TIMED = 2, 4  # the first ones compile and allocate
_FEWEST_UPDATES = 10
_NO_LIMIT = 10**6  # updates


class Speed(NamedTuple):
    """In seconds."""

    start: float
    update: float
    validation: float  # of an untrained model, whose translations are the longest
    updates: int = 0  # how many the trial made


Watcher = Callable[[bool, dict[str, float]], None]  # gets whether a logged entry is a validation's, and its numbers
# Trains for at most so many seconds, reports each update, and then validates once.
Trial = Callable[[Watcher, float], None]


def most_updates(choices: AnyChoices, in_epoch: int) -> int:
    """Whatever the minutes allow."""
    return choices.updates or (math.ceil(choices.epochs * in_epoch) if choices.epochs else _NO_LIMIT)


def fit(choices: AnyChoices, speed: Speed, spent: float, most: int, scored: float) -> AnyChoices:
    """`scored` is the cost of the scoring at the end, in validations."""
    assert choices.minutes is not None
    runs = 2 if choices.method == "ccl" else 1  # with its pilot
    ending = speed.start + scored * speed.validation  # the report loads about as slowly as a run starts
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


def for_trial(choices: AnyChoices) -> AnyChoices:
    """The paper's method has no pilot yet, and is as fast as that."""
    return replace(choices, method="rdrop" if choices.method == "ccl" else choices.method, validations=1)


def trial_seconds(budget: float) -> float:
    return min(max(TIME_OF_TRIAL * budget, _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])


def time_trial(trial: Trial, save_dir: Path, updates: int, seconds: float) -> Speed:
    print("Measuring the speed.", flush=True)
    while (speed := _timed(trial, save_dir, updates, seconds)) is None:
        seconds *= 3
    return speed


def _timed(trial: Trial, save_dir: Path, updates: int, seconds: float) -> Speed | None:
    """None if too few updates fitted."""
    started, validated = time.monotonic(), 0.0
    times: dict[float, float] = {}

    def watch(is_validation: bool, values: dict[str, float]) -> None:
        nonlocal validated
        if is_validation:
            validated = time.monotonic()
        elif values["num_updates"]:
            times.setdefault(values["num_updates"], time.monotonic())

    shutil.rmtree(save_dir, ignore_errors=True)
    trial(watch, seconds)
    shutil.rmtree(save_dir)
    if not times or not validated:
        raise CCLError(
            "fairseq-train logged no update or no validation to time; give --updates, or fewer flags of its."
        )
    ends = list(times.values())
    if len(ends) <= _COLD_UPDATES + _FEWEST_TIMED and len(ends) < updates:
        return None
    # A run's last update also measures the validation set's CL loss.
    warm = ends[_COLD_UPDATES:-1] if len(ends) > _COLD_UPDATES + 2 else [started, *ends]
    return Speed(ends[0] - started, (warm[-1] - warm[0]) / (len(warm) - 1), validated - ends[-1], len(ends))
