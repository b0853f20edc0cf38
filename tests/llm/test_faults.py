"""Trainer runs that are killed, and two runs in one folder."""

import errno
import os
import random
import signal
from fnmatch import fnmatch

import pytest
import torch
from fairseq_runs import PROCESSES, ccl, ccl_refusal, history
from llm_faults import finetune_until_killed, finetune_until_told
from llm_runs import (
    alpaca_records,
    assert_same_weights,
    make_trainer,
    tiny_model,
    trained,
    write_records,
    write_tiny_model,
)
from safetensors.torch import load_file
from transformers import TrainerCallback
from transformers.trainer_utils import get_last_checkpoint

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.trainer.checkpoint_folders import saved_update

SAVING = {"optim": "adamw_torch", "learning_rate": 0.01, "save_strategy": "steps", "save_steps": 2, "max_steps": 4}


@pytest.fixture
def command(tmp_path):
    """The arguments of a short `ccl finetune` run on a tiny T5, without its --output_dir."""
    model, data = write_tiny_model(tmp_path / "base", "t5"), write_records(tmp_path / "data", alpaca_records(5))
    flags = ["--per_device_train_batch_size", 2, "--learning_rate", 0.01, "--max_steps", 5, "--save_total_limit", 2]
    return [str(arg) for arg in ("finetune", "--model", model, "--data", data, *flags)]


def bytes_by_file(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_finetune_killed_at_many_points_ends_at_the_unbroken_runs_weights(command, tmp_path):
    command += ["--save_dtype", "bfloat16"]  # the final save then has all its stages
    ccl(*command, "--output_dir", tmp_path / "whole")
    folder, draw = tmp_path / "killed", random.Random(0)
    stages = [("ccl_finetune.json", 1, True), ("checkpoint-2", 14, True), ("checkpoint-2", 14, False)]
    stages += [("checkpoint-4", 14, False), ("checkpoint-5", 14, True)]  # each with its changes, and whether mid-write
    kills = [
        (stage, draw.randrange(changes), draw.randrange(1, 300) if torn else None, [])
        for stage, changes, torn in stages
    ]
    again = ["--resume_from_checkpoint", str(folder / "checkpoint-4")]  # which writes over checkpoint-5
    kills += [("_model.tmp/", 1, None, []), ("_replaced-", 2, 9000, again), ("_replaced-", 9, None, again)]
    kills += [("_model.tmp/", draw.randrange(12), size, []) for size in (9000, None)]
    kills += [
        ("converted", 1, 9000, []),
        ("killed/model.safetensors", 0, None, []),
        ("killed/model.safetensors", 1, None, []),
    ]
    newest = 0
    for stage, delay, size, flags in kills:
        arguments = ([*command, *flags, "--output_dir", str(folder)], stage, delay, size)
        process = PROCESSES.Process(target=finetune_until_killed, args=arguments)
        process.start()
        process.join(120)
        process.kill()
        assert process.exitcode == -(signal.SIGXFSZ if size else signal.SIGKILL), (stage, delay, size)
        updates = [saved_update(path) or 0 for path in folder.glob("*checkpoint-*")]
        assert max(updates, default=0) >= newest, "a whole checkpoint was lost"
        newest = max(updates, default=0)
    ccl(*command, "--output_dir", folder)
    weights = [load_file(run / "model.safetensors") for run in (folder, tmp_path / "whole")]
    torch.testing.assert_close(*weights, rtol=0, atol=0)
    without = ("elapsed_seconds", "valid_loss")
    assert history(folder, without=without) == history(tmp_path / "whole", without=without)
    assert [path.name for path in folder.glob("_*")] == ["_lock"]


@pytest.mark.parametrize("flags", [[], ["--single_view"]])
def test_a_live_run_keeps_others_out_and_a_dead_one_does_not(flags, command, tmp_path):
    folder = tmp_path / "run"
    command += [*flags, "--output_dir", str(folder)]
    ours, theirs = PROCESSES.Pipe()
    process = PROCESSES.Process(target=finetune_until_told, args=(command, theirs))
    process.start()
    try:
        assert ours.poll(120) and ours.recv() == "saving the model"
        before = bytes_by_file(folder)
        assert f"Another run is training in {folder};" in ccl_refusal(*command)
        with pytest.raises(CCLError, match="Another run is training"):
            trained(folder, tiny_model())
        assert bytes_by_file(folder) == before
    finally:
        process.kill()
        process.join()
    ccl(*command)
    assert (folder / "config.json").exists()


def test_a_second_trainer_of_one_process_is_refused_too(tmp_path):
    class Intrude(TrainerCallback):
        def on_step_end(self, *_, **__):
            trained(tmp_path, tiny_model())

    with pytest.raises(CCLError, match="Another run is training"):
        trained(tmp_path, tiny_model(), keywords={"callbacks": [Intrude()]})
    assert trained(tmp_path, tiny_model(), max_steps=1).state.global_step == 1


def test_a_new_run_keeps_the_checkpoints_of_an_earlier_one(tmp_path):
    trained(tmp_path, tiny_model(), **SAVING)
    earlier = {name: bytes_by_file(tmp_path / name) for name in ("checkpoint-2", "checkpoint-4")}
    trained(tmp_path, tiny_model("gpt2"), **SAVING | {"max_steps": 2, "save_steps": 1, "save_total_limit": 1})
    assert {path.name: bytes_by_file(path) for path in (tmp_path / "_earlier-run-1").iterdir()} == earlier
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]


