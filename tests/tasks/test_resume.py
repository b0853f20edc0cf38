import functools
import shlex
import shutil

import pytest
import torch
from fairseq_runs import BLEU, EPOCH, assert_same_run, checkpoint, history, train

SETTINGS = {
    "linear": ["--ccl-duration", 24, *BLEU],
    "gap": shlex.split("--ccl-duration 24 --ccl-t-max 0.5 --ccl-interval 4 --ccl-difficulty nll --num-workers 1"),
}


@pytest.fixture(scope="module")
def unbroken(data, tmp_path_factory):
    """Return a function that gives the folder, flags and losses of a whole run under each of the settings."""

    @functools.cache
    def run_of(name):
        folder, flags = tmp_path_factory.mktemp("unbroken"), SETTINGS[name]
        return folder, flags, train(data, folder, "--max-epoch", 4, *flags).ok().column("train_inner", "weighted_loss")

    return run_of


@pytest.mark.parametrize("name", SETTINGS)
def test_resume_is_exact_in_mid_epoch_and_at_its_end(data, unbroken, tmp_path, name):
    folder, flags, losses = unbroken(name)
    limits = (["--max-update", 17], ["--max-epoch", 3], ["--max-epoch", 4])
    results = [train(data, tmp_path, *flags, *limit).ok() for limit in limits]
    assert [loss for result in results for loss in result.column("train_inner", "weighted_loss")] == losses
    assert_same_run(tmp_path, folder)


@pytest.mark.parametrize(("name", "flag"), [("linear", "--restore-file"), ("gap", "--continue-once")])
def test_a_checkpoint_alone_resumes_in_a_new_folder(data, unbroken, tmp_path, name, flag):
    folder, flags, _ = unbroken(name)
    moved = shutil.copy(folder / "checkpoint2.pt", tmp_path / "moved.pt")
    train(data, tmp_path / "new", *flags, "--max-epoch", 4, flag, moved).ok()
    assert_same_run(tmp_path / "new", folder)


def test_going_back_to_an_earlier_checkpoint_repeats_no_row(data, unbroken, tmp_path):
    folder, flags, _ = unbroken("gap")
    copy = shutil.copytree(folder, tmp_path / "copy")
    train(data, copy, *flags, "--max-epoch", 4, "--restore-file", copy / "checkpoint2.pt").ok()
    assert_same_run(copy, folder)


def test_the_default_duration_is_kept_on_resume(data, default_run, tmp_path):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    train(data, copy, "--max-epoch", 7).ok()
    assert [row["settings"]["duration"] for row in history(copy)] == [4 * EPOCH] * 7
    assert [row["finished"] for row in history(copy)] == [False] * 6 + [True]


@pytest.mark.parametrize("flags", [["--ccl-reduction", "mean"], ["--ccl-schedule", "sqrt"], ["--ccl-duration", 99]])
def test_resume_refuses_a_changed_curriculum(data, default_run, tmp_path, flags):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    assert flags[0] in train(data, copy, "--max-epoch", 7, *flags).refusal()
    assert_same_run(copy, default_run[0])


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda state: state.pop("ccl"), "--finetune-from-model"),
        (lambda state: state["ccl"].update(num_updates=1), "--finetune-from-model"),
        (lambda state: state["ccl"].update(format=2), "upgrade"),
    ],
    ids=["missing", "stale", "later-format"],
)
def test_resume_never_restarts_the_curriculum_silently(data, default_run, tmp_path, damage, cause):
    state = checkpoint(default_run[0])
    damage(state["task_state"])
    torch.save(state, tmp_path / "checkpoint_last.pt")
    assert cause in train(data, tmp_path, "--max-epoch", 7).refusal()


def test_starting_from_a_baseline_prescores_and_then_resumes(data, baseline_run, tmp_path):
    flags = ["--finetune-from-model", baseline_run / "checkpoint_last.pt", "--ccl-duration", 12]
    result = train(data, tmp_path / "whole", *flags, "--max-epoch", 2).ok()
    assert "Prescoring" in result.log
    assert result.column("train_inner", "weighted_loss")[0] != pytest.approx(result.column("train_inner", "loss")[0])
    assert [row["num_updates"] for row in history(tmp_path / "whole")] == [EPOCH, 2 * EPOCH]

    train(data, tmp_path / "broken", *flags, "--max-update", 3).ok()
    assert "Prescoring" not in train(data, tmp_path / "broken", *flags, "--max-epoch", 2).ok().log
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_a_new_curriculum_keeps_the_old_history_aside(data, default_run, tmp_path):
    copy = shutil.copytree(default_run[0], tmp_path / "copy")
    result = train(data, copy, "--max-epoch", 2, "--reset-optimizer", "--reset-dataloader").ok()
    assert "a new curriculum starts" in result.log and len(history(copy)) == 2
    assert (copy / "ccl_history.jsonl.1").read_text() == (default_run[0] / "ccl_history.jsonl").read_text()


def test_the_duration_counts_the_epochs_that_are_left(data, baseline_run, tmp_path):
    """The baseline stopped 3 updates into epoch 2, and --reset-optimizer keeps that place."""
    flags = ["--restore-file", baseline_run / "checkpoint_last.pt", "--reset-optimizer", "--max-epoch", 4]
    train(data, tmp_path, *flags).ok()
    rows = history(tmp_path)
    assert [(row["epoch"], row["num_updates"]) for row in rows] == [(2, 4), (3, 11), (4, 18)]
    assert rows[0]["settings"]["duration"] == 14
