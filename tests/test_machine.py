"""A container's CPU quota, and a launcher's variables."""

import io
import os
from pathlib import Path

import pytest
import torch
from fairseq_runs import ccl_refusal
from loky.backend import context

from ccl_fairseq.machine import count_cores
from ccl_fairseq.workflows.train.defaults import Hardware
from ccl_fairseq.workflows.translate.ctranslate2_search import load_converted


@pytest.fixture(autouse=True)
def three_of_64_cores(monkeypatch):
    """A container as `docker run --cpus 3` makes it."""
    quota, exists = "/sys/fs/cgroup/cpu.max", os.path.exists
    monkeypatch.setattr(os, "environ", {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"})
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(context, "open", lambda _: io.StringIO("300000 100000\n"), raising=False)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 64)


@pytest.mark.parametrize(("allowed", "threads"), [("", 3), ("2", 2), ("64", 3), ("0", 3), ("4,2", 3)])
def test_training_and_translating_keep_to_the_quota(allowed, threads):
    os.environ["OMP_NUM_THREADS"] = allowed
    assert count_cores(for_threads=False) == 3 and Hardware.detect().cores == threads
    assert load_converted(lambda *_, **options: options["intra_threads"], Path(), "cpu") == threads


def test_a_command_holds_its_libraries_to_the_quota_and_is_no_rank(tmp_path):
    os.environ.update(WORLD_SIZE="2", RANK="1")
    ccl_refusal("report", tmp_path / "missing", "--out", tmp_path / "report.html")
    assert os.environ["OMP_NUM_THREADS"] == "3" and not os.environ.keys() & {"WORLD_SIZE", "RANK"}
