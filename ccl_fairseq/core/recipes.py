"""Recipes: stages that suit a run's budget. docs/results.md has the runs behind the numbers."""

from collections.abc import Callable
from typing import NamedTuple

RECIPE_ALPHA = 1.0


class Budget(NamedTuple):
    epochs: float
    sentences: int
    pretrained: bool


def staged(budget: Budget) -> dict[str, str | float]:
    """Both directions and sampled subwords first, fading to the clean task."""
    return {"reversed": "0.5@0.5,0@0.5", "subword_dropout": "0.1,0@0.75", "cutoff": "0.03", "average": 0.05}


RECIPES: dict[str, Callable[[Budget], dict[str, str | float]]] = {"staged": staged}
