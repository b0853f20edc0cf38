"""Validation loss before and after, and the curriculum by update, as Markdown. Usage: curves.py RUN..."""

import json
import sys
from pathlib import Path

from tabulate import tabulate

from ccl_fairseq.core.history import FILE_NAME, read_history

COLUMNS = ("num_updates", "train_cl", "valid_cl", "gap", "competence", "mean_weight")


def main() -> None:
    runs = [run for run in map(Path, sys.argv[1:]) if (run / "trainer_state.json").exists()]
    rows = []
    for run in runs:
        log = json.loads((run / "trainer_state.json").read_text())["log_history"]
        losses = [entry["eval_loss"] for entry in log if "eval_loss" in entry]
        rows.append([run.name, losses[0], losses[-1]])
    print(tabulate(rows, ["Arm", "Validation loss before", "After"], "github", floatfmt=".4f"))
    for run in runs:
        if (run / FILE_NAME).exists():
            rows = [[row[column] for column in COLUMNS] for row in read_history(run)]
            print(f"\n{run.name}:\n\n{tabulate(rows, COLUMNS, 'github', floatfmt='.3f')}")


if __name__ == "__main__":
    main()
