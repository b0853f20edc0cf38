"""Time and peak memory of a command in a fresh process."""

import functools
import logging
import multiprocessing
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

TINY = (
    "--arch transformer --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 "
    "--encoder-layers 4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4 "
    "--decoder-layers 4 --decoder-embed-dim 128 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4 "
    "--lr 5e-3 --warmup-updates 2000 --max-tokens 4096"
)
S2T = (
    "--task speech_to_text --config-yaml config_st.yaml --train-subset train_st --valid-subset dev_st "
    "--arch s2t_transformer_s --label-smoothing 0.1 --lr 2e-3 --warmup-updates 10000 --max-tokens 10000"
)
_QUIET = (
    "--optimizer adam --lr-scheduler inverse_sqrt "
    "--cpu --num-workers 0 --no-save --validate-after-updates 100000 --log-format none"
)


class Measurement(NamedTuple):
    update_seconds: list[float]
    curriculum_seconds: float  # part of the updates' time
    peak_megabytes: float  # the whole process's resident memory, Python and torch included


def measure_preparation(arguments: str, folder: Path) -> tuple[float, float]:
    """Seconds, and the megabytes of the largest process."""
    command = [sys.executable, "-c", "from ccl_fairseq.cli import main; main()", "prepare", *shlex.split(arguments)]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--out", "prepared"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("ccl prepare failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def measure_training(data: Path, flags: str, threads: int) -> Measurement:
    """Stock fairseq-train, with a stopwatch on its calls."""
    os.environ.update(OMP_NUM_THREADS=str(threads), PYTHONWARNINGS="ignore")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool, tempfile.TemporaryDirectory() as folder:
        return pool.submit(_train, [str(data), *shlex.split(f"{_QUIET} {flags}"), "--save-dir", folder]).result()


def _train(arguments: list[str]) -> Measurement:
    from fairseq.trainer import Trainer
    from fairseq_cli.train import cli_main

    from ccl_fairseq.core.curriculum import Curriculum
    from ccl_fairseq.criterions import base
    from ccl_fairseq.tasks.run import Run

    updates: list[float] = []
    curriculum: list[float] = []
    _time(Trainer, "train_step", updates)
    for owner, name in [
        (Run, "__init__"),
        (Run, "before_step"),
        (Run, "after_update"),
        (Curriculum, "weights"),
        (Curriculum, "record"),
        (base, "by_sentence"),
    ]:
        _time(owner, name, curriculum)
    logging.disable(logging.WARNING)
    sys.argv = ["fairseq-train", *arguments]
    cli_main()
    return Measurement(updates, sum(curriculum), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def _time(owner: Any, name: str, seconds: list[float]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = original(*args, **kwargs)
        seconds.append(time.perf_counter() - start)
        return result

    setattr(owner, name, timed)
