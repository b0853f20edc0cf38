"""The report's sections on sentences: what makes one hard, and scores by difficulty and by stage of training."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.stats import spearmanr

from ...errors import CCLError
from ..difficulty_table import DifficultyTable
from ..options import ReportOptions, ScoreOptions
from ..runs import short_names
from ..scores.buckets import mean_of, numeric_features, score_by_bucket, split_into_buckets, why_unfit
from ..scores.printing import bucket_grids, format_number, legend, means_grid, shares_grid, system_grid
from ..scores.score import Scores, Translations
from . import plots
from .page import Case, Cases, Plot, ReportTable, Section

_GROUPS = 5  # as in the paper's Figure 5
_NAMES = {"cl": "CL loss", "run_mean_cl": "mean CL loss over the run", "nll_per_token": "NLL a token"}


def sentence_section(name: str, table: DifficultyTable, count: int) -> Section:
    """Return the section on one table: its features, and its `count` hardest and easiest sentences."""
    section = Section(f"Sentences in {name}", f"{len(table):,} sentences.")
    _add_features(section, name, table)
    lists = [
        ("The hardest, by CL loss", "cl", True),
        ("The worst fitted, by NLL a token: look here for misaligned pairs", "nll_per_token", True),
        ("The easiest, by CL loss", "cl", False),
    ]
    for caption, column, highest in lists:
        if column in table.cells:
            cases = [_quote_sentence(table, row) for row in _top_rows_by(table, column, count, highest)]
            section.lists.append(Cases(caption, cases, folded=bool(section.lists)))
    if unscored := int(np.isnan(table.numbers("cl")).sum()):
        section.notes.append(f"{unscored:,} sentences have no CL loss, as when they are too long for the model.")
    return section


def _top_rows_by(table: DifficultyTable, column: str, count: int, highest: bool = True) -> list[int]:
    values = table.numbers(column) * (-1 if highest else 1)
    return [row for row in values.argsort(kind="stable")[:count].tolist() if not np.isnan(values[row])]


def _quote_sentence(table: DifficultyTable, row: int) -> Case:
    figures = [f"Line {table.cells['line'][row]}", table.text("name", row)]
    figures += [
        f"{label} {format_number(table.number(key, row))}" for key, label in _NAMES.items() if table.text(key, row)
    ]
    texts = [(side.capitalize(), table.text(side, row)) for side in ("source", "target") if side in table.cells]
    return Case(" · ".join(filter(None, figures)), texts)


def _add_features(section: Section, name: str, table: DifficultyTable) -> None:
    """Add a plot and a table of each feature's mean, in five groups of rising CL loss."""
    by = "run_mean_cl" if "run_mean_cl" in table.cells and np.isfinite(table.numbers("run_mean_cl")).any() else "cl"
    losses = table.numbers(by)
    features, section.notes = numeric_features(table)
    if not features or np.isfinite(losses).sum() < _GROUPS:
        return
    groups = [rows for _, rows in split_into_buckets(losses, _GROUPS) if np.isfinite(losses[rows[0]])]
    means = {key: np.array([mean_of(values[rows]) for rows in groups], float) for key, values in features.items()}
    places = list(range(1, len(groups) + 1))
    scaled = {key: (places, (values / (np.nanmax(abs(values)) or 1)).tolist()) for key, values in means.items()}
    figure = plots.plot_lines(scaled, f"Fifths by {_NAMES[by]}, easiest first", "Share of the highest mean")
    section.plots.append(Plot(f"{name}-features", "What makes a sentence hard (the paper's Figure 5)", figure))

    rows = [[by, *(format_number(mean_of(losses[group])) for group in groups), ""]]
    rows += [
        [key, *map(format_number, means[key]), _format_spearman(losses, values)] for key, values in features.items()
    ]
    section.tables.append(ReportTable("Means in each fifth", ["Column", *map(str, places), "Spearman's rho"], rows))


