"""A run's length in updates, and timing a short trial of it, by which `ccl compare` gives its arms equal time."""

import math
import shutil
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from .choices import AnyChoices

NO_TIME_LIMIT = 1e6  # seconds, for a trial that is to make all its updates
_COLD_UPDATES, _FEWEST_TIMED = 2, 4  # the first ones compile and allocate
_NO_LIMIT = 10**6  # updates


class Speed(NamedTuple):
    """The result of a trial."""

    update: float  # in seconds
    updates: int  # how many the trial made


Watcher = Callable[[bool, dict[str, float]], None]  # gets whether a logged entry is a validation's, and its numbers
# Trains for at most so many seconds, and reports each update.
Trial = Callable[[Watcher, float], None]


def most_updates(choices: AnyChoices, in_epoch: int) -> int:
    """Return the run's length if time is no limit."""
    return choices.updates or (math.ceil(choices.epochs * in_epoch) if choices.epochs else _NO_LIMIT)


def for_trial(choices: AnyChoices) -> AnyChoices:
    """Return the choices for a trial. The paper's curriculum has no pilot yet, and is as fast as R-Drop."""
    return replace(choices, method="rdrop" if choices.method == "ccl" else choices.method, validations=1)


def time_trial(trial: Trial, save_dir: Path, updates: int, seconds: float) -> Speed:
    """Run a trial for about so many seconds, or longer if too few updates fit, and return its speed."""
    print("Measuring the speed.", flush=True)
    while (speed := _time_once(trial, save_dir, updates, seconds)) is None:
        seconds *= 3
    return speed


def _time_once(trial: Trial, save_dir: Path, updates: int, seconds: float) -> Speed | None:
    """Return the trial's speed, or None if too few updates fitted."""
    started = time.monotonic()
    times: dict[float, float] = {}

    def watch(is_validation: bool, values: dict[str, float]) -> None:
        if not is_validation and values["num_updates"]:
            times.setdefault(values["num_updates"], time.monotonic())

    shutil.rmtree(save_dir, ignore_errors=True)
    trial(watch, seconds)
    shutil.rmtree(save_dir)
    if not times:
        raise CCLError("fairseq-train logged no update to time; give --updates, or fewer flags of its.")
    ends = list(times.values())
    if len(ends) <= _COLD_UPDATES + _FEWEST_TIMED and len(ends) < updates:
        return None
    # A run's last update also measures the validation set's CL loss.
    warm = ends[_COLD_UPDATES:-1] if len(ends) > _COLD_UPDATES + 2 else [started, *ends]
    return Speed((warm[-1] - warm[0]) / (len(warm) - 1), len(ends))
