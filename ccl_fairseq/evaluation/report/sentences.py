"""The section on a table of sentences: what makes one hard, and the hardest and easiest."""

import numpy as np
from scipy.stats import spearmanr

from ..difficulty.buckets import bucket_means, numeric_features, split_into_buckets
from ..difficulty.table import DifficultyTable
from ..scores.table import number
from . import plots
from .page import Case, Cases, Plot, Section, Table

_GROUPS = 5  # as in the paper's Figure 5
_NAMES = {"cl": "CL loss", "run_mean_cl": "mean CL loss over the run", "nll_per_token": "NLL a token"}


def sentence_section(name: str, table: DifficultyTable, count: int) -> Section:
    section = Section(f"Sentences in {name}", f"{len(table):,} sentences.")
    _add_features(section, name, table)
    lists = [
        ("The hardest, by CL loss", "cl", True),
        ("The worst fitted, by NLL a token: look here for misaligned pairs", "nll_per_token", True),
        ("The easiest, by CL loss", "cl", False),
    ]
    for caption, column, highest in lists:
        if column in table.cells:
            cases = [case(table, row) for row in extreme_rows(table, column, count, highest)]
            section.lists.append(Cases(caption, cases, folded=bool(section.lists)))
    if unscored := int(np.isnan(table.numbers("cl")).sum()):
        section.notes.append(f"{unscored:,} sentences have no CL loss, as when they are too long for the model.")
    return section


def extreme_rows(table: DifficultyTable, column: str, count: int, highest: bool = True) -> list[int]:
    values = table.numbers(column) * (-1 if highest else 1)
    return [row for row in values.argsort(kind="stable")[:count].tolist() if not np.isnan(values[row])]


def case(table: DifficultyTable, row: int) -> Case:
    figures = [f"Line {table.cells['line'][row]}", table.text("name", row)]
    figures += [f"{label} {number(table.number(key, row))}" for key, label in _NAMES.items() if table.text(key, row)]
    texts = [(side.capitalize(), table.text(side, row)) for side in ("source", "target") if side in table.cells]
    return Case(" · ".join(filter(None, figures)), texts)


def _add_features(section: Section, name: str, table: DifficultyTable) -> None:
    by = "run_mean_cl" if "run_mean_cl" in table.cells and np.isfinite(table.numbers("run_mean_cl")).any() else "cl"
    losses = table.numbers(by)
    features, section.notes = numeric_features(table)
    if not features or np.isfinite(losses).sum() < _GROUPS:
        return
    groups = [group for group in split_into_buckets(losses, _GROUPS) if np.isfinite(losses[group.rows[0]])]
    means = {key: np.array(bucket_means(values, groups), dtype=float) for key, values in features.items()}
    places = list(range(1, len(groups) + 1))
    scaled = {key: (places, (values / (np.nanmax(abs(values)) or 1)).tolist()) for key, values in means.items()}
    figure = plots.lines(scaled, f"Fifths by {_NAMES[by]}, easiest first", "Share of the highest mean")
    section.plots.append(Plot(f"{name}-features", "What makes a sentence hard (the paper's Figure 5)", figure))

    rows = [[by, *map(number, bucket_means(losses, groups)), ""]]
    rows += [[key, *map(number, means[key]), _correlation(losses, values)] for key, values in features.items()]
    section.tables.append(Table("Means in each fifth", ["Column", *map(str, places), "Spearman's rho"], rows))


def _correlation(losses: np.ndarray, values: np.ndarray) -> str:
    both = np.isfinite(losses) & np.isfinite(values)
    varies = min(len(np.unique(each[both])) for each in (losses, values)) > 1
    return f"{spearmanr(losses[both], values[both]).statistic:.2f}" if varies else ""
