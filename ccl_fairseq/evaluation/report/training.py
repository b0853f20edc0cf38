"""The report's sections on training: all runs' validation scores together, and each run's curriculum."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

from ...core.history import VALIDATION_SCORES, Row, gap_of
from ...errors import CCLError
from ..runs import WHY_EMPTY, RecordedRun, merit
from ..scores.printing import format_number
from . import plots
from .diagnosis import warnings
from .page import Plot, ReportTable, Section

LABELS = {"bleu": "BLEU", "chrf": "chrF", "loss": "loss", "nll_loss": "NLL", "accuracy": "accuracy"}
_UNITS = (("Hours", 3600), ("Minutes", 60), ("Seconds", 1))
_SETTINGS = ("criterion", "alpha", "seed")
_SETTINGS_OF_WEIGHTS = ("schedule", "t_max", "duration", "difficulty", "reduction", "normalize")
_READINGS = ("epoch", "num_updates", "train_cl", "valid_cl")
_READINGS_OF_WEIGHTS = ("gap", "competence", "mean_weight")
# Each part of the stages: its plot, its label and its meaning. Shares lie between 0 and 1, and strengths around 1.
_PARTS = {
    "chunked": ("Share", "Rows of chunks", "that share of the pairs gives way to strings of chunks from other pairs"),
    "swapped": ("Share", "Phrases swapped", "that share of the phrases gives way to others, on both sides at once"),
    "stand_ins": ("Share", "Stand-ins", "that share of the names and rare phrases becomes a slot or an invented name"),
    "unglossed": ("Share", "Sources unglossed", "that share of the sources comes without the word table's glosses"),
    "reversed": ("Share", "Pairs reversed", "that share of the pairs is trained from target to source"),
    "subword_dropout": ("Share", "Subword dropout", "at that rate, words are split into smaller subwords than usual"),
    "cutoff": ("Share", "Tokens cut off", "that share of the tokens is hidden from the model"),
    "views": ("Strength", "Views", "with 2 the model sees each sentence twice, and is penalised for disagreeing"),
    "alpha_scale": ("Strength", "Factor on alpha", None),
    "noise_scale": ("Strength", "Factor on the view's noise", None),
    "dropout_scale": ("Strength", "Factor on dropout", None),
}


def validation_section(runs: Sequence[RecordedRun], metric: str | None, vanilla: RecordedRun | None) -> Section:
    """Return the section that plots the runs' validation scores and compares their speed."""
    section = Section("Validation", warnings=[f"{run.name} {WHY_EMPTY}" for run in runs if run.is_empty])
    if metric is None:
        section.summary = "No run has a validation score yet."
        return section
    label, key = f"Validation {LABELS[metric]}", f"valid_{metric}"
    section.notes += [f"{run.name} has no {label.lower()} yet." for run in runs if not run.scored(metric)]
    scored = {run.name: rows for run in runs if (rows := run.scored(metric))}
    by_update = {name: _series(rows, "num_updates", key) for name, rows in scored.items()}
    section.plots.append(Plot("validation-by-update", "By update", plots.plot_lines(by_update, "Updates", label)))

    timed = {name: _series(rows, "elapsed_seconds", key) for name, rows in scored.items()}
    section.notes += [f"{name} kept no clock, so it has no curve by time." for name in timed if not timed[name][0]]
    longest = max((time for times, _ in timed.values() for time in times), default=0)
    unit, seconds = next((each for each in _UNITS if longest >= 3 * each[1]), _UNITS[-1])
    if longest:
        by_time = {name: ([time / seconds for time in times], values) for name, (times, values) in timed.items()}
        section.plots.append(Plot("validation-by-time", "By wall-clock time", plots.plot_lines(by_time, unit, label)))

    runs_scored = (run for run in runs if run.name in scored)
    cells = [_speed_row(run, vanilla or _matching_vanilla_run(run, runs), metric, seconds) for run in runs_scored]
    headers = ["Run", f"Best {LABELS[metric]}", "At update", "Vanilla CL", "Updates to reach it", unit, "Speed-up"]
    if len(cells) > 1 and any(row[3] for row in cells):
        section.tables.append(ReportTable("Updates to reach the vanilla CL run's best", headers, cells))
    else:
        section.tables.append(ReportTable("Each run's best", headers[:3], [row[:3] for row in cells]))
    if len(cells) > 1 and not all(row[3] for row in cells):
        section.notes.append(
            "A run is compared with the one given run that has --ccl-schedule off and its criterion and alpha, "
            "and among several its seed; where there is none, name one with --vanilla."
        )
    return section


