"""How much `ccl train --minutes N` trains on in this checkout and in another, and where each one's time goes."""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
import time
from datetime import datetime
from pathlib import Path
from statistics import mean

# A line of fairseq's log that starts a phase. Its times are whole seconds, whose errors even out over a run.
LOG_PHASES = {
    "Start iterating over samples": "Updates",
    "begin validation": "Validating",
    "Preparing to save checkpoint": "Saving",
    "Saved checkpoint": "Updates",
    "done training": "Choosing the search",
}
LAST_PHASE = "Scoring and reporting"
PHASES = ["Starting", "Updates", "Validating", "Saving", "Choosing the search", LAST_PHASE]


def run(checkout: Path, flags: list[str], out: Path) -> dict[str, float]:
    """Train with a checkout's code, and return the run's figures."""
    program = f"import sys; sys.path[0] = {str(checkout)!r}; from ccl_fairseq.cli import main; sys.exit(main())"
    command = [sys.executable, "-u", "-c", program, "train", *flags, "--out", str(out)]
    environment = os.environ | {"PYTHONPATH": str(checkout)}
    started = searched = time.time()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        for line in process.stdout or ():
            print(line, end="", file=sys.stderr)
            searched = time.time() if line.startswith("Chose --") else searched
    if process.returncode:
        raise SystemExit(f"ccl train failed in {checkout}.")
    ended, log = time.time(), (out / "run" / "train.log").read_text().splitlines()

    starts = [(started, "Starting")]
    for line in log:
        for text, phase in LOG_PHASES.items():
            if re.match(rf"\d{{4}}-.*\| {text}", line):
                starts.append((datetime.fromisoformat(line[:19]).timestamp() + 0.5, phase))
    starts.append((max(searched, starts[-1][0]), LAST_PHASE))
    seconds = dict.fromkeys(PHASES, 0.0)
    for (start, phase), end in zip(starts, [start for start, _ in starts[1:]] + [ended], strict=True):
        seconds[phase] += end - start
    return {**work_in(log), **{f"{phase}, s": value for phase, value in seconds.items()}, "In all, s": ended - started}


def work_in(log: list[str]) -> dict[str, float]:
    """Return what a run trained on, from its epochs' means, and its last validation."""

    def entries(tag: str) -> list[dict[str, str]]:
        return [json.loads(line.partition(f"| {tag} | ")[2]) for line in log if f"| {tag} | {{" in line]

    tokens = pairs = done = 0.0
    for epoch in entries("train"):
        updates, done = float(epoch["train_num_updates"]) - done, float(epoch["train_num_updates"])
        tokens, pairs = tokens + updates * float(epoch["train_wpb"]), pairs + updates * float(epoch["train_bsz"])
    last = entries("valid")[-1]
    work = {"Target tokens": tokens, "Pairs": pairs, "Updates": done, "Epochs": len(entries("train"))}
    work["Updates with two views, %"] = 100 * mean(float(each["cl_loss"]) > 0 for each in entries("train_inner"))
    return work | {"Validation loss": float(last["valid_nll_loss"]), "Validation BLEU": float(last["valid_bleu"])}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=f"{__doc__} Other arguments go to ccl train. Tokens compare only under one --vocab-size.",
        allow_abbrev=False,
    )
    parser.add_argument("other", type=Path, help="another checkout of this project")
    parser.add_argument("--only-here", default="", metavar="FLAGS", help="flags that the other checkout does not get")
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        theirs = run(args.other.resolve(), flags, Path(folder, "other"))
        ours = run(Path(__file__).resolve().parents[1], [*flags, *shlex.split(args.only_here)], Path(folder, "this"))
    print("| | Other | This | Ratio |\n|---|---|---|---|")
    for name, other in theirs.items():
        both = (f"{value:,.{2 if name.startswith('Validation') else 0}f}" for value in (other, ours[name]))
        print(f"| {name} | {' | '.join(both)} | {f'{ours[name] / other:.2f}' if other else ''} |")


if __name__ == "__main__":
    main()
