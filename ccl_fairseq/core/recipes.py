"""Recipes: stages that suit a run's budget. docs/stages.md has the runs behind the numbers."""

import math
from collections.abc import Callable
from typing import NamedTuple

RECIPE_ALPHA = 1.0
_AVERAGE, _CUTOFF, _SUBWORD_DROPOUT = 0.05, 0.03, 0.15
# Noise pays once a model has the time to learn its corpus by heart. Strength rises with the logarithm between these.
_FEW_EPOCHS, _MANY_EPOCHS, _LEAST_STRENGTH = 10, 40, 0.1
_LARGE_CORPUS = 1_000_000  # pairs; a larger one shows enough of each word without sampling


class Budget(NamedTuple):
    epochs: float
    sentences: int
    pretrained: bool


def staged(budget: Budget) -> dict[str, str | float]:
    """Both directions and sampled subwords first, fading to the clean task."""
    if budget.pretrained:  # it knows its languages already, and memorises within a few epochs
        return {"cutoff": str(_CUTOFF), "average": _AVERAGE}
    share = strength(budget)
    return {
        "reversed": f"0.5@{share / 2:.2g},0@{share / 2:.2g}",
        "subword_dropout": f"{share * _SUBWORD_DROPOUT:.2g},0@0.75",
        "cutoff": f"{share * _CUTOFF:.2g}",
        "average": _AVERAGE,
    }


def strength(budget: Budget) -> float:
    """From a tenth to 1."""
    by_length = math.log(max(1, budget.epochs / _FEW_EPOCHS), _MANY_EPOCHS / _FEW_EPOCHS)
    by_size = math.sqrt(_LARGE_CORPUS / max(budget.sentences, _LARGE_CORPUS))
    return max(_LEAST_STRENGTH, min(1, by_length) * by_size)


RECIPES: dict[str, Callable[[Budget], dict[str, str | float]]] = {"staged": staged}
