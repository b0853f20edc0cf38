"""From a user's folders and files to the sections of their report."""

from collections.abc import Sequence

from ..difficulty.table import read_table
from ..options import ReportOptions, ScoreOptions
from ..runs.reading import read_runs, short_names
from .page import Section
from .sentences import sentence_section
from .summary import summary_section
from .training import choose_metric, curriculum_sections, validation_section
from .translations import stage_section, system_section


def build_report(
    options: ReportOptions, scoring: ScoreOptions | None, opening: Sequence[Section] = ()
) -> list[Section]:
    """`opening` takes the place of the summary of the runs."""
    paths = list(options.runs)
    places = [path.resolve() for path in paths]
    if options.vanilla is not None and options.vanilla.resolve() not in places:
        paths.append(options.vanilla)
        places.append(options.vanilla.resolve())
    runs = read_runs(paths)
    vanilla = None if options.vanilla is None else runs[places.index(options.vanilla.resolve())]
    sections = list(opening) or [summary_section(runs, choose_metric(runs, options.metric))]
    sections += [validation_section(runs, options.metric, vanilla)]
    sections += curriculum_sections(runs)

    files = options.difficulty or [table for path in paths for table in sorted(path.glob("difficulty.*.tsv"))]
    names, tables = short_names(files), [read_table(path) for path in files]
    if scoring is not None:
        sections += [system_section(tables, options, scoring)] if options.hyp else []
        sections += [stage_section(stages, tables, options, scoring) for stages in options.stages]
    return sections + [sentence_section(*each, options.sentences) for each in zip(names, tables, strict=True)]
