"""Print the tables of a folder of stored results, such as docs/results/multi30k or docs/results/stages/third."""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from tabulate import tabulate

from ccl_fairseq.errors import exit_on_error
from ccl_fairseq.workflows.compare.result_files import Result, compare_systems, p_over_seeds, read_results, with_spread

METRICS = {"bleu": "BLEU", "chrf": "chrF"}
Row = dict[str, str]


def tables(folder: Path) -> list[list[Row]]:
    """Return the rows of each table. Only a trial of the staged curriculum has scores on a selection set."""
    by_arm: dict[str, list[Result]] = defaultdict(list)
    for name, result in sorted(read_results(folder).items()):
        if "choose" in result or "test" in result:
            by_arm[name.split("_")[0].split("-seed-")[0]].append(result)
    if not any("choose" in runs[0] for runs in by_arm.values()):
        return [list(study_rows(by_arm))]
    tested = {name: runs for name, runs in by_arm.items() if all("test" in run for run in runs)}
    return [list(trial_rows(tested)), list(selection_rows(by_arm))]


def study_rows(by_arm: dict[str, list[Result]]) -> Iterator[Row]:
    """Yield each arm's test scores, and its gain over the same views without a curriculum or else the baseline."""
    for name, runs in by_arm.items():
        best, average = ([run["test"][checkpoint] for run in runs] for checkpoint in ("best", "average"))
        row = {"Arm": name, "BLEU": with_spread([each["bleu"] for each in best])}
        row["BLEU, averaged"] = with_spread([each["bleu"] for each in average])
        row["chrF"] = with_spread([each["chrf"] for each in best])
        control = name.partition("-")[0] if "-" in name else "baseline"
        if name != control and control in by_arm:
            seeds = min(len(runs), len(by_arm[control]))
            gain = compare_systems(best[:seeds], [run["test"]["best"] for run in by_arm[control][:seeds]], "bleu")
            row |= {key: cell for key, cell in gain.cells().items() if key != "Seeds"}
        yield row


def trial_rows(tested: dict[str, list[Result]]) -> Iterator[Row]:
    """Yield each trial's test scores, and its gain over R-Drop with a t-test paired by seed."""
    control = next((runs for name, runs in tested.items() if name.startswith("rdrop")), [])
    for name, runs in tested.items():
        row = {"Arm": name, **cost(runs)}
        row |= {title: with_spread([run["test"][key] for run in runs]) for key, title in METRICS.items()}
        for key, title in METRICS.items() if control and runs is not control else ():
            gains = [run["test"][key] - other["test"][key] for run, other in zip(runs, control, strict=False)]
            p = p_over_seeds(gains)
            row[f"{title} over R-Drop"] = f"{statistics.mean(gains):+.2f}" + ("" if p is None else f" (p = {p:.3f})")
        yield row


def selection_rows(by_arm: dict[str, list[Result]]) -> Iterator[Row]:
    """Yield the scores of each trial's first seed on the selection set."""
    for name, (run, *_) in by_arm.items():
        yield {"Arm": name, **cost([run]), **{title: f"{run['choose'][key]:.2f}" for key, title in METRICS.items()}}


def cost(runs: list[Result]) -> Row:
    seconds = statistics.mean(run.get("clock_seconds", run["cpu_seconds"]) for run in runs)
    return {"Updates": f"{runs[0]['updates']:,}", "Seconds": f"{seconds:,.0f}"}


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for rows in filter(None, tables(parser.parse_args().folder)):
        print(tabulate(rows, "keys", "github", disable_numparse=True), end="\n\n")


if __name__ == "__main__":
    main()
