"""Print the tables of a folder of trials' result files. Further seeds of the trial NAME are called NAME-seed-N."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from scipy.stats import ttest_rel
from tabulate import tabulate

from ccl_fairseq.workflows.compare.tables import with_spread

METRICS = {"bleu": "BLEU", "chrf": "chrF"}
Trials = dict[str, list[dict[str, Any]]]  # each trial's results, by seed


def read_trials(folder: Path) -> Trials:
    trials: Trials = defaultdict(list)
    for path in sorted(folder.glob("*.json"), key=lambda path: path.stem):
        trials[path.stem.partition("-seed-")[0]].append(json.loads(path.read_text()))
    return trials


def tables(folder: Path) -> list[str]:
    """The scores that settings were chosen on, and those of the test set if any trial has them."""
    trials = read_trials(folder)
    tested = {name: seeds for name, seeds in trials.items() if all("test" in result for result in seeds)}
    rows = ([_chosen_on(name, seeds[0]) for name, seeds in trials.items()], _test_rows(tested))
    return [tabulate(each, "keys", "github", disable_numparse=True) for each in rows if each]


def _chosen_on(name: str, result: dict[str, Any]) -> dict[str, str]:
    return {
        "Trial": f"`{name}`",
        "Updates": f"{result['updates']:,}",
        "CPU seconds": f"{result['cpu_seconds']:,}",
        "NLL": f"{result['validations'][-1][1]:.3f}",
        **{title: f"{result['choose'][metric]:.2f}" for metric, title in METRICS.items()},
    }


def _test_rows(tested: Trials) -> list[dict[str, str]]:
    """Each trial is held against the R-Drop that was tested, by a t-test paired by seed."""
    control = next((seeds for name, seeds in tested.items() if name.startswith("rdrop")), [])
    rows = []
    for name, seeds in tested.items():
        seconds = statistics.mean(result["cpu_seconds"] for result in seeds)
        row = {"Trial": f"`{name}`", "Seeds": str(len(seeds)), "CPU seconds": f"{seconds:,.0f}"}
        for metric, title in METRICS.items():
            ours, theirs = ([result["test"][metric] for result in each] for each in (seeds, control))
            row[f"Test {title}"] = with_spread(ours)
            row[f"{title} over R-Drop"] = _gain(ours, theirs) if control and seeds is not control else ""
        rows.append(row)
    return rows


def _gain(ours: list[float], theirs: list[float]) -> str:
    gain = f"{statistics.mean(ours) - statistics.mean(theirs):+.2f}"
    return f"{gain} (p = {ttest_rel(ours, theirs).pvalue:.3f})" if len(ours) == len(theirs) > 1 else gain


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print("\n\n".join(tables(parser.parse_args().folder)))
