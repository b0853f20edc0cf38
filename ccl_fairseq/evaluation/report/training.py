"""The report's sections on training: all runs' validation scores together, and each run's curriculum."""

import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from matplotlib.figure import Figure

from ...core.history import VALIDATION_SCORES, Row, gap_of
from ...errors import CCLError
from ..runs import WHY_EMPTY, RecordedRun, best_validation, first_to_reach
from ..scores.printing import format_number
from . import plots
from .diagnosis import warnings
from .page import Plot, ReportTable, Section

if TYPE_CHECKING:
    from ...core.stages import Stages

LABELS = {"bleu": "BLEU", "chrf": "chrF", "loss": "loss", "nll_loss": "NLL", "accuracy": "accuracy"}
_UNITS = (("Hours", 3600), ("Minutes", 60), ("Seconds", 1))
_SHOWN_SETTINGS = (
    "criterion",
    "alpha",
    "schedule",
    "t_max",
    "duration",
    "difficulty",
    "reduction",
    "normalize",
    "seed",
)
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


def _stage_plots(name: str, stages: "Stages", length: int) -> list[Plot]:
    """Plot the stages' noise and strengths over a run of `length` updates."""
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


def _stage_table(stages: "Stages", length: int) -> ReportTable:
    updates = [round(share * length) for share in _SHOWN_SHARES]
    rows = [
        [label, *(format_number(stages.values_at(update)[key]) for update in updates)]
        for key, label in (_SHARES | _FACTORS).items()
        if key in stages.curves
    ]
    return ReportTable("The stages, by update", ["Part", *(f"{update:,}" for update in updates)], rows)


def validation_section(runs: Sequence[RecordedRun], metric: str | None, vanilla: RecordedRun | None) -> Section:
    """Return the section that plots the runs' validation scores and compares their speed."""
    section = Section("Validation", warnings=[f"{run.name} {WHY_EMPTY}" for run in runs if run.is_empty])
    runs = [run for run in runs if not run.is_empty]
    metric = choose_metric(runs, metric)
    if metric is None:
        section.summary = "No run has a validation score yet."
        return section
    label, key = f"Validation {LABELS[metric]}", f"valid_{metric}"
    scored = {run.name: rows for run in runs if (rows := run.scored(metric))}
    section.notes += [f"{run.name} has no {label.lower()} yet." for run in runs if run.name not in scored]
    by_update = {name: (_column(rows, "num_updates"), _column(rows, key)) for name, rows in scored.items()}
    figure = plots.lines(by_update, "Updates", label)
    section.plots.append(Plot("validation-by-update", "By update", figure))

    timed = {name: rows for name, rows in scored.items() if "elapsed_seconds" in rows[-1]}
    longest = max((rows[-1]["elapsed_seconds"] for rows in timed.values()), default=0)
    unit, seconds = next((each for each in _UNITS if longest >= 3 * each[1]), _UNITS[-1])
    if timed:
        by_time: dict[str, plots.Series] = dict.fromkeys(scored, ([], []))  # so that each run keeps its colour
        for name, rows in timed.items():
            by_time[name] = [row["elapsed_seconds"] / seconds for row in rows], _column(rows, key)
        section.plots.append(Plot("validation-by-time", "By wall-clock time", plots.lines(by_time, unit, label)))
    section.notes += [f"{name} kept no clock, so it has no curve by time." for name in scored if name not in timed]

    cells = [
        _speed_row(run, vanilla or _matching_vanilla_run(run, runs), metric, seconds)
        for run in runs
        if run.name in scored
    ]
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
    best, target = best_validation(run, metric), vanilla and best_validation(vanilla, metric)
    assert best is not None
    row = [run.name + _unfinished_mark(run), format_number(best[f"valid_{metric}"]), f"{best['num_updates']:,}"]
    if vanilla is None or not target:
        return [*row, "", "", "", ""]
    reached = first_to_reach(run, target, metric)
    if reached is None:
        return [*row, vanilla.name + _unfinished_mark(vanilla), "not reached", "", ""]
    time = f"{reached['elapsed_seconds'] / seconds:.1f}" if "elapsed_seconds" in reached else ""
    speed_up = f"{target['num_updates'] / reached['num_updates']:.2f}" if reached["num_updates"] else ""
    return [*row, vanilla.name + _unfinished_mark(vanilla), f"{reached['num_updates']:,}", time, speed_up]


def _unfinished_mark(run: RecordedRun) -> str:
    return " (unfinished)" if run.history and run.history[-1].get("finished") is False else ""