def _format_spearman(losses: np.ndarray, values: np.ndarray) -> str:
    both = np.isfinite(losses) & np.isfinite(values)
    varies = min(len(np.unique(each[both])) for each in (losses, values)) > 1
    return f"{spearmanr(losses[both], values[both]).statistic:.2f}" if varies else ""


def system_section(tables: Sequence[DifficultyTable], options: ReportOptions, scoring: ScoreOptions) -> Section:
    """Return the section that compares the systems of --hyp in each bucket of difficulty."""
    translations = Translations(options.hyp, scoring, short_names(options.hyp))
    section, table, scores = _bucket_section("Scores by difficulty", translations, tables, scoring)
    section.tables.insert(0, ReportTable("All sentences", *system_grid(scores)))
    section.tables.insert(1, ReportTable("Faithfulness", *shares_grid(scores)))
    section.tables.append(ReportTable("The buckets", *means_grid(scores)))
    for index, (key, label, *_) in enumerate(scores.columns):
        series = dict(zip(scores.systems, zip(*_bucket_scores(scores, index), strict=True), strict=True))
        figure = plots.plot_bars([bucket.name for bucket in scores.buckets], series, "Difficulty", label)
        section.plots.append(Plot(f"buckets-{key}", f"{label} by bucket (the paper's Figure 3)", figure))

    texts = [("Reference", translations.references[0]), *zip(scores.systems, translations.systems, strict=True)]
    cases = []
    for row in _top_rows_by(table, scoring.by, options.sentences):
        figures, own = _quote_sentence(table, row)
        sources = [each for each in own if each[0] == "Source"]
        cases.append(Case(figures, sources + [(name, text.natural[row]) for name, text in texts]))
    section.lists.append(Cases("The hardest sentences' translations (Table 9)", cases))
    return section


def stage_section(stages: list[Path], tables: Sequence[DifficultyTable], scoring: ScoreOptions) -> Section:
    """Return the section on one run's translations from several checkpoints, by bucket."""
    if len(stages) < 2:
        raise CCLError("--stages takes one run's translations from two or more checkpoints, the earliest first.")
    name, places = stages[0].absolute().parent.name, list(range(1, len(stages) + 1))
    translations = Translations(stages, scoring, short_names(stages))
    section, _, scores = _bucket_section(f"Stages of {name}", translations, tables, scoring)
    for index, (key, label, *_) in enumerate(scores.columns):
        rows = zip(scores.buckets, _bucket_scores(scores, index), strict=True)
        figure = plots.plot_lines({bucket.name: (places, row) for bucket, row in rows}, "Stage of training", label)
        section.plots.append(Plot(f"{name}-stages-{key}", f"{label} by stage (the paper's Figure 4)", figure))
    return section


def _bucket_section(
    title: str, translations: Translations, tables: Sequence[DifficultyTable], options: ScoreOptions
) -> tuple[Section, DifficultyTable, Scores]:
    """Score by the buckets of the first table that is of the reference's split, and start a section with them."""
    if not tables:
        raise CCLError("Translations are scored by difficulty; run ccl difficulty on their split, and give its table.")
    table = next((each for each in tables if why_unfit(each, translations.references[0]) is None), tables[0])
    scores = score_by_bucket(translations, table, options.buckets, options.by)
    section = Section(title, f"The buckets go by the column {options.by} of {table.path}.")
    for headers, rows in bucket_grids(scores):
        section.tables.append(ReportTable(f"{headers[0]} in each bucket", headers, rows, folded=bool(section.tables)))
    section.notes = [*scores.all_notes, *legend(scores)]
    return section, table, scores


def _bucket_scores(scores: Scores, metric: int) -> list[list[float]]:
    """Return one metric's scores, as a list for each bucket with an item for each system."""
    return [[measure.score for measure in bucket.columns[metric].measures] for bucket in scores.buckets]
