"""Print the tables of a folder of trials' result files. Further seeds of the trial NAME are called NAME-seed-N."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ccl_fairseq.workflows.compare.significance import p_of_differences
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
        **_seconds([result]),
        "NLL": f"{result['validations'][-1][1]:.3f}",
        **{title: f"{result['choose'][metric]:.2f}" for metric, title in METRICS.items()},
    }


def _test_rows(tested: Trials) -> list[dict[str, str]]:
    """Each trial is held against the R-Drop that was tested, by a t-test paired by seed."""
    control = next((seeds for name, seeds in tested.items() if name.startswith("rdrop")), [])
    rows = []
    for name, seeds in tested.items():
        row = {"Trial": f"`{name}`", "Seeds": str(len(seeds)), **_seconds(seeds)}
        for metric, title in METRICS.items():
            ours, theirs = ([result["test"][metric] for result in each] for each in (seeds, control))
            row[f"Test {title}"] = with_spread(ours)
            if control:
                row[f"{title} over R-Drop"] = "" if seeds is control else _gain(ours, theirs)
        rows.append(row)
    return rows


def _seconds(results: list[dict[str, Any]]) -> dict[str, str]:
    title, key = ("Seconds", "clock_seconds") if "gpu" in results[0] else ("CPU seconds", "cpu_seconds")
    return {title: f"{statistics.mean(result[key] for result in results):,.0f}"}


def _gain(ours: list[float], theirs: list[float]) -> str:
    gain = f"{statistics.mean(ours) - statistics.mean(theirs):+.2f}"
    p = p_of_differences([one - other for one, other in zip(ours, theirs, strict=False)])
    return gain if p is None or len(ours) != len(theirs) else f"{gain} (p = {p:.3f})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print("\n\n".join(tables(parser.parse_args().folder)))
