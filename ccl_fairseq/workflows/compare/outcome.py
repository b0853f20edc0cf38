"""What a comparison found, in plain words and in tables, for the terminal and for the report."""

import re
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from ...core.settings import flag
from ...evaluation.report import plots
from ...evaluation.report.page import Plot, ReportTable, Section, write_page
from ...evaluation.report.training import curriculum_sections
from ..model.folder import ModelFolder
from ..train.summary import describe_corpus, leak_warnings
from .arms import UNTUNED, RunPlanner
from .result_files import MODEL, Difference, as_run, compare_systems, with_spread

_METRICS = {"bleu": "BLEU", "chrf": "chrF"}
_SIGNIFICANT = 0.05
_UNEQUAL = 0.1  # an arm's time may differ from the first arm's by this share
_FEW_SENTENCES = 100

Cells = dict[str, str]


class Outcome:
    """The tables and verdicts of the runs that have been tested. `seconds` is None unless they had equal time."""

    def __init__(self, planner: RunPlanner, seconds: float | None, prepared: ModelFolder) -> None:
        self._planner, self._seconds, self._prepared = planner, seconds, prepared
        self._labels = {name: arm.label for name, arm in planner.arms.items()}
        self._runs = {arm: runs for arm in planner.arms if (runs := planner.tested(arm))}
        self._trained = [arm for arm in self._runs if arm != UNTUNED]
        self._differences = dict(self._test_differences())
        tests = [
            {"Score": _METRICS[metric], "Arm": self._labels[arm], "Against": self._labels[control], **each.cells()}
            for (metric, arm, control), each in self._differences.items()
        ]
        tables = {"Test scores": list(self._score_table_rows()), "Differences": tests}
        tables["Settings tried on validation"] = list(self._tried_settings_table_rows())
        self._tables = {title: rows for title, rows in tables.items() if rows}

    def as_markdown(self) -> str:
        tables = (
            f"## {title}\n\n{tabulate(rows, 'keys', 'github', disable_numparse=True)}"
            for title, rows in self._tables.items()
        )
        words = [*self._conclusions(), *(f"Warning: {each}" for each in self._caveats()), *self._method_notes()]
        # A user's flags stay text. An underscore inside a word marks nothing.
        return "\n\n".join([*tables, *(re.sub(r"[\\`*\[<&~$]|\b_|_\b", r"\\\g<0>", each) for each in words)]) + "\n"

    def write_report(self, path: Path) -> None:
        section = Section("The comparison", answers=list(self._conclusions()), warnings=list(self._caveats()))
        section.notes += [*self._method_notes(), " ".join(describe_corpus(self._prepared.read_record()))]
        for title, rows in self._tables.items():
            section.tables.append(ReportTable(title, list(rows[0]), [list(row.values()) for row in rows]))
        if curves := {self._labels[arm]: self._mean_validation_bleu(arm) for arm in self._trained}:
            by_share = {name: ([100 * each / x[-1] for each in x], y) for name, (x, y) in curves.items()}
            for name, x, series in (("time", "Percent of the run", by_share), ("update", "Updates", curves)):
                figure = plots.plot_lines(series, x, "Validation BLEU")
                section.plots.append(Plot(f"validation-by-{name}", f"The seeds' mean, by {name}", figure))
        firsts = ((arm, *min(self._runs[arm].items())) for arm in self._trained)
        runs = [as_run(f"{self._labels[arm]}, seed {seed}", result) for arm, seed, result in firsts]
        write_page([section, *curriculum_sections(runs)], path)

    def _test_differences(self) -> Iterator[tuple[tuple[str, str, str], Difference]]:
        """Test each arm against the baseline and R-Drop, or else the first arm, and against its pilot."""
        controls = [arm for arm in ("baseline", "rdrop") if arm in self._trained] or self._trained[:1]
        pairs = [(arm, each) for each in controls for arm in self._trained if arm not in (each, controls[0])]
        pairs += [(arm, pilot) for arm in self._trained if (pilot := self._planner.arms[arm].pilot) in self._trained]
        for metric in _METRICS:
            for pair in dict.fromkeys(pairs):
                seeds = sorted(self._runs[pair[0]].keys() & self._runs[pair[1]].keys())
                ours, theirs = ([self._runs[arm][seed]["test"][MODEL] for seed in seeds] for arm in pair)
                if seeds and (metric == "bleu" or all("chrf_counts" in each for each in ours + theirs)):
                    yield (metric, *pair), compare_systems(ours, theirs, metric)

    def _test_scores(self, arm: str, metric: str) -> list[float]:
        return [run["test"][MODEL][metric] for run in self._runs.get(arm, {}).values()]

    def _run_minutes(self, arm: str) -> list[float]:
        return [run["seconds"] / 60 for run in self._runs[arm].values() if run.get("seconds")]

    def _mean_validation_bleu(self, arm: str) -> tuple[list[int], list[float]]:
        readings = defaultdict(list)
        for row in (row for run in self._runs[arm].values() for row in run["validations"]):
            readings[row["num_updates"]].append(row["valid_bleu"])
        return sorted(readings), [statistics.mean(readings[update]) for update in sorted(readings)]

    def _score_table_rows(self) -> Iterator[Cells]:
        for arm, runs in self._runs.items():
            by_seed = (runs.get(run.seed) for run in self._planner.finals(arm))
            yield {
                "Arm": self._labels[arm],
                "Updates": "0" if arm == UNTUNED else f"{runs[min(runs)]['choices']['updates']:,}",
                "Minutes": with_spread(minutes) if (minutes := self._run_minutes(arm)) else "",
                **{label: with_spread(self._test_scores(arm, metric)) for metric, label in _METRICS.items()},
                "BLEU by seed": ", ".join(f"{run['test'][MODEL]['bleu']:.2f}" if run else "none" for run in by_seed),
            }

    def _tried_settings_table_rows(self) -> Iterator[Cells]:
        for arm, label in self._labels.items():
            runs, results = self._planner.candidates(arm), self._planner.results
            for run in (run for run in runs if len(runs) > 1 and run.name in results):
                yield {
                    "Arm": label,
                    "Flags": " ".join(f"{flag(name)} {value}" for name, value in run.settings.items()),
                    "Validation BLEU": f"{results[run.name]['valid_bleu']:.2f}",
                    "Chosen": "yes" * (run.settings == self._planner.chosen(arm)),
                }

    def _conclusions(self) -> Iterator[str]:
        if not self._trained:
            yield "No run has been tested yet."
        for arm in self._trained:
            own = {key: each for key, each in self._differences.items() if key[1] == arm}
            if control := next((key[2] for key in own), None):
                verdicts = (_describe_gain(each, _METRICS[key[0]]) for key, each in own.items() if key[2] == control)
                yield f"{self._labels[arm]} against {self._labels[control]}: {' and '.join(verdicts)}."
            if any(max(self._test_scores(arm, "chrf")) <= before for before in self._test_scores(UNTUNED, "chrf")):
                yield f"{self._labels[arm]} did not raise chrF above the model's before tuning."

    def _caveats(self) -> Iterator[str]:
        record = self._prepared.read_record()
        for name in self._planner.failed:
            effect = (
                "the tables lack it" if name in self._planner.missing() else "its arm chose among the other settings"
            )
            yield f"{name} failed, so {effect}."
        for name, result in self._planner.results.items():
            if "skipped" in result:
                yield f"{name} was not run: {result['skipped']}. A longer pilot may have one."
        means = {arm: statistics.mean(minutes) for arm in self._trained if (minutes := self._run_minutes(arm))}
        for arm in list(means)[1:] if self._seconds else ():
            if abs((ratio := means[arm] / means[first := next(iter(means))]) - 1) > _UNEQUAL:
                longer = f"{self._labels[arm]} trained {ratio:.2f} times as long as {self._labels[first]}"
                yield f"The costs were not equal: {longer}."
        if (sentences := record["counts"]["test"]) < _FEW_SENTENCES:
            yield f"With {sentences} test sentences, the test over sentences overstates significance."
        yield from leak_warnings(self._prepared, record)

    def _method_notes(self) -> Iterator[str]:
        plan = f"train for {self._seconds / 60:.3g} minutes" if self._seconds else "make a set number of updates"
        yield (
            f"Each run was planned to {plan}. The table has the measured time, without starting, validating and "
            "saving. A figure after ± is the standard deviation over the seeds."
        )
        arms = [self._planner.arms[arm] for arm in self._trained]
        yield from (f"{arm.label} trains with {' '.join(arm.flags.split())}." for arm in arms if arm.flags)
        if any(arm.pilot for arm in arms):
            yield "The paper's curriculum needs a pilot run without a curriculum, whose time is not counted."
        if self._differences:
            yield (
                f"A difference is called clear if p is under {_SIGNIFICANT} both over sentences (a paired bootstrap: "
                "would these models differ on other text?) and over seeds (a paired t-test: would other runs differ on "
                "this text?). No p is corrected for the number of tests."
            )


def _describe_gain(difference: Difference, label: str) -> str:
    is_clear = difference.p_seeds is not None and max(difference.p_seeds, difference.p_sentences) < _SIGNIFICANT
    judgement = "a clear difference" if is_clear else "may be chance"
    judgement = judgement if difference.gains[1:] else "one seed, so unconfirmed"
    return f"{statistics.mean(difference.gains):+.1f} {label} ({judgement})"
