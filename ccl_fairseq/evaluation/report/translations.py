"""The sections on translations: scores by difficulty and by stage, and the hardest sentences side by side."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import CCLError
from ..difficulty.buckets import ScoredBucket, score_by_bucket, why_unfit
from ..difficulty.table import DifficultyTable
from ..options import ReportOptions, ScoreOptions
from ..runs.reading import short_names
from ..scores.score import Scores, Translations
from ..scores.table import bucket_grid, legend, means_grid, system_grid
from . import plots
from .page import Case, Cases, Plot, Section, Table
from .sentences import case, extreme_rows


def system_section(tables: Sequence[DifficultyTable], options: ReportOptions, scoring: ScoreOptions) -> Section:
    translations, table, buckets = _score(options.hyp, tables, options, scoring)
    scores = translations.scores()
    section = _section("Scores by difficulty", table, options.by, scores, buckets)
    section.tables.insert(0, Table("All sentences", *system_grid(scores)))
    section.tables.append(Table("The buckets", *means_grid(buckets)))
    for index, column in enumerate(scores.columns):
        series = dict(zip(scores.systems, zip(*_values(buckets, index), strict=True), strict=True))
        figure = plots.bars([bucket.name for bucket in buckets], series, "Difficulty", column.label)
        section.plots.append(Plot(f"buckets-{column.key}", f"{column.label} by bucket (the paper's Figure 3)", figure))

    texts = [("Reference", translations.references[0]), *zip(scores.systems, translations.systems, strict=True)]
    cases = []
    for row in extreme_rows(table, options.by, options.sentences):
        figures, own = case(table, row)
        sources = [each for each in own if each[0] == "Source"]
        cases.append(Case(figures, sources + [(name, text.natural[row]) for name, text in texts]))
    section.lists.append(Cases("The hardest sentences' translations (Table 9)", cases))
    return section


def stage_section(
    stages: list[Path], tables: Sequence[DifficultyTable], options: ReportOptions, scoring: ScoreOptions
) -> Section:
    if len(stages) < 2:
        raise CCLError("--stages takes one run's translations from two or more checkpoints, the earliest first.")
    translations, table, buckets = _score(stages, tables, options, scoring)
    name = stages[0].absolute().parent.name
    scores = translations.scores()
    section = _section(f"Stages of {name}", table, options.by, scores, buckets)
    places = list(range(1, len(stages) + 1))
    for index, column in enumerate(scores.columns):
        series = {bucket.name: (places, row) for bucket, row in zip(buckets, _values(buckets, index), strict=True)}
        figure = plots.lines(series, "Stage of training", column.label)
        caption = f"{column.label} by stage (the paper's Figure 4)"
        section.plots.append(Plot(f"{name}-stages-{column.key}", caption, figure))
    return section


def _score(
    files: list[Path], tables: Sequence[DifficultyTable], options: ReportOptions, scoring: ScoreOptions
) -> tuple[Translations, DifficultyTable, list[ScoredBucket]]:
    """By the first table that is of the reference's split."""
    if not tables:
        raise CCLError("Translations are scored by difficulty; run ccl difficulty on their split, and give its table.")
    translations = Translations(files, scoring, short_names(files))
    table = next((each for each in tables if why_unfit(each, translations.references[0]) is None), tables[0])
    return translations, table, score_by_bucket(translations, table, options.buckets, options.by)


def _section(title: str, table: DifficultyTable, by: str, scores: Scores, buckets: list[ScoredBucket]) -> Section:
    notes = [note for each in (scores, *(bucket.scores for bucket in buckets)) for own in each.notes for note in own]
    return Section(
        title,
        f"The buckets go by the column {by} of {table.path}.",
        tables=[
            Table(f"{column.label} in each bucket", *bucket_grid(buckets, index), folded=index > 0)
            for index, column in enumerate(scores.columns)
        ],
        notes=[*dict.fromkeys(notes), *legend(scores)],
    )


def _values(buckets: list[ScoredBucket], metric: int) -> list[list[float]]:
    """[bucket][system]"""
    return [[measure.score for measure in bucket.scores.columns[metric].measures] for bucket in buckets]
