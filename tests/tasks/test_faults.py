"""A killed run loses no work, and a folder has one live run."""

import random
import shutil
import signal

import pytest
import torch
from fairseq_runs import (
    PLUGIN,
    assert_same_run,
    checkpoint,
    run,
    train,
    train_on_two_ranks,
    write_user_dir,
)

from ccl_fairseq.compat.saving import mend_last_and_best
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.lock import hold_folder, release_folder

# The plan names a kind of moment, an update, and how many such moments to let pass after it. A write is cut short.
KILLER = """
import os, pathlib, shutil, signal, torch
from fairseq.trainer import Trainer
import ccl_fairseq.tasks

kind, *numbers = pathlib.Path(__file__).with_name("plan").read_text().split()
update, left = map(int, numbers)

counts, set_count = [0], Trainer.set_num_updates
Trainer.set_num_updates = lambda trainer, count: (counts.append(count), set_count(trainer, count))

def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)

owner, name, tear = {
    "step": (Trainer, "train_step", lambda *_: None),
    "validation": (Trainer, "valid_step", lambda *_: None),
    "save": (torch, "save", lambda _, file: (file.flush(), cut(file.name))),
    "copy": (shutil, "copyfile", lambda _, destination: cut(destination)),
    "history": (pathlib.Path, "write_text", lambda path, _: cut(path)),
    "saved": (Trainer, "save_checkpoint", lambda *_: None),
}[kind]
original = getattr(owner, name)

def fatal(*args, **kwargs):
    global left
    result = original(*args, **kwargs)
    if max(counts) >= update and (left := left - 1) < 0:
        tear(*args)
        os.kill(os.getpid(), signal.SIGKILL)
    return result

setattr(owner, name, fatal)
"""
KINDS = ["step", "validation", "history", "save", "saved", "copy"]
FLAGS = ["--max-update", 33, "--save-interval-updates", 3, "--ccl-interval", 4, "--ccl-t-max", 0.5]


def updates_in_checkpoint(folder, name):
    return checkpoint(folder, name)["optimizer_history"][-1]["num_updates"]


def test_a_run_killed_at_each_kind_of_moment_ends_as_the_unbroken_one(data, tmp_path):
    whole, broken, killer = tmp_path / "whole", tmp_path / "broken", write_user_dir(tmp_path / "killer", KILLER)
    train(data, whole, *FLAGS).ok()
    draw = random.Random(0)
    for kind, update in zip(draw.sample(KINDS, 6), (2, 7, 12, 16, 21, 25), strict=True):
        (killer / "plan").write_text(f"{kind} {update} {draw.randint(0, 1)}")
        result = train(data, broken, *FLAGS, user_dir=killer)
        assert result.code == -signal.SIGKILL, result.log[-2000:]
        assert all("model" in checkpoint(broken, path.name) for path in broken.glob("*.pt"))
    assert updates_in_checkpoint(broken, "checkpoint_last.pt") > 20
    train(data, broken, *FLAGS).ok()
    assert not train(data, broken, *FLAGS).ok().stats("train_inner")  # as if killed after its last save
    assert_same_run(broken, whole)
    assert updates_in_checkpoint(broken, "checkpoint_best.pt") == updates_in_checkpoint(whole, "checkpoint_best.pt")
    assert {path.name for path in broken.glob("checkpoint*")} == {path.name for path in whole.glob("checkpoint*")}


def test_a_full_disk_names_the_checkpoint_and_leaves_no_draft(data, tmp_path):
    limited = "import resource, ccl_fairseq.tasks\nresource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))"
    flags = ["--max-update", 1, "--ccl-schedule", "off"]
    result = train(data, tmp_path / "run", *flags, user_dir=write_user_dir(tmp_path / "limited", limited))
    assert f"Cannot write {tmp_path}/run/checkpoint_best.pt: File too large" in result.refusal()
    assert not list(tmp_path.glob("run/checkpoint*"))


def truncate_file(path, size):
    path.write_bytes(path.read_bytes()[:size])


def test_a_torn_folder_resumes_from_its_whole_checkpoint(data, default_run, tmp_path):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    truncate_file(copy / "checkpoint_last.pt", 5_000)
    decoding = run("generate", data, "--user-dir", PLUGIN, "--path", copy / "checkpoint_last.pt", "--cpu")
    assert "checkpoint_last.pt is damaged" in decoding.refusal()
    result = train(data, copy, "--max-update", 36).ok()
    assert "from update 35" in result.log and result.column("train_inner", "num_updates") == [36]


@pytest.mark.parametrize("size", [0, 3, 50_000, -10])
def test_the_last_and_the_best_are_copied_again(default_run, tmp_path, size):
    folder = default_run[0]
    copy = shutil.copytree(folder, tmp_path / "copy")
    for name in ("checkpoint_last.pt", "checkpoint_best.pt"):
        truncate_file(copy / name, size)
    mend_last_and_best(copy, "")
    assert all((copy / path.name).read_bytes() == path.read_bytes() for path in folder.glob("*.pt"))


def test_a_torn_copy_of_an_earlier_checkpoint_goes_back_to_that_one(default_run, tmp_path):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    second = (copy / "checkpoint2.pt").read_bytes()
    (copy / "checkpoint_last.pt").write_bytes(second[:-100])
    mend_last_and_best(copy, "")
    assert (copy / "checkpoint_last.pt").read_bytes() == second


def test_a_whole_checkpoint_that_cannot_be_opened_is_not_replaced(default_run, tmp_path):
    shutil.copy(default_run[0] / "checkpoint1.pt", tmp_path)
    torch.save({"model": shutil.Error()}, tmp_path / "checkpoint_last.pt")
    before = (tmp_path / "checkpoint_last.pt").read_bytes()
    mend_last_and_best(tmp_path, "")
    assert (tmp_path / "checkpoint_last.pt").read_bytes() == before


def test_with_nothing_whole_the_torn_file_is_named(tmp_path):
    (tmp_path / "checkpoint_last.pt").touch()
    with pytest.raises(CCLError, match="no whole checkpoint"):
        mend_last_and_best(tmp_path, "")


def test_a_second_run_is_refused_on_every_rank_and_changes_nothing(data, default_run, tmp_path):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    baseline = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy", "--reset-optimizer"]
    before = {path.name: path.stat().st_mtime_ns for path in copy.iterdir()}
    hold_folder(copy)
    results = [*train_on_two_ranks(data, copy, "--max-epoch", 6), train(data, copy, "--max-epoch", 6, method=baseline)]
    release_folder(copy)
    assert all("Another run is training" in result.refusal() for result in results)
    assert {path.name: path.stat().st_mtime_ns for path in copy.iterdir()} == before