def curriculum_sections(runs: Sequence[RecordedRun]) -> list[Section]:
    """Return a section for each run but the baselines, which have no curriculum to show."""
    drawn = (run for run in runs if run.history)
    return [
        _curriculum_section(run)
        for run in drawn
        if not run.stages or run.stages.has_two_views or len(run.stages.curves) > 1
    ]


def _curriculum_section(run: RecordedRun) -> Section:
    rows, settings = run.history, run.settings
    epochs = _column(rows, "epoch")
    by_epoch = None not in epochs and len(set(epochs)) == len(rows)
    x, steps = ("Epoch", epochs) if by_epoch else ("Updates", _column(rows, "num_updates"))
    shown = {key: value for key in _SHOWN_SETTINGS if (value := settings.get(key)) is not None}
    only_stages = run.stages is not None and not run.has_curriculum
    if only_stages:  # the other settings are about weights, of which it has none
        shown = {key: shown[key] for key in ("criterion", "alpha", "seed") if key in shown}
    summary = [f"{key} {format_number(value) if isinstance(value, float) else value}" for key, value in shown.items()]
    summary += ["shuffled weights"] * bool(settings.get("shuffle_weights"))
    section = Section(f"Curriculum of {run.name}{_unfinished_mark(run)}", ", ".join(summary), warnings(run))

    def add(name: str, caption: str, figure: Figure) -> None:
        section.plots.append(Plot(f"{run.name}-{name}", caption, figure))

    if stages := run.stages:
        length = int(stages.updates or rows[-1]["num_updates"])
        section.plots += _stage_plots(run.name, stages, length)
        section.tables.append(_stage_table(stages, length))
        labels = _SHARES | _FACTORS
        section.notes += [f"{labels[key]}: {meaning}." for key, meaning in _MEANINGS.items() if key in stages.curves]
    losses = {name: _without_gaps(steps, _column(rows, f"{name}_cl")) for name in ("train", "valid")}
    if any(values for _, values in losses.values()):
        add("cl-loss", "Mean CL loss of a sentence", plots.lines(losses, x, "CL loss"))
        if only_stages:
            section.notes.append(
                "The CL loss is how far the two views disagree. In training it is measured under the stages' noise, "
                "and on the validation set without it, so the two curves are not to be compared."
            )
    if not only_stages:
        _add_weight_plots(run, steps, x, add)

    readings = [{**row, "gap": gap_of(row)} for row in rows]
    if only_stages:  # it measures the validation set in each tenth of the run only
        readings = [row for row in readings if row["valid_cl"] is not None]
    keys = ["epoch", "num_updates", "train_cl", "valid_cl"]
    keys += [] if only_stages else ["gap", "competence", "mean_weight"]
    filled = [key for key in keys if any(row.get(key) is not None for row in readings)]
    if readings:
        cells = [[format_number(row.get(key)) for key in filled] for row in readings]
        section.tables.append(ReportTable("The readings", filled, cells, folded=True))
    return section


def _add_weight_plots(run: RecordedRun, steps: list[float], x: str, add: Callable[[str, str, Figure], None]) -> None:
    """Add the plots of the gap, competence, difficulty and weight, as far as the run has them."""
    rows, settings = run.history, run.settings
    if (gaps := _without_gaps(steps, list(map(gap_of, rows))))[0]:
        t_max = ("T_max", settings["t_max"]) if settings.get("t_max") else None
        add("gap", "The gap, valid minus train", plots.lines({"gap": gaps}, x, "Gap", t_max))
    competence = {"competence": (steps, _column(rows, "competence"))} if run.has_curriculum else {}
    if spread := _quantile_series(rows, steps, "difficulty_quantiles"):
        caption = "Difficulty and competence" if run.has_curriculum else "Spread of difficulty"
        add("difficulty", caption, plots.spread(*spread, x, "Difficulty", competence))
    elif competence:
        add("competence", "Competence", plots.lines(competence, x, "Competence"))
    if run.has_curriculum and (spread := _quantile_series(rows, steps, "weight_quantiles")):
        mean = (steps, _column(rows, "mean_weight"))
        add("weight", "Spread of weight", plots.spread(*spread, x, "Weight", {"mean": mean}))


def _without_gaps(steps: list[float], values: list[float | None]) -> plots.Series:
    """Return the series without its missing values, since a point between two of those is not drawn."""
    kept = [index for index, value in enumerate(values) if value is not None]
    return [steps[index] for index in kept], [values[index] for index in kept]


def _quantile_series(rows: list[Row], steps: list[float], key: str) -> tuple[list[float], list[list[float]]] | None:
    kept = [index for index, row in enumerate(rows) if row.get(key)]
    return ([steps[index] for index in kept], [rows[index][key] for index in kept]) if kept else None


def _column(rows: list[Row], key: str) -> list[Any]:
    return [row.get(key) for row in rows]
