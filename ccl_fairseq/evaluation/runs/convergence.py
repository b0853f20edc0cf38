"""A run's best validation, and when it first matches another's (the paper's Table 4)."""

from ...core.history import Row
from .reading import Run


def goodness(row: Row, metric: str) -> float:
    """The score, signed so that more is better."""
    return row[f"valid_{metric}"] * (-1 if metric.endswith("loss") else 1)


def best_validation(run: Run, metric: str) -> Row | None:
    """The earliest, of equal ones."""
    return max(run.scored(metric), key=lambda row: goodness(row, metric), default=None)


def first_to_reach(run: Run, target: Row, metric: str) -> Row | None:
    return next((row for row in run.scored(metric) if goodness(row, metric) >= goodness(target, metric)), None)
