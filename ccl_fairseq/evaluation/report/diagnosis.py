"""Warnings about a curriculum that is idle or lopsided. The thresholds are rules of thumb, not the paper's."""

import math
from collections.abc import Iterator

import numpy as np

from ...core.history import HEAVIEST, QUANTILES, Row, gap_of
from ..runs import RecordedRun

_STILL = 0.05  # competence that varies by less has not moved
_HEAVY_SHARE = 0.25  # of all the weight; under even weights the heaviest sentences hold HEAVIEST
_LOW_WEIGHT = 1 / 3
_SQUASHED = 0.2  # a difficulty that 95% of the sentences stay under


def warnings(run: RecordedRun) -> list[str]:
    """Return a sentence for each fault that the run's history shows in its gap, competence or weights."""
    if run.stages and not run.has_curriculum:  # it has no use for a gap, and its noise is in the training loss alone
        return []
    active = _rows_with_applied_weights(run)
    found = list(_warn_of_flat_or_noisy_gap(run, active or run.history))
    if run.has_curriculum:
        found += [*_competence_warnings(run, active), *_weight_warnings(active)]
    return found


def _rows_with_applied_weights(run: RecordedRun) -> list[Row]:
    """Return the history's rows whose weights were trained with."""
    return [
        row
        for row in run.history
        if row["competence"] is not None and not row.get("curriculum_ended") and not row.get("provisional")
    ]


def _warn_of_flat_or_noisy_gap(run: RecordedRun, rows: list[Row]) -> Iterator[str]:
    gaps = np.array([value for row in rows if (value := gap_of(row)) is not None])
    if not len(gaps):
        return
    if run.is_vanilla:
        effect = "A T_max taken from this run would be unsound; train it for longer, or use --ccl-schedule linear."
    elif run.settings.get("schedule", "gap") == "gap":
        effect = "Competence comes from the gap, so it does not follow the model; --ccl-schedule linear needs no gap."
    else:
        effect = "This run's schedule does not use the gap, but the paper's would."
    # The first reading compares an epoch's mean with its end, and is often negative in a sound run.
    is_first_final = len(gaps) == 1 and run.history[-1].get("finished")
    negative, later = gaps[0 if is_first_final else 1 :] <= 0, gaps[len(gaps) // 2 :]
    if negative[-1:].any() or 4 * negative.sum() >= len(gaps):
        yield f"The gap is negative or 0 in {(gaps <= 0).sum()} of {len(gaps)} readings. {effect}"
    elif len(later) >= 4 and np.median(later) < 3 * (noise := _jitter(later)):
        yield (
            f"The gap is lost in noise: in the later half of the readings it is about {np.median(later):.2g}, "
            f"and it jitters by {noise:.2g} from one to the next. {effect}"
        )


def _jitter(values: np.ndarray) -> float:
    """Estimate the noise's standard deviation. Second differences remove a trend, and have six times its variance."""
    return math.sqrt(np.mean(np.diff(values, 2) ** 2) / 6)


def _competence_warnings(run: RecordedRun, active: list[Row]) -> Iterator[str]:
    finished, by_gap = run.history[-1].get("finished"), run.settings.get("schedule", "gap") == "gap"
    levels = [row["competence"] for row in active]
    if not levels:
        if not run.history[-1].get("provisional") or finished:
            yield "The curriculum ended before its first reading, so competence never moved; set --ccl-interval."
        return
    if (finished or (by_gap and len(levels) >= 3)) and max(levels) - min(levels) < _STILL:
        remedy = "check --ccl-t-max against the gap" if by_gap else "lower --ccl-duration or --ccl-interval"
        yield (
            f"Competence never moves: it stays between {min(levels):.2f} and {max(levels):.2f}, "
            f"so the same difficulty is favoured throughout; {remedy}."
        )
    for row, before in zip(active, [0.0, *levels], strict=False):
        if row["competence"] >= 0.99 and before < 0.5:
            yield (
                f"Competence jumps from {before:.2f} to 1 at update {row['num_updates']:,}, so the hardest sentences "
                "are favoured at once. T_max is too small for this run's gap, or the gap is noisy."
            )
            break


def _weight_warnings(active: list[Row]) -> Iterator[str]:
    heaviest = max(active, key=lambda row: row.get("weight_of_heaviest") or 0, default={})
    if (share := heaviest.get("weight_of_heaviest") or 0) >= _HEAVY_SHARE:
        yield (
            f"A few sentences hold the weight: at update {heaviest['num_updates']:,} the heaviest {HEAVIEST:.0%} "
            f"have {share:.0%} of it. Look at the hardest pairs, or use --ccl-normalize rank."
        )
    if low := [mean for row in active if (mean := row.get("mean_weight")) is not None and mean < _LOW_WEIGHT]:
        yield (
            f"The mean weight falls to {min(low):.2f}, and is under {_LOW_WEIGHT:.2f} in {len(low)} of {len(active)} "
            "readings: competence has passed nearly every sentence's difficulty. --ccl-normalize rank prevents that."
        )
    tops = [quantiles[QUANTILES.index(0.95)] for row in active if (quantiles := row.get("difficulty_quantiles"))]
    if tops and np.median(tops) < _SQUASHED:
        yield (
            f"95% of the sentences have a difficulty under {np.median(tops):.2f}, so their weights barely differ. "
            "Eq. 3 divides by the hardest one's loss; remove such outliers, or use --ccl-normalize rank."
        )
