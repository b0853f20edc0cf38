"""The plots and the table of a run's stages: what changed in its course, and how strong it was when."""

import math
from typing import TYPE_CHECKING

from ..scores.table import number
from . import plots
from .page import Plot, Table

if TYPE_CHECKING:
    from ...core.stages import Stages

# Shares lie between 0 and 1 and factors around 1, so each group has a plot of its own.
_SHARES = {
    "swapped": "Phrases swapped",
    "reversed": "Pairs reversed",
    "subword_dropout": "Subword dropout",
    "cutoff": "Tokens cut off",
}
_FACTORS = {
    "views": "Views",
    "alpha_scale": "Factor on alpha",
    "noise_scale": "Factor on the view's noise",
    "dropout_scale": "Factor on dropout",
}
_MEANINGS = {
    "swapped": "that share of the phrases gives way to other phrases, in the source and the target at once",
    "reversed": "that share of the pairs is trained from target to source",
    "subword_dropout": "at that rate, words are split into smaller subwords than usual",
    "cutoff": "that share of the tokens is hidden from the model",
    "views": "with 2 the model sees each sentence twice, and is penalised for disagreeing with itself",
}
_SHOWN_SHARES = (0, 0.25, 0.5, 0.75, 1)


def stage_plots(name: str, stages: "Stages", length: int) -> list[Plot]:
    """`length` is the run's, in updates."""
    corners = {math.ceil(share * length) for curve in stages.curves.values() for share, _ in curve.points}
    evenly = range(0, length, max(1, length // 50))
    updates = sorted({*evenly, length, *corners, *(max(0, update - 1) for update in corners)})  # so a step is upright
    values, found = list(map(stages.values_at, updates)), []
    for file, caption, y, labels in (
        ("stages", "The stages: noise in the course of the run", "Share", _SHARES),
        ("strengths", "The stages: strengths in the course of the run", "Strength", _FACTORS),
    ):
        series = {labels[key]: (updates, [each[key] for each in values]) for key in labels if key in stages.curves}
        if series:
            found.append(Plot(f"{name}-{file}", caption, plots.lines(series, "Updates", y, from_zero=True)))
    return found


def stage_table(stages: "Stages", length: int) -> Table:
    updates = [round(share * length) for share in _SHOWN_SHARES]
    rows = [
        [label, *(number(stages.values_at(update)[key]) for update in updates)]
        for key, label in (_SHARES | _FACTORS).items()
        if key in stages.curves
    ]
    return Table("The stages, by update", ["Part", *(f"{update:,}" for update in updates)], rows)


def stage_notes(stages: "Stages") -> list[str]:
    labels = _SHARES | _FACTORS
    return [f"{labels[key]}: {meaning}." for key, meaning in _MEANINGS.items() if key in stages.curves]
