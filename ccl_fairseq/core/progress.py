"""A curriculum under way, with its history and its clock: what every host keeps, reports and saves."""

import logging
import math
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from typing import Any

from torch import Tensor

from ..errors import CCLError
from .curriculum import Curriculum, Reading
from .history import History
from .loss import SentenceLosses

logger = logging.getLogger(__name__)

STATE_FORMAT = 1


class Progress:
    """`probe` measures valid_cl. `settings` are the host's own, which each row carries beside the plan."""

    def __init__(
        self,
        curriculum: Curriculum,
        history: History,
        probe: Callable[[], float | None],
        settings: dict[str, Any],
        elapsed_seconds: float = 0.0,
    ) -> None:
        self.curriculum, self._history, self._probe = curriculum, history, probe
        self._settings = {**settings, **asdict(curriculum.plan)}
        self._started = time.monotonic() - elapsed_seconds

    def prescore(self, scores: Iterable[tuple[Tensor, SentenceLosses]]) -> None:
        """Fill the table and set the first weights. It writes no row."""
        for ids, losses in scores:
            self.curriculum.record(ids, losses)
        valid_cl = self._probe() if self.curriculum.schedule.needs_validation else None
        logger.info("Prescored: %s", _summary(self.curriculum.update(0, valid_cl)))

    def update(self, epoch: int | None, num_updates: int, finished: bool) -> None:
        reading = self.curriculum.update(num_updates, self._probe())
        logger.info("Curriculum at epoch %s, update %d: %s", epoch, num_updates, _summary(reading))
        self._add_row(epoch, num_updates, reading, provisional=False, finished=finished)

    def preview(self, epoch: int | None, num_updates: int, finished: bool) -> None:
        """A provisional row, for a run that may stop between two updates of the curriculum."""
        reading = self.curriculum.preview(num_updates, self._probe())
        self._add_row(epoch, num_updates, reading, provisional=True, finished=finished)

    def last_probed(self) -> int:
        """The update of the latest row that stays and has a valid_cl, or 0."""
        rows = (row for row in reversed(self._history.rows) if row["valid_cl"] is not None and not row["provisional"])
        return next((row["num_updates"] for row in rows), 0)

    def has_row_for(self, num_updates: int) -> bool:
        return any(row["num_updates"] == num_updates for row in self._history.rows[-1:])

    def add_validation(self, num_updates: int, scores: dict[str, Any]) -> None:
        """Keep the host's own scores, and put them into this update's row too if it has one."""
        values = {f"valid_{key}": float(score) if abs(score) < math.inf else None for key, score in scores.items()}
        self._history.add_validation({"num_updates": num_updates, "elapsed_seconds": self._elapsed(), **values})
        if self.has_row_for(num_updates):
            self._history.amend_last(**values)

    def stop_early(self, num_updates: int, remedy: str) -> None:
        self._history.amend_last(finished=True)
        plan = self.curriculum.plan
        if plan.schedule != "off" and not plan.has_ended(num_updates):
            logger.warning(
                "Early stopping came at update %d, before the curriculum's end, so the unbiased stage never ran; "
                "lower --ccl-duration or %s.",
                num_updates,
                remedy,
            )

    def logged_values(self, num_updates: int) -> dict[str, float]:
        """The latest CL losses, with the competence and weight in force: a provisional row's are not."""
        values = {key: row[key] for row in self._history.rows[-1:] for key in ("train_cl", "valid_cl")}
        values.update(competence=self.curriculum.competence, mean_weight=self.curriculum.mean_weight(num_updates))
        return {key: value for key, value in values.items() if value is not None}

    def state_dict(self, num_updates: int) -> dict[str, Any]:
        return {
            "format": STATE_FORMAT,
            "num_updates": num_updates,
            "elapsed_seconds": time.monotonic() - self._started,
            "curriculum": self.curriculum.state_dict(),
            **self._history.state_dict(),
        }

    def _elapsed(self) -> float:
        return round(time.monotonic() - self._started, 1)

    def _add_row(self, epoch: int | None, num_updates: int, reading: Reading, **status: bool) -> None:
        self._history.add(
            {
                "epoch": epoch,
                "num_updates": num_updates,
                **reading._asdict(),
                **status,
                "elapsed_seconds": self._elapsed(),
                "settings": self._settings,
            }
        )


def check_format(state: dict[str, Any]) -> None:
    if state["format"] != STATE_FORMAT:
        raise CCLError(f"The checkpoint's curriculum has the later format {state['format']}; upgrade ccl-fairseq.")


def check_state(state: dict[str, Any] | None, num_updates: int, remedy: str) -> dict[str, Any]:
    """What `Progress.state_dict` gave, if training can go on from it at this update."""
    if state is not None:
        check_format(state)
    if state is None or state["num_updates"] != num_updates:
        raise CCLError(f"The checkpoint holds no curriculum for its update {num_updates}; {remedy}.")
    return state


def _summary(reading: Reading) -> str:
    values = {key: getattr(reading, key) for key in ("train_cl", "valid_cl", "gap", "competence", "mean_weight")}
    return ", ".join(f"{key} {value:.4f}" for key, value in values.items() if value is not None)
