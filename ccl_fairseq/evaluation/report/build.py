"""Building a report's sections from a user's runs and files, with a summary in plain words first."""

from collections.abc import Iterator, Sequence

from ..difficulty_table import read_table
from ..options import ReportOptions, ScoreOptions
from ..runs import RecordedRun, best_validation, read_runs, short_names
from ..scores.printing import format_number
from .page import Section
from .sentences import sentence_section, stage_section, system_section
from .training import LABELS, choose_metric, curriculum_sections, validation_section

_OVERFITTED = 0.02  # the validation loss has risen by this share since its lowest


def _summary_section(runs: Sequence[RecordedRun], metric: str | None) -> Section:
    section = Section("In short")
    scored = [(run, best) for run in runs if metric and (best := best_validation(run, metric))]
    if metric is None or not scored:
        section.answers.append("No run has a validation score yet.")
        return section
    is_loss = metric.endswith("loss")
    scored.sort(key=lambda each: each[1][f"valid_{metric}"], reverse=not is_loss)
    for run, best in scored:
        section.answers.append(
            f"{run.name} reached a validation {LABELS[metric]} of {format_number(best[f'valid_{metric}'])} "
            f"at update {best['num_updates']:,} of {run.validations[-1]['num_updates']:,}."
        )
    section.answers.append(
        f"{'Lower' if is_loss else 'Higher'} is better." + " The best run is first." * bool(scored[1:])
    )
    section.next_steps += next_steps(scored[0][0])
    if scored[1:]:
        section.next_steps.append(
            "Another seed could reverse a small lead. Before you choose, compare the runs' translations with ccl score."
        )
    return section


def next_steps(run: RecordedRun, longer: str = "more updates", rate_ends: bool = False) -> Iterator[str]:
    """Yield advice from the validation loss. `rate_ends` is whether the learning rate has reached 0."""
    metric = next((name for name in ("nll_loss", "loss") if run.scored(name)), None)
    if metric is None or (best := best_validation(run, metric)) is None:
        return
    last = run.scored(metric)[-1]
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
    places = [path.resolve() for path in paths]
    if options.vanilla is not None and options.vanilla.resolve() not in places:
        paths.append(options.vanilla)
        places.append(options.vanilla.resolve())
    runs = read_runs(paths)
    vanilla = None if options.vanilla is None else runs[places.index(options.vanilla.resolve())]
    sections = list(opening) or [_summary_section(runs, choose_metric(runs, options.metric))]
    sections += [validation_section(runs, options.metric, vanilla)]
    sections += curriculum_sections(runs)

    files = options.difficulty or [table for path in paths for table in sorted(path.glob("difficulty.*.tsv"))]
    names, tables = short_names(files), [read_table(path) for path in files]
    if scoring is not None:
        sections += [system_section(tables, options, scoring)] if options.hyp else []
        sections += [stage_section(stages, tables, options, scoring) for stages in options.stages]
    return sections + [sentence_section(*each, options.sentences) for each in zip(names, tables, strict=True)]