def test_a_full_disk_names_the_checkpoint(tmp_path, monkeypatch):
    def fail(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(torch, "save", fail)
    with pytest.raises(CCLError, match=r"Cannot write .*checkpoint-2: No space left"):
        trained(tmp_path, tiny_model(), **SAVING)


def test_the_lock_is_not_uploaded_to_the_hub(tmp_path, monkeypatch):
    trainer, uploads = trained(tmp_path, tiny_model(), max_steps=1), []
    trainer.hub_model_id = "someone/model"
    monkeypatch.setattr(trainer, "create_model_card", lambda **_: None)
    monkeypatch.setattr("huggingface_hub.HfApi.upload_folder", lambda _, **request: uploads.append(request))
    trainer.push_to_hub()
    (lock,) = tmp_path.rglob(".ccl_lock")
    assert any(fnmatch(lock.relative_to(tmp_path), pattern) for pattern in uploads[0]["ignore_patterns"])


@pytest.mark.parametrize("torn", [["checkpoint-4"], ["checkpoint-2", "checkpoint-4"]])
@pytest.mark.parametrize("last", [lambda _: True, get_last_checkpoint], ids=["true", "by name"])
def test_the_trainer_resumes_past_torn_checkpoints(torn, last, tmp_path, caplog):
    whole = trained(tmp_path, tiny_model("gpt2"), **SAVING)
    for name in torn:
        (tmp_path / name / "trainer_state.json").unlink()
        (tmp_path / name / "optimizer.pt").write_bytes(b"PK")
    resumed = make_trainer(tmp_path, tiny_model("gpt2"), **SAVING)
    resumed.train(resume_from_checkpoint=last(tmp_path))
    assert_same_weights(whole, resumed, 0)
    assert "checkpoint-4 was not written to its end" in caplog.text


def test_a_missing_incomplete_or_damaged_checkpoint_is_refused(tmp_path):
    with pytest.raises(CCLError, match="No valid checkpoint"):
        make_trainer(tmp_path, tiny_model()).train(resume_from_checkpoint=True)
    trained(tmp_path, tiny_model(), **SAVING)
    (tmp_path / "checkpoint-2/trainer_state.json").write_text("{")
    (tmp_path / "checkpoint-4/curriculum.pt").write_bytes(b"PK")
    for name, message in [("checkpoint-2", "not a whole checkpoint"), ("checkpoint-4", "curriculum.pt is damaged")]:
        with pytest.raises(CCLError, match=message):
            trained(tmp_path, tiny_model(), resume=tmp_path / name, **SAVING)


def test_a_stale_final_model_with_the_same_update_count_is_replaced(command, tmp_path):
    folder = tmp_path / "run"
    command += ["--save_total_limit", "3", "--output_dir", str(folder)]
    ccl(*command)
    earlier = {name: (folder / name).read_bytes() for name in ("model.safetensors", "trainer_state.json")}
    ccl(*command, "--resume_from_checkpoint", folder / "checkpoint-2", "--max_grad_norm", 0.01)
    for name, content in earlier.items():  # as if that command had been killed before its final save
        (folder / name).write_bytes(content)
    ccl(*command)
    assert (folder / "model.safetensors").read_bytes() == (folder / "checkpoint-5/model.safetensors").read_bytes()
