"""Sentences grouped by difficulty (the paper's Figures 3 to 5)."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError
from ..difficulty_table import LOSSES, DifficultyTable
from .score import ScoredBucket, Translations, say_the_same
from .text import SentenceFile

_LEVELS = ("easy", "medium", "hard")


class Bucket(NamedTuple):
    name: str
    rows: list[int]


def score_by_bucket(translations: Translations, table: DifficultyTable, count: int, by: str) -> list[ScoredBucket]:
    """Cut the sentences into `count` buckets by the table's column `by`, and score each bucket."""
    if reason := why_unfit(table, translations.references[0]):
        raise CCLError(reason)
    buckets = split_into_buckets(table.numbers(by), count, by)
    features, notes = numeric_features(table)
    if len(buckets) < count:
        notes.append(f"The column {by} has so many ties that it gives {len(buckets)} buckets, not {count}.")
    means = {name: bucket_means(values, buckets) for name, values in {"cl": table.numbers("cl"), **features}.items()}
    scored = []
    for index, bucket in enumerate(buckets):
        scores = translations.scores(bucket.rows)
        scores = scores._replace(notes=[each + notes for each in scores.notes])
        scored.append(ScoredBucket(bucket.name, {name: each[index] for name, each in means.items()}, scores))
    return scored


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


def bucket_means(values: NDArray[np.float64], buckets: list[Bucket]) -> list[float | None]:
    """Return each bucket's mean, over the sentences that have a value."""
    present = (values[bucket.rows][~np.isnan(values[bucket.rows])] for bucket in buckets)
    return [float(each.mean()) if len(each) else None for each in present]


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
