"""The curriculum's plan: the settings with their defaults resolved, fixed at a run's start and kept on resume."""

import logging
import math
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ..errors import CCLError
from ..files.numerals import as_number
from .history import gap_of, read_history
from .schedules import SCHEDULES
from .settings import CHOICES, CCLSettings, check_choice, refuse_changed_flag

logger = logging.getLogger(__name__)


class RunLength(NamedTuple):
    """The length of an epoch and the run's limits, in updates. A limit that the user has not set is None.

    Example:
        >>> RunLength(one_epoch=100, by_max_update=5_000, by_max_epoch=3_000).total
        3000
    """

    one_epoch: int
    by_max_update: int | None = None
    by_max_epoch: int | None = None

    @property
    def total(self) -> int | None:
        """The number of updates at which the first limit stops the run, or None without a limit."""
        return min(filter(None, (self.by_max_update, self.by_max_epoch)), default=None)


@dataclass(frozen=True)
class Plan:
    """The curriculum's settings with every default resolved. A field's flag is --ccl-FIELD."""

    schedule: str
    duration: int | None = None
    t_max: float | None = None
    interval: int | None = None
    difficulty: str = "cl"
    reduction: str = "sum"
    normalize: str = "max"
    divergence: str = "kl"
    prescore: bool = False
    ends_in_first_epoch: bool = False
    shuffle_weights: bool = False

    def __post_init__(self) -> None:
        for name in ("reduction", "normalize"):
            check_choice(f"ccl_{name}", getattr(self, name), CHOICES[f"ccl_{name}"])

    def has_ended(self, num_updates: int) -> bool:
        return self.duration is not None and num_updates >= self.duration

    def is_due(self, num_updates: int) -> bool:
        """Return whether the curriculum updates now, apart from its update at each epoch's end."""
        if self.interval is not None:
            return num_updates % self.interval == 0
        if self.ends_in_first_epoch and self.duration is not None:
            return num_updates <= self.duration and num_updates % max(1, self.duration // 10) == 0
        return False

    def check_resumable_with(self, settings: CCLSettings) -> None:
        """Refuse a flag that contradicts the plan. A pilot's path is not read again."""
        given = {
            "schedule": settings.ccl_schedule or ("gap" if settings.ccl_t_max is not None else None),
            "duration": None if self.schedule == "off" else settings.ccl_duration,
            "t_max": as_number(settings.ccl_t_max),
            "interval": settings.ccl_interval,
            "normalize": settings.ccl_normalize,
            "shuffle_weights": settings.ccl_shuffle_weights,
            **_settings_that_define_scores(settings),
        }
        for name, value in given.items():
            if value is not None:
                refuse_changed_flag(name, getattr(self, name), value)


def make_plan(settings: CCLSettings, length: RunLength, pretrained: bool) -> Plan:
    """Resolve the curriculum's settings for a run of this length, choosing each default."""
    schedule = _choose_schedule(settings)
    t_max = resolve_t_max(settings) if schedule == "gap" else None
    duration = _choose_curriculum_updates(settings, schedule, length)
    brief = duration is not None and duration <= length.one_epoch
    if brief and settings.ccl_prescore == "no":
        raise CCLError(
            f"The curriculum would end at update {duration}, within the first epoch ({length.one_epoch} updates), "
            "so no weight would ever apply; drop --ccl-prescore no, or raise --ccl-duration."
        )
    automatic = settings.ccl_prescore == "auto" and schedule != "off" and (pretrained or brief)
    return Plan(
        schedule=schedule,
        duration=duration,
        t_max=t_max,
        interval=settings.ccl_interval,
        normalize=settings.ccl_normalize or SCHEDULES.find(schedule).normalize,
        prescore=automatic or settings.ccl_prescore == "yes",
        ends_in_first_epoch=brief,
        shuffle_weights=settings.ccl_shuffle_weights,
        **_settings_that_define_scores(settings),
    )


def warn_of_idle_settings(plan: Plan, settings: CCLSettings, length: RunLength) -> None:
    """Warn of settings that cannot take effect in this run. They are not refused, since it may be resumed."""
    if settings.ccl_alpha == 0:
        logger.warning("--ccl-alpha is 0: nothing makes the two views agree.")
    total = length.total
    if total is None:
        return
    if settings.ccl_alpha_warmup >= total:
        logger.warning("--ccl-alpha-warmup outlasts this run's %d updates: alpha will stay 0.", total)
    if plan.duration is not None and plan.duration >= total:
        logger.warning(
            "This run's %d updates are %.3g%% of the curriculum's %d, so the unbiased stage will not run. "
            "Unless you will resume it, start again with --ccl-duration %d.",
            total,
            100 * total / plan.duration,
            plan.duration,
            _default_curriculum_updates(total),
        )
    if plan.schedule != "off" and not plan.prescore and total <= length.one_epoch:
        logger.warning("This run ends with its first epoch, where all weights are 1; --ccl-prescore yes changes that.")


def _settings_that_define_scores(settings: CCLSettings) -> dict[str, str]:
    return {"difficulty": settings.measure, "reduction": settings.ccl_reduction, "divergence": settings.ccl_divergence}


def _choose_schedule(settings: CCLSettings) -> str:
    if settings.ccl_schedule is not None:
        schedule, reason = settings.ccl_schedule, "as --ccl-schedule says"
    elif settings.ccl_t_max is not None:
        schedule, reason = "gap", "the paper's curriculum, because --ccl-t-max is given"
    elif not settings.weighs_sentences:
        schedule, reason = "off", "so every sentence has the weight 1"
    else:
        schedule, reason = "linear", "because no --ccl-t-max is given; the paper's curriculum needs one"
    logger.info("The schedule is %s, %s.", schedule, reason)
    return schedule


def _default_curriculum_updates(updates: int) -> int:
    return max(1, 4 * updates // 5)


def _choose_curriculum_updates(settings: CCLSettings, schedule: str, length: RunLength) -> int | None:
    if schedule == "off":
        return None
    duration = settings.ccl_duration or (_default_curriculum_updates(length.total) if length.total else None)
    if duration is not None:
        logger.info("The curriculum ends at update %d; from there on all weights are 1.", duration)
    elif schedule == "gap":
        logger.warning("With no --ccl-duration, --max-update or --max-epoch the curriculum never ends.")
    else:
        raise CCLError(f"--ccl-schedule {schedule} needs a length: set --max-update, --max-epoch or --ccl-duration.")
    return duration


def resolve_t_max(settings: CCLSettings) -> float:
    """Return T_max of Eq. 4: the number in --ccl-t-max, or the gap of that pilot run at 80% of its updates."""
    if settings.ccl_t_max is None:
        raise CCLError(
            "--ccl-schedule gap needs --ccl-t-max: train once with --ccl-schedule off and give that run's "
            "save folder, or use --ccl-schedule linear, which needs no pilot run."
        )
    number = as_number(settings.ccl_t_max)
    if number is None:
        return _read_t_max_from_pilot_run(Path(settings.ccl_t_max), settings)
    if not 0 < number < math.inf:
        raise CCLError(f"--ccl-t-max must be a positive number or the folder of a pilot run, not {number}.")
    return number


def _read_t_max_from_pilot_run(pilot: Path, settings: CCLSettings) -> float:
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
