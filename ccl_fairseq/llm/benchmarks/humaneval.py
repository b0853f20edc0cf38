"""HumanEval's pass@10, by running each sample against its problem's tests. This is no sandbox."""

import os
import signal
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import comb
from pathlib import Path

from ...machine import count_cores

TIMEOUT_SECONDS = 5.0
# Not 0, which a sample that calls exit() before its tests would also give.
_PASSED = 73
_RUNNER = f"""
import os, resource, sys
if sys.platform == "linux":
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))
exec(open("sample.py", encoding="utf-8").read(), {{}})
os._exit({_PASSED})
"""


def pass_at_k(samples: int, correct: int, k: int) -> float:
    """Return the chance that k of the samples, drawn without replacement, hold a correct one (Chen et al., 2021)."""
    return 1 - comb(samples - correct, k) / comb(samples, k)


def score_samples(problem: dict[str, str], results: list[list[str]]) -> dict[str, float]:
    """Run the samples of one problem against its tests, and return their pass@10."""
    (samples,) = results
    tests = f"\n{problem['test']}\ncheck({problem['entry_point']})\n"
    with ThreadPoolExecutor(min(8, count_cores(for_threads=False))) as pool:
        correct = sum(pool.map(passes, (problem["prompt"].rstrip() + sample + tests for sample in samples)))
    return {"pass_at_10": pass_at_k(len(samples), correct, 10)}


def passes(program: str) -> bool:
    """Run a Python program, and tell whether it gets to its end in time."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        Path(folder, "sample.py").write_text(program, encoding="utf-8")
        process = subprocess.Popen(
            [sys.executable, "-I", "-c", _RUNNER],
            cwd=folder,
            env={name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            return process.wait(TIMEOUT_SECONDS) == _PASSED
        except subprocess.TimeoutExpired:
            return False
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)  # with whatever it started
            process.wait()
