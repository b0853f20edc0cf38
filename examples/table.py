"""Joins what a recipe's score.sh wrote for each arm into one Markdown table. Usage: table.py SPLIT ARM..."""

import json
import statistics
import sys
from collections import defaultdict
from pathlib import Path
from typing import Any

from tabulate import tabulate


def cell(records: list[dict[str, Any]], key: str) -> str:
    """The last record is the arm's. The paper marks gains alone."""
    control, arm = records[0], records[-1]
    return f"{arm[key]:.2f}" + (arm[f"{key}_mark"] if arm[key] > control[key] else "")


def main() -> None:
    split, rows, signatures = sys.argv[1], [], {}
    by_arm: dict[str, list[float]] = defaultdict(list)
    for folder in map(Path, sys.argv[2:]):
        best, average = (json.loads((folder / f"{split}.{name}.json").read_text()) for name in ("best", "average"))
        bleu = "bleu_compound_split" if "bleu_compound_split" in best[-1] else "bleu"
        row = {"Arm": str(folder), "BLEU": cell(best, bleu), "BLEU, averaged": cell(average, bleu)}
        by_arm[folder.name].append(best[-1][bleu])
        signatures["BLEU"] = best[-1][f"{bleu}_signature"]
        if "comet" in best[-1]:
            row["COMET"], signatures["COMET"] = cell(best, "comet"), best[-1]["comet_signature"]
        if len(best) > 1:
            row |= {"Against": Path(best[0]["system"]).parent.name, "p": f"{best[-1][bleu + '_p']:.3f}"}
        rows.append(row)
    if not rows:
        raise SystemExit("No arm has translations; run generate.sh first.")
    print(tabulate(rows, "keys", "github", disable_numparse=True))
    if several := {arm: scores for arm, scores in by_arm.items() if len(scores) > 1}:
        means = [(arm, len(each), statistics.mean(each), statistics.stdev(each)) for arm, each in several.items()]
        print("\n" + tabulate(means, ["Arm", "Seeds", "Mean BLEU", "Standard deviation"], "github", ".2f"))
    kind = "sacreBLEU's" if bleu == "bleu" else "tokenised, lower-cased and compound-split"
    print(f"\nBLEU on {split} is {kind}. All but the averaged column is the best checkpoint's.")
    print("† and ‡ mark a gain with p < 0.05 and p < 0.01, by paired bootstrap.")
    for name, signature in signatures.items():
        print(f"{name}: `{signature}`")


if __name__ == "__main__":
    main()
