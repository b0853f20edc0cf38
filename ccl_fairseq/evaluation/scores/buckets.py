"""Sentences grouped by difficulty (the paper's Figures 3 to 5)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError
from ..difficulty_table import LOSSES, DifficultyTable
from .score import Scores, Translations, say_the_same
from .text import SentenceFile

_LEVELS = ("easy", "medium", "hard")


class Bucket(NamedTuple):
    name: str
    rows: list[int]


def score_by_bucket(translations: Translations, table: DifficultyTable, count: int, by: str) -> Scores:
    """Score the whole set, and `count` buckets of it that are cut by the table's column `by`."""
    if reason := why_unfit(table, translations.references[0]):
        raise CCLError(reason)
    buckets = split_into_buckets(table.numbers(by), count, by)
    features, notes = numeric_features(table)
    if len(buckets) < count:
        notes.append(f"The column {by} has so many ties that it gives {len(buckets)} buckets, not {count}.")
    columns, whole = {"cl": table.numbers("cl"), **features}, translations.scores()
    for name, rows in buckets:
        part = translations.scores(rows)
        part.name, part.notes = name, [each + notes for each in part.notes]
        part.means = {key: mean_of(values[rows]) for key, values in columns.items()}
        whole.buckets.append(part)
    return whole


def split_into_buckets(values: NDArray[np.float64], count: int, by: str = "cl") -> list[Bucket]:
    """Group the rows by value, lowest first, as evenly as ties allow. Rows with NaN get a last bucket."""
    missing = np.isnan(values)
    ordered = np.sort(values[~missing])
    if not 2 <= count <= len(ordered):
        raise CCLError(f"--buckets must be between 2 and the {len(ordered):,} sentences that have a {by}, not {count}.")
    middle_ranks = (ordered.searchsorted(values, "left") + ordered.searchsorted(values, "right") - 1) / 2
    places = middle_ranks * count // len(ordered)
    groups = [np.flatnonzero((places == place) & ~missing) for place in np.unique(places[~missing])]
    names = [f"{by} {values[rows].min():.4g} to {values[rows].max():.4g}" for rows in groups]
    if by in LOSSES and len(groups) == len(_LEVELS):
        names = list(_LEVELS)
    buckets = [Bucket(name, rows.tolist()) for name, rows in zip(names, groups, strict=True)]
    return buckets + [Bucket(f"no {by}", np.flatnonzero(missing).tolist())] * bool(missing.any())


def mean_of(values: NDArray[np.float64]) -> float | None:
    """Return the mean of the values that are not NaN, or None if all are."""
    return None if np.isnan(values).all() else float(np.nanmean(values))


def numeric_features(table: DifficultyTable) -> tuple[dict[str, NDArray[np.float64]], list[str]]:
    """Return the table's lengths and the user's own columns, and a note for each that is not numbers."""
    features, notes = {}, []
    for name in table.feature_names:
        try:
            features[name] = table.numbers(name)
        except CCLError as error:
            notes.append(f"The column {name} is left out. {error}")
    return features, notes


def why_unfit(table: DifficultyTable, reference: SentenceFile) -> str | None:
    """Return why the table is not of this reference's split, or None if it is."""
    if table.numbers("line").tolist() != list(range(1, len(reference.lines) + 1)):
        return (
            f"{table.path} has {len(table):,} rows, and needs one for each of the {len(reference.lines):,} lines of "
            f"{reference.name}; run ccl difficulty on the split that was translated, and keep every row."
        )
    targets = [table.text("target", row) for row in range(len(table))]
    if any(targets) and not say_the_same(targets, reference.natural):
        return f"The targets in {table.path} are not those of {reference.name}; run ccl difficulty on that split."
    return None
