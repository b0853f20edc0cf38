"""Print the suite's table from a folder of results, such as docs/results/suite."""

import argparse
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tabulate import tabulate

from ccl_fairseq.errors import exit_on_error
from ccl_fairseq.files.records import read_record

FORMAT = 1
KINDS = ("copy", "peer", "released", "today")
Result = dict[str, Any]


def kind_of(system: str) -> str:
    """Return the kind of a system such as "today-short"."""
    return system.partition("-")[0]


def cell(scores: Sequence[dict[str, Any]]) -> str:
    """Return the mean BLEU and chrF of some test sets, and the shares of all their names and numbers that were kept."""
    figures = [f"{statistics.mean(each[metric] for each in scores):.1f}" for metric in ("bleu", "chrf")]
    for kind in ("names", "numbers"):
        kept, total = (sum(each["shares"][f"{kind}_kept"][key] for each in scores) for key in ("count", "of"))
        figures.append(f"{kept / total:.0%}" if total else "-")
    return " / ".join(figures)


def score_rows(results: Sequence[Result], systems: Sequence[str]) -> list[list[str]]:
    """Return a row for each test set, and one for the mean of those that every system has."""
    by_set: dict[str, dict[str, Any]] = {}
    for result in results:
        for split, scores in result["scores"].items():
            name = result["corpus"] + ("" if split == "test" else ", out of domain")
            by_set.setdefault(name, {})[result["system"]] = scores
    rows = [[name, *(cell([row[each]]) if each in row else "" for each in systems)] for name, row in by_set.items()]
    if complete := [row for row in by_set.values() if len(row) == len(systems)]:
        rows.append([f"Mean of {len(complete)}", *(cell([row[each] for row in complete]) for each in systems)])
    return rows


def cost_row(results: Sequence[Result]) -> list[str]:
    """Return what one system's runs were given, with every value where they differ, and the mean of what they took."""

    def values(key: str) -> str:
        return ", ".join(dict.fromkeys(str(each[key] or "default") for each in results if key in each))

    def minutes(key: str) -> str:
        times = [each[key] / 60 for each in results if each[key] is not None]
        return f"{statistics.mean(times):.1f}" if times else ""

    given = map(values, ("system", "commit", "minutes", "cores", "processor"))
    return [*given, minutes("seconds"), minutes("processor_seconds")]


def tables(folder: Path, corpora: Sequence[str] = (), systems: Sequence[str] = ()) -> str:
    """Return the scores and the costs as Markdown tables, for these corpora and systems or else for all."""
    results = [read_record(path, FORMAT) for path in sorted(folder.glob("*.json"))]
    results = [each for each in results if not corpora or each["corpus"] in corpora]
    found = sorted({each["system"] for each in results}, key=lambda name: (KINDS.index(kind_of(name)), name))
    systems = [name for name in systems or found if name in found]
    results = [each for each in results if each["system"] in systems]
    if not results:
        return f"{folder} has no results yet."
    trained = [name for name in systems if kind_of(name) != "copy"]
    costs = [cost_row([each for each in results if each["system"] == name]) for name in trained]
    cost_header = ["System", "Commit", "--minutes", "Cores", "Processor", "Minutes a run", "Processor minutes"]
    grids = [(score_rows(results, systems), ["BLEU / chrF / names / numbers", *systems]), (costs, cost_header)]
    return "\n\n".join(tabulate(rows, header, "github", disable_numparse=True) for rows, header in grids if rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    with exit_on_error():
        print(tables(parser.parse_args().results))
