"""What a comparison found, in plain words and in tables, for the terminal and for the report."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ...evaluation.report import plots
from ...evaluation.report.page import Plot, Section, Table, write_page
from ...evaluation.report.training import curriculum_sections
from ..model.folder import ModelFolder
from ..train.summary import describe_corpus, leak_warnings
from .arms import METHODS, PAIRS, UNTUNED
from .plan import Plan
from .results import as_run
from .running import MODEL
from .tables import Cells, Difference, as_markdown, differences, mean_curve, settings_tried, under_titles, with_spread

_METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_SIGNIFICANT = 0.05
_UNEQUAL = 0.1  # an arm's time may differ from the first arm's by this share
_FEW_SENTENCES = 100


@dataclass
class Outcome:
    plan: Plan
    planned_seconds: float
    prepared: ModelFolder

    def as_text(self) -> str:
        """As Markdown."""
        words = [*self._answers(), *(f"Warning: {each}" for each in self._warnings()), *self._notes()]
        return "\n".join([under_titles(as_markdown(self._tables)), *(f"{each}\n" for each in words)])

    def write_report(self, path: Path) -> None:
        section = Section("The comparison", answers=list(self._answers()), warnings=list(self._warnings()))
        section.notes += [*self._notes(), " ".join(describe_corpus(self.prepared.read_record()))]
        for title, rows in self._tables.items():
            cells = [[cell.strip("`") for cell in row.values()] for row in rows]
            section.tables += [Table(title, list(rows[0]), cells)] if rows else []
        curves = {METHODS[arm].label: mean_curve(self.plan, arm, "validations", "valid_bleu") for arm in self._trained}
        if curves:
            by_share = {name: ([100 * each / x[-1] for each in x], y) for name, (x, y) in curves.items()}
            for name, x, series in (("time", "Percent of the run", by_share), ("update", "Updates", curves)):
                figure = plots.lines(series, x, "Validation BLEU")
                section.plots.append(Plot(f"validation-by-{name}", f"The seeds' mean, by {name}", figure))
        firsts = ((arm, *min(self.plan.tested(arm).items())) for arm in self._trained)
        runs = [as_run(f"{METHODS[arm].label}, seed {seed}", result) for arm, seed, result in firsts]
        write_page([section, *curriculum_sections(runs)], path)

    @cached_property
    def _trained(self) -> list[str]:
        return [arm for arm in METHODS if self.plan.tested(arm)]

    @cached_property
    def _differences(self) -> dict[str, list[Difference]]:
        return {metric: list(differences(self.plan, PAIRS, MODEL, metric)) for metric in _METRICS}

    @cached_property
    def _tables(self) -> dict[str, list[Cells]]:
        tests = [
            {"Score": label, **each.cells(self.plan)}
            for metric, label in _METRICS.items()
            for each in self._differences[metric]
        ]
        tried = list(settings_tried(self.plan))
        return {"Test scores": list(self._scores()), "Differences": tests, "Settings tried on validation": tried}

    def _of_runs(self, arm: str, metric: str) -> list[float]:
        return [run["test"][MODEL][metric] for run in self.plan.tested(arm).values()]

    def _minutes(self, arm: str) -> list[float]:
        return [run["seconds"] / 60 for run in self.plan.tested(arm).values() if run.get("seconds")]

    def _scores(self) -> Iterator[Cells]:
        for arm, about in self.plan.arms.items():
            if runs := self.plan.tested(arm):
                yield {
                    "Arm": about.label,
                    "Updates": "0" if arm == UNTUNED else f"{runs[min(runs)]['choices']['updates']:,}",
                    "Minutes": with_spread(minutes) if (minutes := self._minutes(arm)) else "",
                    **{label: with_spread(self._of_runs(arm, metric)) for metric, label in _METRICS.items()},
                    "BLEU by seed": ", ".join(
                        f"{runs[job.seed]['test'][MODEL]['bleu']:.2f}" if job.seed in runs else "none"
                        for job in self.plan.finals(arm)
                    ),
                }

    def _answers(self) -> Iterator[str]:
        if not self._trained:
            yield "No run has been tested yet."
        for bleu, chrf in zip(*self._differences.values(), strict=True):
            if bleu.control == "baseline" or "baseline" not in self._trained:
                arm, control = (METHODS[each].label for each in (bleu.arm, bleu.control))
                yield f"{arm} against {control}: {_verdict(bleu, 'BLEU')} and {_verdict(chrf, 'chrF')}."
        if before := self._of_runs(UNTUNED, "chrf"):
            idle = [METHODS[arm].label for arm in self._trained if max(self._of_runs(arm, "chrf")) <= before[0]]
            yield from (f"{label} did not raise chrF above the model's before tuning." for label in idle)

    def _warnings(self) -> Iterator[str]:
        record = self.prepared.read_record()
        for job in filter(self.plan.is_skipped, self.plan.finals("ccl")):
            yield f"{job.name} was not run: {self.plan.results[job.name]['skipped']}. A longer pilot may have one."
        means = {arm: statistics.mean(minutes) for arm in self._trained if (minutes := self._minutes(arm))}
        for arm in list(means)[1:]:
            if abs((ratio := means[arm] / means[first := next(iter(means))]) - 1) > _UNEQUAL:
                yield (
                    f"The costs were not equal: {METHODS[arm].label} trained {ratio:.2f} times as long as "
                    f"{METHODS[first].label}."
                )
        if (sentences := record["counts"]["test"]) < _FEW_SENTENCES:
            yield f"With {sentences} test sentences, the test over sentences overstates significance."
        yield from leak_warnings(self.prepared, record)

    def _notes(self) -> Iterator[str]:
        yield (
            f"Each run was planned to train for {self.planned_seconds / 60:.3g} minutes. The table has the measured "
            "time, without starting, validating and saving. A figure after ± is the standard deviation over the seeds."
        )
        if "ccl" in self._trained:
            yield (
                "The paper's method has the updates of its pilot, the R-Drop run of the same seed. The pilot's time is "
                "not counted: trained by itself, the method takes that time again."
            )
        if self._differences["bleu"]:
            yield (
                f"A difference is called clear if p is under {_SIGNIFICANT} both over sentences (a paired bootstrap: "
                "would these models differ on other text?) and over seeds (a paired t-test: would other runs differ on "
                "this text?). No p is corrected for the number of tests."
            )


def _verdict(difference: Difference, label: str) -> str:
    if len(difference.gains) == 1:
        judgement = "one seed, so unconfirmed"
    elif difference.p_seeds is not None and max(difference.p_seeds, difference.p_sentences) < _SIGNIFICANT:
        judgement = "a clear difference"
    else:
        judgement = "may be chance"
    return f"{statistics.mean(difference.gains):+.1f} {label} ({judgement})"
