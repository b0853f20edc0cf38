"""Equal cost: how many updates of each arm take the same time, and how long they then took."""

import json
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...files.atomic import write_text_atomically
from ...files.json_values import read_json_object
from ..model.folder import ModelFolder
from ..train.pacing import NO_TIME_LIMIT, most_updates
from ..train.training_backend import TrainingBackend

_TRIAL_SHARE, _TRIAL_SECONDS = 0.05, (5, 60)  # of a run's time; at least and at most
_FEWEST_IN_TRIAL = 10  # updates


def equal_lengths(kind: TrainingBackend[Any], prepared: ModelFolder, choices: Any) -> dict[str, Any]:
    """Gives the `seconds` that each run trains for, and by arm the `updates`. The choices' length is the baseline's."""
    most = most_updates(choices, in_epoch := kind.updates_per_epoch(prepared, choices))
    limit = 60 * choices.minutes if choices.minutes else float("inf")
    seconds = min(max(_TRIAL_SHARE * limit, _TRIAL_SECONDS[0]), _TRIAL_SECONDS[1])
    trial = replace(choices, method="rdrop", updates=max(most, _FEWEST_IN_TRIAL))
    speeds = {"rdrop": kind.measure_speed(prepared, trial, seconds)}
    trial = replace(trial, updates=speeds["rdrop"].updates)  # the same batches
    speeds["baseline"] = kind.measure_speed(prepared, replace(trial, method="baseline"), NO_TIME_LIMIT)
    budget = min(limit, most * speeds["baseline"].update)
    likely_update = (speeds["baseline"].update + speeds["rdrop"].update) / 2  # its stages have one view or two
    staged = kind.with_stage_costs(prepared, replace(trial, method="staged"), budget / likely_update / in_epoch)
    speeds["staged"] = kind.measure_speed(prepared, staged, NO_TIME_LIMIT)
    updates = {arm: max(1, round(budget / speed.update)) for arm, speed in speeds.items()}
    return {"seconds": round(budget, 3), "updates": updates | {"ccl": updates["rdrop"]}}


class Stopwatch:
    """A `Watcher` that times a run's updates, without its starts, validations and saves. It goes on after a resume."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._timed = read_json_object(path) if path.exists() else {"seconds": 0.0, "updates": 0}
        self._last: tuple[float, float] | None = None  # an update, and when it ended

    def __call__(self, is_validation: bool, values: dict[str, float]) -> None:
        update, now = values["num_updates"], time.monotonic()
        if is_validation:
            self._last = None
            write_text_atomically(self._path, json.dumps(self._timed))
        elif self._last is None or update > self._last[0]:
            if self._last is not None:
                self._timed["updates"] += update - self._last[0]
                self._timed["seconds"] += now - self._last[1]
            self._last = update, now

    def seconds_for(self, updates: int) -> float | None:
        """At the mean speed of those that no validation came between. None if there were none."""
        timed = self._timed
        return round(updates * timed["seconds"] / timed["updates"], 3) if timed["updates"] else None
