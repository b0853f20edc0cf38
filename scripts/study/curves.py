"""The study's plots: the main arms' curves, each the mean of its seeds."""

from pathlib import Path

from arms import ARMS

from ccl_fairseq.evaluation.report.plots import lines, render
from ccl_fairseq.files.atomic import atomic_file
from ccl_fairseq.workflows.compare.plan import Plan
from ccl_fairseq.workflows.compare.tables import mean_curve

# A file's name, the rows and key that it shows, its label, and the share of the run that it leaves out.
_PLOTS = (
    ("validation", "validations", "valid_bleu", "Validation BLEU", 0.0),
    ("validation-late", "validations", "valid_bleu", "Validation BLEU", 0.25),
    ("competence", "history", "competence", "Competence", 0.0),
    ("weight", "history", "mean_weight", "Mean weight", 0.0),
)


def write_plots(plan: Plan, folder: Path) -> None:
    for name, rows, key, label, skipped in _PLOTS:
        curves = {ARMS[arm].label: mean_curve(plan, arm, rows, key, skipped) for arm in ARMS if not ARMS[arm].one_seed}
        if any(updates for updates, _ in curves.values()):
            with atomic_file(folder / f"{name}.svg") as draft:
                draft.write_bytes(render(lines(curves, "Updates", label), "svg"))
