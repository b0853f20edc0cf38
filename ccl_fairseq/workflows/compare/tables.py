"""The tables and curves that every comparison has, from whichever runs have ended."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from tabulate import tabulate

from ...core.settings import flag
from .plan import Plan, Result
from .significance import gains, p_over_seeds, p_over_sentences

Cells = dict[str, str]


class Difference(NamedTuple):
    """Of an arm from its control, on the seeds that both have."""

    arm: str
    control: str
    gains: list[float]
    p_sentences: float
    p_seeds: float | None

    def cells(self, plan: Plan) -> Cells:
        return {
            "Arm": plan.arms[self.arm].label,
            "Against": plan.arms[self.control].label,
            "Seeds": str(len(self.gains)),
            "Difference": with_spread(self.gains, "+"),
            "p, sentences": f"{self.p_sentences:.3f}",
            "p, seeds": "" if self.p_seeds is None else f"{self.p_seeds:.3f}",
        }


def paired(plan: Plan, pairs: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str, list[Result], list[Result]]]:
    """Each arm and its control, with their runs of the seeds that both have."""
    for arm, control in pairs:
        runs, controls = plan.tested(arm), plan.tested(control)
        if seeds := sorted(runs.keys() & controls.keys()):
            yield arm, control, [runs[seed] for seed in seeds], [controls[seed] for seed in seeds]


def differences(plan: Plan, pairs: Iterable[tuple[str, str]], model: str, metric: str = "bleu") -> Iterator[Difference]:
    """`model` is a key of the results' "test"."""
    for arm, control, *results in paired(plan, pairs):
        runs, controls = ([run["test"][model] for run in each] for each in results)
        tests = p_over_sentences(runs, controls, metric), p_over_seeds(runs, controls, metric)
        yield Difference(arm, control, gains(runs, controls, metric), *tests)


def settings_tried(plan: Plan) -> Iterator[Cells]:
    for arm in plan.arms:
        jobs = plan.candidates(arm)
        for job in (job for job in jobs if len(jobs) > 1 and job.name in plan.results):
            yield {
                "Arm": plan.arms[arm].label,
                "Flags": "`" + " ".join(f"{flag(name)} {value}" for name, value in job.settings.items()) + "`",
                "Validation BLEU": f"{plan.valid_bleu(plan.results[job.name]):.2f}",
                "Chosen": "yes" * (job.settings == plan.chosen(arm)),
            }


def mean_curve(plan: Plan, arm: str, rows: str, key: str, skipped: float = 0) -> tuple[list[int], list[float]]:
    """By update, over the seeds. `rows` is a result's "validations" or "history", of which a first share is skipped."""
    values = defaultdict(list)
    for run in plan.tested(arm).values():
        for row in run[rows]:
            if row.get(key) is not None and row["num_updates"] >= skipped * run[rows][-1]["num_updates"]:
                values[row["num_updates"]].append(row[key])
    return sorted(values), [statistics.mean(values[update]) for update in sorted(values)]


def with_spread(values: Sequence[float], sign: str = "") -> str:
    """The mean, and the sample standard deviation."""
    return f"{statistics.mean(values):{sign}.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")


def as_markdown(tables: Mapping[str, Iterable[Cells]]) -> dict[str, str]:
    """By title. One with no row yet is left out."""
    filled = {title: list(rows) for title, rows in tables.items()}
    return {title: tabulate(rows, "keys", "github", disable_numparse=True) for title, rows in filled.items() if rows}


def under_titles(tables: Mapping[str, str]) -> str:
    return "\n".join(f"## {title}\n\n{table}\n" for title, table in tables.items())
