"""T_max of Eq. 4: a number, or the gap of a pilot run at 80% of its updates."""

import logging
import math
from pathlib import Path

from ..errors import CCLError
from ..files import as_number
from .history import gap_of, read_history
from .settings import CCLSettings

logger = logging.getLogger(__name__)


def resolve_t_max(settings: CCLSettings) -> float:
    if settings.ccl_t_max is None:
        raise CCLError(
            "--ccl-schedule gap needs --ccl-t-max: train once with --ccl-schedule off and give that run's "
            "save folder, or use --ccl-schedule linear, which needs no pilot run."
        )
    number = as_number(settings.ccl_t_max)
    if number is None:
        return _pilot_gap(Path(settings.ccl_t_max), settings)
    if not 0 < number < math.inf:
        raise CCLError(f"--ccl-t-max must be a positive number or the folder of a pilot run, not {number}.")
    return number


def _pilot_gap(pilot: Path, settings: CCLSettings) -> float:
    if not pilot.exists():
        raise CCLError(f"--ccl-t-max {pilot} is neither a number nor a folder or file that exists.")
    if pilot.suffix == ".pt":
        raise CCLError(f"--ccl-t-max takes the pilot's save folder and not a checkpoint; give {pilot.parent}.")
    rows = read_history(pilot)
    last = rows[-1]
    if any(row["competence"] is not None for row in rows):
        raise CCLError(f"--ccl-t-max needs a run with --ccl-schedule off, and {pilot} had a curriculum.")
    for name, ours in (("reduction", settings.ccl_reduction), ("divergence", settings.ccl_divergence)):
        theirs = last.get("settings", {}).get(name, ours)
        if theirs != ours:
            raise CCLError(
                f"The pilot {pilot} ran with --ccl-{name} {theirs} and this run has {ours}, "
                f"so their gaps are in different units; pass --ccl-{name} {theirs}."
            )
    row = next(row for row in rows if 5 * row["num_updates"] >= 4 * last["num_updates"])
    if (gap := gap_of(row)) is None:
        raise CCLError(f"The pilot {pilot} measured no gap; rerun it with validation data, not --disable-validation.")
    if not 0 < gap < math.inf:
        raise CCLError(
            f"The gap of the pilot {pilot} at update {row['num_updates']} is {gap:.4g}, which is not positive and "
            "cannot be T_max; train the pilot for longer, or drop --ccl-t-max and use --ccl-schedule linear."
        )
    if not last.get("finished"):
        logger.warning(
            "The pilot %s has not finished: T_max is read at 80%% of its %d updates so far.", pilot, last["num_updates"]
        )
    logger.info("T_max is %.6g, the gap of %s at update %d of %d.", gap, pilot, row["num_updates"], last["num_updates"])
    return gap
