"""Building a report's sections from a user's runs and files, with a summary in plain words first."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ...errors import CCLError
from ..difficulty_table import read_table
from ..options import ReportOptions, ScoreOptions
from ..runs import WHY_EMPTY, RecordedRun, merit, read_run, short_names
from ..scores.printing import format_number
from .page import Section
from .sentences import sentence_section, stage_section, system_section
from .training import LABELS, choose_metric, curriculum_sections, validation_section

_OVERFITTED = 0.02  # the validation loss has risen by this share since its lowest


def _summary_section(runs: Sequence[RecordedRun], metric: str) -> Section:
    """Return the opening section: each run's best score, the best run first, and advice for that one."""
    ranked = sorted((run for run in runs if run.scored(metric)), key=lambda run: -merit(run.best(metric), metric))
    section = Section("In short", next_steps=list(next_steps(ranked[0])))
    for run in ranked:
        best = run.best(metric)
        section.answers.append(
            f"{run.name} reached a validation {LABELS[metric]} of {format_number(best[f'valid_{metric}'])} "
            f"at update {best['num_updates']:,} of {run.validations[-1]['num_updates']:,}."
        )
    section.answers.append("Lower is better." if metric.endswith("loss") else "Higher is better.")
    if ranked[1:]:
        section.answers[-1] += " The best run is first."
        section.next_steps.append(
            "Another seed could reverse a small lead. Before you choose, compare the runs' translations with ccl score."
        )
    return section


def next_steps(run: RecordedRun, longer: str = "more updates", rate_ends: bool = False) -> Iterator[str]:
    """Yield advice from the validation loss. `rate_ends` is whether the learning rate has reached 0."""
    metric = next((name for name in ("nll_loss", "loss") if run.scored(name)), None)
    if metric is None:
        return
    best, last = run.best(metric), run.scored(metric)[-1]
    if last[f"valid_{metric}"] > (1 + _OVERFITTED) * best[f"valid_{metric}"]:
        yield (
            f"{run.name} was at its best at update {best['num_updates']:,}, and its validation loss has risen since: "
            "it is memorising the training text. Try a higher --dropout, or a shorter run."
        )
    elif best is last or rate_ends:
        yield f"{run.name} shows no sign of memorising its training text, so try training for longer, with {longer}."
    else:
        yield f"{run.name} has levelled off. More data is likelier to help than more updates."


def build_report(
    options: ReportOptions, scoring: ScoreOptions | None, opening: Sequence[Section] = ()
) -> list[Section]:
    """Return the report's sections. `opening` takes the place of the summary of the runs."""
    paths = list(options.runs)
    if options.vanilla is not None and options.vanilla.resolve() not in map(Path.resolve, paths):
        paths.append(options.vanilla)
    runs = list(map(read_run, paths, short_names(paths)))
    if all(run.is_empty for run in runs):
        raise CCLError(f"{paths[0]} {WHY_EMPTY}")
    vanilla = runs[[*map(Path.resolve, paths)].index(options.vanilla.resolve())] if options.vanilla else None
    metric = choose_metric(runs, options.metric)
    sections = list(opening) or ([_summary_section(runs, metric)] if metric else [])
    sections += [validation_section(runs, metric, vanilla), *curriculum_sections(runs)]

    files = options.difficulty or [table for path in paths for table in sorted(path.glob("difficulty.*.tsv"))]
    names, tables = short_names(files), [read_table(path) for path in files]
    if scoring is not None:
        sections += [system_section(tables, options, scoring)] if options.hyp else []
        sections += [stage_section(stages, tables, scoring) for stages in options.stages]
    return sections + [sentence_section(*each, options.sentences) for each in zip(names, tables, strict=True)]
