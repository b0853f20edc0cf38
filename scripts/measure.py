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
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, TypeVar
from unittest.mock import patch

Result = TypeVar("Result")

TINY = (
    "--arch transformer --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 "
    "--encoder-layers 4 --encoder-embed-dim 128 --encoder-ffn-embed-dim 256 --encoder-attention-heads 4 "
    "--decoder-layers 4 --decoder-embed-dim 128 --decoder-ffn-embed-dim 256 --decoder-attention-heads 4 "
    "--lr 5e-3 --warmup-updates 2000 --max-tokens 4096"
)
IWSLT = (
    "--arch transformer_iwslt_de_en --share-all-embeddings --dropout 0.3 --label-smoothing 0.1 "
    "--lr 5e-4 --warmup-updates 4000 --max-tokens 4096"
)
S2T = (
    "--task speech_to_text --config-yaml config_st.yaml --train-subset train_st --valid-subset dev_st "
    "--arch s2t_transformer_s --label-smoothing 0.1 --lr 2e-3 --warmup-updates 10000 --max-tokens 10000"
)
_QUIET = (
    "--optimizer adam --lr-scheduler inverse_sqrt "
    "--num-workers 0 --no-save --validate-after-updates 100000 --log-format none"
)


class Measurement(NamedTuple):
    update_seconds: list[float]
    curriculum_seconds: float  # part of the updates' time
    peak_megabytes: float  # the whole process's resident memory, Python and torch included; or the GPU's allocated


def measure_preparation(arguments: str, folder: Path) -> tuple[float, float]:
    """Run `ccl prepare`, and return its seconds and the megabytes of its largest process."""
    command = [sys.executable, "-c", "from ccl_fairseq.cli import main; main()", "prepare", *shlex.split(arguments)]
    start = time.perf_counter()
    process = subprocess.Popen([*command, "--out", "prepared"], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit("ccl prepare failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def in_fresh_process(function: Callable[..., Result], *args: Any) -> Result:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *args).result()


def peak_megabytes(device: str) -> float:
    import torch

    if device == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def hardware(device: str) -> str:
    import torch

    from ccl_fairseq.kernels import cpu as processor

    if device == "cuda":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    cpu = processor.description()
    name = f"{cpu.get('model name', cpu['machine'])} (family {cpu.get('cpu family')}, model {cpu.get('model')})"
    bf16 = "with" if processor.multiplies_bf16() else "no"
    return f"{name}, {torch.backends.cpu.get_cpu_capability()}, {bf16} bf16, torch {torch.__version__}"


def as_with_bf16() -> AbstractContextManager[Any]:
    """Return a context in which any processor rounds as one that multiplies in bf16 does."""
    import torch

    from ccl_fairseq.kernels import products

    return patch.object(products, "is_faster_in", lambda dtype, _: dtype is torch.bfloat16)


def clock() -> float:
    """Return the time, once any GPU has finished its queued work."""
    import torch

    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def measure_training(data: Path, flags: str, threads: int, device: str = "cpu", precision: str = "fp32") -> Measurement:
    """Run stock fairseq-train in a fresh process, and return its times and peak memory."""
    os.environ.update(OMP_NUM_THREADS=str(threads), PYTHONWARNINGS="ignore")
    flags += " --distributed-world-size 1" + " --cpu" * (device == "cpu") + f" --{precision}" * (precision != "fp32")
    with tempfile.TemporaryDirectory() as folder:
        arguments = [str(data), *shlex.split(f"{_QUIET} {flags}"), "--save-dir", folder]
        return in_fresh_process(_train, arguments, device)


def _train(arguments: list[str], device: str) -> Measurement:
    from fairseq import options
    from fairseq.dataclass.utils import convert_namespace_to_omegaconf
    from fairseq.trainer import Trainer
    from fairseq_cli.train import main

    from ccl_fairseq.core import loss
    from ccl_fairseq.core.engine import Engine
    from ccl_fairseq.kernels.patching import without_cudnn_attention
    from ccl_fairseq.tasks.host import FairseqHost

    updates: list[float] = []
    curriculum: list[float] = []
    _time(Trainer, "train_step", updates, clock)
    for owner, name in [
        (FairseqHost, "__init__"),
        (FairseqHost, "before_step"),
        (FairseqHost, "after_update"),
        (Engine, "plan"),
        (Engine, "record"),
        (loss, "by_sentence"),
    ]:
        _time(owner, name, curriculum, time.perf_counter)
    logging.disable(logging.WARNING)
    args = options.parse_args_and_arch(options.get_training_parser(), arguments)
    # fairseq forgets a GPU's peak after each update. Its own arms would spend a first epoch on cuDNN's plans.
    with patch("torch.cuda.reset_peak_memory_stats"), without_cudnn_attention():
        main(convert_namespace_to_omegaconf(args))
    return Measurement(updates, sum(curriculum), peak_megabytes(device))


def _time(owner: Any, name: str, seconds: list[float], now: Callable[[], float]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def timed(*args: Any, **kwargs: Any) -> Any:
        start = now()
        result = original(*args, **kwargs)
        seconds.append(now() - start)
        return result

    setattr(owner, name, timed)