def choose_metric(runs: Sequence[RecordedRun], given: str | None) -> str | None:
    """Return the given metric, or else the first of those that most runs have."""
    having = {name: sum(bool(run.scored(name)) for run in runs) for name in VALIDATION_SCORES}
    if given is not None and not having[given]:
        known = ", ".join(name for name, count in having.items() if count) or "none yet"
        raise CCLError(f"No run has a validation {given}; they have {known}.")
    return given or max(filter(having.get, having), key=having.__getitem__, default=None)


def _matching_vanilla_run(run: RecordedRun, runs: Sequence[RecordedRun]) -> RecordedRun | None:
    """Return the one vanilla run that has this run's criterion and alpha, and among several its seed."""
    if run.is_vanilla:
        return run

    def sharing(key: str, others: list[RecordedRun]) -> list[RecordedRun]:
        return [other for other in others if other.settings.get(key) == run.settings.get(key)]

    candidates = [other for other in runs if other.is_vanilla]
    if run.settings:
        candidates = sharing("alpha", sharing("criterion", candidates))
        candidates = sharing("seed", candidates) or candidates
    return candidates[0] if len(candidates) == 1 else None


def _speed_row(run: RecordedRun, vanilla: RecordedRun | None, metric: str, seconds: int) -> list[str]:
    """Return a run's best score, and how soon it reached the vanilla run's best (the paper's Table 4)."""
    best = run.best(metric)
    row = [_name_noting_unfinished(run), format_number(best[f"valid_{metric}"]), f"{best['num_updates']:,}"]
    if vanilla is None or not vanilla.scored(metric):
        return [*row, "", "", "", ""]
    target = vanilla.best(metric)
    reached = next((each for each in run.scored(metric) if merit(each, metric) >= merit(target, metric)), None)
    if reached is None:
        return [*row, _name_noting_unfinished(vanilla), "not reached", "", ""]
    time = f"{reached['elapsed_seconds'] / seconds:.1f}" if "elapsed_seconds" in reached else ""
    speed_up = f"{target['num_updates'] / reached['num_updates']:.2f}" if reached["num_updates"] else ""
    return [*row, _name_noting_unfinished(vanilla), f"{reached['num_updates']:,}", time, speed_up]


def _name_noting_unfinished(run: RecordedRun) -> str:
    return f"{run.name} (unfinished)" if run.history and run.history[-1].get("finished") is False else run.name


def curriculum_sections(runs: Sequence[RecordedRun]) -> list[Section]:
    """Return a section for each run but the baselines, which have no curriculum to show."""
    shown = (run for run in runs if not run.stages or run.stages.has_two_views or len(run.stages.curves) > 1)
    return [_build_curriculum_section(run) for run in shown if run.history]


def _build_curriculum_section(run: RecordedRun) -> Section:
    only_stages = run.stages is not None and not run.has_curriculum  # such a run has no weights and needs no gap
    keys = _SETTINGS + (() if only_stages else _SETTINGS_OF_WEIGHTS)
    settings = {key: value for key in keys if (value := run.settings.get(key)) is not None}
    summary = [f"{key} {format_number(each) if isinstance(each, float) else each}" for key, each in settings.items()]
    summary += ["shuffled weights"] * bool(run.settings.get("shuffle_weights"))
    section = Section(f"Curriculum of {_name_noting_unfinished(run)}", ", ".join(summary), warnings(run))
    if run.stages:
        _add_stages(section, run.name, run.stages, int(run.stages.updates or run.history[-1]["num_updates"]))

    rows = [{**row, "gap": gap_of(row)} for row in run.history]
    section.plots += _history_plots(run, rows, only_stages)
    columns = _READINGS + (() if only_stages else _READINGS_OF_WEIGHTS)
    if only_stages:  # it measures the validation set in each tenth of the run only
        rows = [row for row in rows if row["valid_cl"] is not None]
    if filled := [key for key in columns if any(row.get(key) is not None for row in rows)]:
        cells = [[format_number(row.get(key)) for key in filled] for row in rows]
        section.tables.append(ReportTable("The readings", filled, cells, folded=True))
    if only_stages and rows:
        section.notes.append(
            "The CL loss is how far the two views disagree. In training it is measured under the stages' noise, "
            "and on the validation set without it, so the two curves are not to be compared."
        )
    return section


