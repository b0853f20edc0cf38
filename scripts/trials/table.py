"""Print the table of a folder of trials' result files, the longer runs first."""

import argparse
import json
from pathlib import Path

from tabulate import tabulate


def table(folder: Path) -> str:
    results = {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
    rows = [
        {
            "Trial": f"`{name}`",
            "Updates": f"{result['updates']:,}",
            "CPU seconds": f"{result['cpu_seconds']:,}",
            "NLL": f"{result['validations'][-1][1]:.3f}",
            "Length penalty": f"{result['length_penalty']:g}",
            "BLEU": f"{result['choose']['bleu']:.2f}",
            "chrF": f"{result['choose']['chrf']:.2f}",
        }
        for name, result in sorted(results.items(), key=lambda each: each[0].startswith("short"))
    ]
    return tabulate(rows, "keys", "github", disable_numparse=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    print(table(parser.parse_args().folder))
