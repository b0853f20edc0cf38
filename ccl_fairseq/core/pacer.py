"""Fitting a run's length to a deadline while it trains."""

import math
from dataclasses import dataclass
from pathlib import Path

from ..files.records import read_record, write_record

FILE_NAME, _FORMAT = "ccl_length.json", 1
ENVIRONMENT_VARIABLE = "CCL_PACER"  # for fairseq-train: a Pacer's fields as JSON, or the save folder of a run to repeat
_SETTLING = 0.01  # the share of the time before the speed is trusted
_TOLERANCE = 0.01  # a smaller change of the length is not made
_TIME_OF_VALIDATIONS = 0.06


@dataclass
class Pacer:
    """Keeps the share of a run's updates that are done equal to the share of its time that has passed.

    The learning rate and the stages are shares of the updates, so they reach their end at the deadline, whatever the
    machine's speed does. A run that can make its `most` updates in time keeps that length throughout.
    """

    save_dir: str
    deadline: float  # as time.time() gives it
    most: int
    warmup: float  # a share of the updates
    validations: int
    scoring_cost: float = 0  # the time to keep free at the end, as a multiple of one validation,
    most_scoring_seconds: float = 0  # and at most this

    def __post_init__(self) -> None:
        self._file = Path(self.save_dir, FILE_NAME)
        saved = read_record(self._file, _FORMAT) if self._file.exists() else {}
        self.updates: int = saved.get("updates", self.most)
        self._decisions = saved.get("decisions", [])  # an update, and after it the length and whether the run validated
        self.should_validate = False
        self._started: float | None = None
        self._previous = self._share_at_start = self._validation = self._all_validations = 0.0
        self._validated_parts = 0

    def saved_updates(self) -> int:
        """Return the run's length as it was at its last validation."""
        return int(read_record(self._file, _FORMAT)["updates"]) if self._file.exists() else self.most

    def save(self) -> None:
        """Store the length, so that a resumed run knows how far it has come. Call it before a validation."""
        write_record(
            self._file, {"updates": self.updates, "warmup": self.warmup, "decisions": self._decisions}, _FORMAT
        )

    def after_update(self, done: int, now: float) -> None:
        """Refit the run's length to the deadline after `done` updates, and set `updates` and `should_validate`."""
        if self._started is None:  # the first update also loads and compiles, so the clock starts after it
            self._started, self._share_at_start = now, (done - 1) / self.updates
            self._validated_parts = (done - 1) * self.validations // self.updates
            self._decisions = [each for each in self._decisions if each[0] < done] + [
                [done - 1, self.updates, done > 1]
            ]
        elif self.should_validate:
            self._validation = now - self._previous
            self._all_validations += self._validation
        self._previous, elapsed = now, now - self._started
        ending = self._validation + min(self.scoring_cost * self._validation, self.most_scoring_seconds)
        whole_run = self.deadline - ending - self._started
        share = self._share_at_start + elapsed / whole_run if whole_run > 0 else 1
        if share >= 1:
            self.updates = done
        elif share > self._share_at_start + _SETTLING:
            updates = min(self.most, math.ceil(done / share))
            if abs(updates - self.updates) > _TOLERANCE * self.updates or done >= self.updates:
                self.updates = updates
        parts = done * self.validations // self.updates
        is_affordable = self._all_validations <= _TIME_OF_VALIDATIONS * elapsed or share < done / self.updates / 2
        self.should_validate = done >= self.updates or (parts > self._validated_parts and is_affordable)
        self._validated_parts = max(parts, self._validated_parts)
        if self.should_validate or self.updates != self._decisions[-1][1]:
            self._decisions.append([done, self.updates, self.should_validate])


class RepeatingPacer:
    """Makes a run change its length and validate where a paced run did, so that it gives the same model."""

    def __init__(self, save_dir: str) -> None:
        saved = read_record(Path(save_dir, FILE_NAME), _FORMAT)
        self._decisions = {done: decision for done, *decision in saved["decisions"]}
        self.warmup, (_, self.updates, self.should_validate) = saved["warmup"], saved["decisions"][0]

    def after_update(self, done: int, _now: float) -> None:
        self.updates, self.should_validate = self._decisions.get(done, (self.updates, False))
