"""Scores as a table for people, and as records for programs."""

import math
from collections.abc import Sequence
from typing import Any

from tabulate import tabulate

from .faithfulness import format_shares
from .metrics import Column, Estimate
from .score import Scores

Grid = tuple[list[str], list[list[str]]]  # headers and rows


def as_table(scores: Scores) -> str:
    """Return the scores, and those of any buckets, as plain-text tables with their legend."""
    grids = [system_grid(scores), shares_grid(scores)]
    grids += [*bucket_grids(scores), means_grid(scores)] if scores.buckets else []
    tables = [tabulate(rows, headers, disable_numparse=True) for headers, rows in grids]
    return "\n\n".join([*tables, "\n".join([f"{scores.sentences:,} sentences.", *legend(scores)])])


def system_grid(scores: Scores) -> Grid:
    """Return a row for each system and a column for each metric."""
    return ["System", *(column.label for column in scores.columns)], _format_system_rows(scores.systems, scores.columns)


def shares_grid(scores: Scores) -> Grid:
    """Return a row for each system, with what it kept of the source and how often it repeats itself."""
    cells = list(map(format_shares, scores.shares))
    return ["System", *cells[0]], [
        [printable(name), *own.values()] for name, own in zip(scores.systems, cells, strict=True)
    ]


def bucket_grids(scores: Scores) -> list[Grid]:
    """Return a grid for each metric, with a row for each system and a column for each bucket."""
    names = [printable(bucket.name) for bucket in scores.buckets]
    by_metric = zip(*(bucket.columns for bucket in scores.buckets), strict=True)
    return [([columns[0].label, *names], _format_system_rows(scores.systems, columns)) for columns in by_metric]


def means_grid(scores: Scores) -> Grid:
    """Return each bucket's size and the means of its columns."""
    buckets = scores.buckets
    rows = [[printable(each.name), f"{each.sentences:,}", *map(format_number, each.means.values())] for each in buckets]
    return ["Bucket", "Sentences", *(f"Mean {printable(name)}" for name in buckets[0].means)], rows


def legend(scores: Scores) -> list[str]:
    """Return the lines that give each metric's signature and explain the marks."""
    lines = [f"{column.label}: {column.signature}" for column in scores.columns]
    if len(scores.systems) > 1:
        lines.append("± is a 95% confidence interval. Paired bootstrap against the first: † p < 0.05, ‡ p < 0.01.")
    return lines


def printable(name: str) -> str:
    """Return the name, quoted if a line feed or an escape code in it would break a table."""
    return name if name.isprintable() else repr(name)


def format_number(value: float | None) -> str:
    if value is None or math.isnan(value):
        return ""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def _format_system_rows(systems: list[str], columns: Sequence[Column]) -> list[list[str]]:
    return [
        [printable(name), *(_format_score_cell(column.measures[index], column.measures[0]) for column in columns)]
        for index, name in enumerate(systems)
    ]


def _format_score_cell(measure: Estimate, first: Estimate) -> str:
    cell = f"{measure.score:.2f}{measure.mark}"
    if measure.ci is not None:
        cell += f" ± {measure.ci:.2f}"
    if measure.p is not None:
        # The paper marks only gains, so a marked loss must not pass for one.
        cell += f" (p = {measure.p:.3f}{', worse' if measure.mark and measure.score < first.score else ''})"
    return cell


def as_records(scores: Scores) -> list[dict[str, Any]]:
    """Return the objects that `ccl score --json` prints, one for each system."""
    return [{"system": name, **_scores_as_json(scores, index)} for index, name in enumerate(scores.systems)]


def _scores_as_json(scores: Scores, index: int) -> dict[str, Any]:
    figures: dict[str, Any] = {"sentences": scores.sentences}
    for key, label, signature, measures in scores.columns:
        measure = measures[index]
        figures |= {key: measure.score, f"{key}_label": label, f"{key}_signature": signature}
        if len(scores.systems) > 1:
            figures |= {f"{key}_ci": measure.ci, f"{key}_p": measure.p, f"{key}_mark": measure.mark}
    figures |= {"shares": scores.shares[index], "notes": scores.notes[index]}
    buckets = [{"bucket": each.name, "means": each.means, **_scores_as_json(each, index)} for each in scores.buckets]
    return figures | {"buckets": buckets} if buckets else figures
