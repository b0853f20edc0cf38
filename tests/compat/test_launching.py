"""fairseq-train under torchrun, in a Slurm job and in a container. scripts/rehearse_slurm.sh runs a real Slurm."""

import os
import subprocess
import sys
from unittest.mock import Mock

import pytest
import torch
from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq.distributed import utils as distributed_utils
from fairseq_runs import assert_same_run, run_together, train_args, train_both
from warm_commands import warm_commands

import ccl_fairseq.compat  # noqa: F401

TORCHRUN = {"TORCHELASTIC_RUN_ID": "none", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "WORLD_SIZE": "8"}
CONTAINER = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "1", "WORLD_SIZE": "1", "RANK": "0", "LOCAL_RANK": "0"}
SBATCH = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "localhost", "SLURM_NNODES": "1", "SLURM_NODEID": "0"}


@pytest.fixture
def start(monkeypatch):
    """Return a function that starts fairseq on mock GPUs, and gives the settings of each process that would train."""

    def run(gpus, environment, *flags):
        started = []

        def record(device, _main, cfg, kwargs):
            ranks = cfg.distributed_training
            rank = kwargs["start_rank"] + device if ranks.distributed_rank is None else ranks.distributed_rank
            started.append((rank, ranks.distributed_world_size, device))

        monkeypatch.setattr(os, "environ", os.environ | environment)
        monkeypatch.setattr(subprocess, "check_output", lambda *_: b"localhost\n")  # scontrol's answer
        for name, result in (("is_available", True), ("device_count", gpus), ("set_device", None)):
            monkeypatch.setattr(torch.cuda, name, Mock(return_value=result))
        monkeypatch.setattr(distributed_utils, "distributed_main", record)
        spawn = lambda fn, args, nprocs, join: [fn(device, *args) for device in range(nprocs)]  # noqa: E731
        monkeypatch.setattr(torch.multiprocessing, "spawn", spawn)
        words = ["bin", "--arch", "transformer", "--distributed-world-size", gpus, *flags]  # the last is the default
        args = options.parse_args_and_arch(options.get_training_parser(), list(map(str, words)))
        distributed_utils.call_main(convert_namespace_to_omegaconf(args), lambda _: started.append((0, 1, 0)))
        return started

    return run


@pytest.mark.parametrize("processes", [1, 2, 4])
@pytest.mark.parametrize(
    "environment",
    [CONTAINER, SBATCH, SBATCH | {"SLURM_NTASKS": "1"}, SBATCH | CONTAINER | {"SLURM_NTASKS_PER_NODE": "4"}],
    ids=["container", "job", "job of one task", "job of four tasks in a container"],
)
def test_one_command_starts_the_processes_that_its_flags_ask_for(start, environment, processes):
    assert start(4, environment, "--distributed-world-size", processes) == [(n, processes, n) for n in range(processes)]


@pytest.mark.parametrize(("gpus", "local_rank"), [(1, 0), (4, 1), (8, 1)])
def test_a_rank_of_torchrun_takes_its_own_gpu(start, gpus, local_rank):
    assert start(gpus, TORCHRUN | SBATCH | {"RANK": "5", "LOCAL_RANK": str(local_rank)}) == [(5, 8, local_rank)]


def test_fairseqs_own_way_with_slurm_stays(start):
    second_node = SBATCH | {"SLURM_NNODES": "2", "SLURM_NTASKS": "2", "SLURM_NODEID": "1"}
    assert start(2, second_node, "--distributed-world-size", 4, "--distributed-port", 1) == [(2, 4, 0), (3, 4, 1)]


def test_torchrun_on_cpus_ends_where_two_ranks_started_by_hand_do(data, tmp_path):
    flags = ["--max-update", 5, "--ccl-duration", 4]
    train_both(data, tmp_path / "by hand", *flags)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    with warm_commands(tmp_path):
        command = ["--no-python", tmp_path / "fairseq-train", *train_args(data, tmp_path / "launched", *flags)]
        words = list(map(str, [*torchrun, "--nproc-per-node", 2, *command]))
        result = subprocess.run(words, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr[-4000:]
    assert_same_run(tmp_path / "launched", tmp_path / "by hand")


def test_a_checkpoint_that_only_one_node_sees_is_refused_on_both(data, default_run, tmp_path):
    shared = [*train_args(data, tmp_path, "--distributed-world-size", 2, "--distributed-no-spawn")]
    shared += ["--distributed-init-method", f"file://{tmp_path}/rendezvous", "--restore-file"]
    checkpoints = (default_run[0] / "checkpoint_last.pt", "checkpoint_last.pt")
    for result in run_together(
        "train", *([*shared, each, "--distributed-rank", n] for n, each in enumerate(checkpoints))
    ):
        assert "Only some nodes see" in result.refusal()