def _add_stages(section: Section, name: str, stages: Any, length: int) -> None:
    """Add the plots, the table and the explanations of the stages, over a run of `length` updates."""
    parts = {key: part for key, part in _PARTS.items() if key in stages.curves}
    corners = {math.ceil(share * length) for curve in stages.curves.values() for share, _ in curve.points}
    evenly = range(0, length, max(1, length // 50))
    updates = sorted({*evenly, length, *corners, *(max(0, update - 1) for update in corners)})  # so a step is upright
    values = list(map(stages.values_at, updates))
    for file, what, y in (("stages", "noise", "Share"), ("strengths", "strengths", "Strength")):
        series = {part[1]: (updates, [row[key] for row in values]) for key, part in parts.items() if part[0] == y}
        if series:
            figure = plots.plot_lines(series, "Updates", y, from_zero=True)
            section.plots.append(Plot(f"{name}-{file}", f"The stages: {what} in the course of the run", figure))
    quarters = [round(quarter * length / 4) for quarter in range(5)]
    rows = [[part[1], *(format_number(stages.values_at(at)[key]) for at in quarters)] for key, part in parts.items()]
    section.tables.append(ReportTable("The stages, by update", ["Part", *(f"{at:,}" for at in quarters)], rows))
    section.notes += [f"{label}: {meaning}." for _, label, meaning in parts.values() if meaning]


def _history_plots(run: RecordedRun, rows: list[Row], only_stages: bool) -> Iterator[Plot]:
    """Yield the plots of the CL loss, gap, competence, difficulty and weight, as far as the run has them."""
    x, step = ("Epoch", "epoch") if len({row["epoch"] for row in rows}) == len(rows) else ("Updates", "num_updates")
    losses = {name: _series(rows, step, f"{name}_cl") for name in ("train", "valid")}
    if any(values for _, values in losses.values()):
        yield Plot(f"{run.name}-cl-loss", "Mean CL loss of a sentence", plots.plot_lines(losses, x, "CL loss"))
    if only_stages:
        return
    if (gaps := _series(rows, step, "gap"))[0]:
        t_max = ("T_max", run.settings["t_max"]) if run.settings.get("t_max") else None
        yield Plot(f"{run.name}-gap", "The gap, valid minus train", plots.plot_lines({"gap": gaps}, x, "Gap", t_max))
    competence = {"competence": _series(rows, step, "competence")} if run.has_curriculum else {}
    if (spread := _series(rows, step, "difficulty_quantiles"))[0]:
        caption = "Difficulty and competence" if run.has_curriculum else "Spread of difficulty"
        yield Plot(f"{run.name}-difficulty", caption, plots.plot_quantile_bands(*spread, x, "Difficulty", competence))
    elif competence:
        yield Plot(f"{run.name}-competence", "Competence", plots.plot_lines(competence, x, "Competence"))
    if run.has_curriculum and (spread := _series(rows, step, "weight_quantiles"))[0]:
        mean = {"mean": _series(rows, step, "mean_weight")}
        yield Plot(f"{run.name}-weight", "Spread of weight", plots.plot_quantile_bands(*spread, x, "Weight", mean))


def _series(rows: list[Row], x: str, y: str) -> tuple[list[Any], list[Any]]:
    """Return two keys' values in the rows that have both. A point between two missing ones would not be drawn."""
    kept = [row for row in rows if x in row and row.get(y) not in (None, [])]
    return [row[x] for row in kept], [row[y] for row in kept]
