"""The GPU tests and benchmarks, within ten minutes, as one table to paste into a bug report."""

import argparse
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import NamedTuple

import torch
from measure import hardware

REPOSITORY = Path(__file__).parents[1]


class Check(NamedTuple):
    name: str
    arguments: str  # Python's
    seconds: int  # after which it is stopped; together they make ten minutes


def checks(data: Path, device: str) -> list[Check]:
    loss = f"scripts/benchmark_loss.py --device {device} --dtype bfloat16 --arms plain torch triton liger --shape"
    return [
        Check("Update", f"scripts/benchmark_capture.py {shlex.quote(str(data))}", 335),
        Check("Tests", "-m pytest -m gpu --quiet --numprocesses auto --maxprocesses 16 --tb=short", 165),
        Check("Loss, iwslt, bf16", f"{loss} iwslt", 25),
        Check("Loss, llama3, bf16", f"{loss} llama3", 35),
    ]


def run(check: Check, log: Path) -> tuple[str | None, str]:
    """Run a check, and return what went wrong, if anything, and its output."""
    command = [sys.executable, "-u", *shlex.split(check.arguments)]
    with log.open("w") as file:
        process = subprocess.Popen(command, cwd=REPOSITORY, stdout=file, stderr=file, start_new_session=True)
        try:
            fault = f"exit status {process.returncode}" if process.wait(check.seconds) else None
        except subprocess.TimeoutExpired:
            fault = f"stopped after {check.seconds} s"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)  # with its workers, which hold the GPU's memory
    return fault, log.read_text()


def rows(output: str) -> Iterator[list[str]]:
    """Yield the table rows in a check's output: a benchmark's results, and pytest's failures and counts."""
    for line in output.splitlines():
        if line.startswith("| ") and not line.startswith("| Arm |"):
            yield [cell.strip() for cell in line.split("|")[1:-1]]
        elif found := re.match(r"(FAILED|ERROR) \S+|\d+ (passed|failed|skipped|error).*", line):
            yield [found[0], *[""] * 4]


def synthetic_data(work: Path) -> Path:
    subprocess.run([sys.executable, REPOSITORY / "scripts" / "synthetic_corpus.py", work], check=True)
    prepare = ["prepare", "text", "--train", "train", "--valid", "valid", "-s", "xx", "-t", "yy", "--out", "bin"]
    subprocess.run([sys.executable, "-m", "ccl_fairseq", *prepare], cwd=work, check=True, stdout=sys.stderr)
    return work / "bin"


def report(chosen: list[Check], work: Path, device: str) -> tuple[str, bool]:
    """Run the checks, and return their table and whether all passed."""
    table, faults, start = [], [], time.monotonic()
    for number, check in enumerate(chosen, 1):
        print(f"{check.name}; the log is {(log := work / f'{number}.log')}", file=sys.stderr)
        fault, output = run(check, log)
        table += [[check.name, *row] for row in rows(output)]
        if fault:
            faults.append(fault)
            table.append([check.name, f"**{fault}**", *[""] * 4])
    builds = ", ".join(f"{name} {version(name)}" for name in packages_distributions()["fairseq"])
    lines = [f"{hardware(device)}, {builds}; {time.monotonic() - start:.0f} s", ""]
    lines += ["| Check | Arm or result | Seconds | Relative speed | MB | Relative memory |", "|---" * 6 + "|"]
    return "\n".join([*lines, *(f"| {' | '.join(row)} |" for row in table)]), not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="a prepared folder (default: a synthetic corpus)")
    data = parser.parse_args().data
    if not torch.cuda.is_available():
        sys.exit("This torch sees no GPU.")
    work = Path(tempfile.mkdtemp(prefix="ccl-gpu-"))  # kept, for its logs
    table, is_well = report(checks(data.resolve() if data else synthetic_data(work), "cuda"), work, "cuda")
    print(table)
    sys.exit(not is_well)


if __name__ == "__main__":
    main()
