"""Resuming, on one process and on two."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from fairseq_runs import PROCESSES, REPOSITORY, ccl, history
from llm_faults import train_as_rank
from llm_runs import (
    alpaca_records,
    assert_same_weights,
    logged,
    tiny_model,
    trained,
    with_lora,
    write_records,
    write_tiny_model,
)
from safetensors.torch import load_file
from transformers import Trainer

from ccl_fairseq.errors import CCLError

SETTINGS = {"optim": "adamw_torch", "learning_rate": 0.01, "lr_scheduler_type": "linear", "ccl_t_max": 0.5}
SETTINGS |= {"save_strategy": "steps", "save_steps": 1, "ccl_interval": 4, "ccl_prescore": "yes", "max_steps": 8}
EXACT = {"rtol": 0, "atol": 0, "equal_nan": True}


def read_scores_and_weights(checkpoint):
    curriculum = torch.load(checkpoint / "curriculum.pt", weights_only=True)["curriculum"]
    return curriculum["scores"], curriculum["weights"]


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        (lambda: tiny_model("gpt2"), {"eval_strategy": "epoch"}),
        (lambda: tiny_model("t5"), {"ccl_view": "dropout", "train_sampling_strategy": "group_by_length"}),
        (lambda: with_lora(tiny_model(), lora_dropout=0.2), {"ccl_view": "dropout", "bf16": True}),
        (tiny_model, {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}),
    ],
    ids=["evaluated", "grouped", "lora", "accumulated"],
)
def test_a_resumed_run_equals_an_unbroken_one(model, settings, tmp_path):
    whole = trained(tmp_path / "whole", model(), **SETTINGS, **settings)
    for step in (1, 3, 5):  # before the first reading, at an epoch's end, and within the second epoch
        folder = tmp_path / str(step)
        resumed = trained(folder, model(), resume=tmp_path / f"whole/checkpoint-{step}", **SETTINGS, **settings)
        assert_same_weights(whole, resumed, 0)
        torch.testing.assert_close(
            read_scores_and_weights(tmp_path / "whole/checkpoint-8"),
            read_scores_and_weights(folder / "checkpoint-8"),
            **EXACT,
        )
        # An evaluation that follows its update's checkpoint is not in it.
        without = ("elapsed_seconds", "valid_loss")
        assert history(folder, without=without) == history(tmp_path / "whole", without=without)
        assert logged(resumed, "loss") == logged(whole, "loss")


def test_a_finished_run_makes_no_more_updates_and_can_be_extended(tmp_path):
    settings = SETTINGS | {"max_steps": 5, "eval_strategy": "epoch"}
    first, rows = trained(tmp_path, tiny_model(), **settings), history(tmp_path)
    assert_same_weights(first, trained(tmp_path, tiny_model(), resume=tmp_path / "checkpoint-5", **settings), 0)
    assert history(tmp_path) == rows and rows[-1]["provisional"]
    trained(tmp_path, tiny_model(), resume=tmp_path / "checkpoint-5", **SETTINGS)
    rows = [(row["num_updates"], row["finished"], row["settings"]["duration"]) for row in history(tmp_path)]
    assert rows == [(3, False, 4), (4, False, 4), (6, False, 4), (8, True, 4)]


def test_what_cannot_be_resumed_is_refused(tmp_path):
    trained(tmp_path / "stock", tiny_model(), kind=Trainer, max_steps=1, save_strategy="steps", optim="adamw_torch")
    trained(tmp_path / "ours", tiny_model(), **SETTINGS | {"max_steps": 2})
    later = shutil.copytree(tmp_path / "ours/checkpoint-1", tmp_path / "later")
    torch.save({"format": 2}, later / "curriculum.pt")
    for checkpoint, change, message in [
        ("stock/checkpoint-1", {}, "holds no curriculum"),
        ("later", {}, "curriculum has format 2"),
        ("ours/checkpoint-1", {"train": 11}, "has 10 sentences and the training set has 11"),
        ("ours/checkpoint-1", {"ccl_reduction": "mean"}, "--ccl-reduction sum and this command has mean"),
    ]:
        with pytest.raises(CCLError, match=message):
            trained(tmp_path / "new", tiny_model(), resume=tmp_path / checkpoint, **SETTINGS | change)


def run_under_torchrun(script, folder, *args):
    (folder / "script.py").write_text(f"import sys; sys.path.insert(0, {str(REPOSITORY / 'tests')!r})\n{script}")
    launch = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*launch, "--nproc-per-node", "2", folder / "script.py", folder, *args]
    result = subprocess.run(command, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr[-8000:]
    return result.stderr


def test_two_ranks_equal_one_and_resume_exactly(tmp_path):
    settings = SETTINGS | {"optim": "sgd", "ccl_substitution_prob": 0.3}
    ranks = [PROCESSES.Process(target=train_as_rank, args=(rank, tmp_path, settings)) for rank in (0, 1)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(120)
        process.kill()
    assert [process.exitcode for process in ranks] == [0, 0]

    one = trained(tmp_path / "one", tiny_model(), train=12, **settings)
    weights = {
        run: load_file(tmp_path / run / "checkpoint-8/model.safetensors") for run in ("one", "even", "whole", "resumed")
    }
    torch.testing.assert_close(weights["even"], weights["one"], rtol=0, atol=1e-5)
    for rank in (0, 1):
        log = torch.load(tmp_path / f"log{rank}")
        for key in ("loss", "cl_loss", "train_cl", "valid_cl", "competence", "mean_weight"):
            assert [entry[key] for entry in log if key in entry] == pytest.approx(logged(one, key), rel=1e-3, abs=1e-4)
    torch.testing.assert_close(weights["resumed"], weights["whole"], **EXACT)
    assert history(tmp_path / "resumed") == history(tmp_path / "whole")
    assert {row["scored"] for row in history(tmp_path / "whole")} == {9}


SHARDED = """
import gc, json, os
import torch, yaml
from accelerate import DistributedType, state

settings = yaml.safe_load(open(sys.argv[2]))["fsdp_config"]
os.environ.update({key.upper(): str(value) for key, value in settings.items()}, ACCELERATE_USE_FSDP="true")
initialise = state.AcceleratorState.__init__


def sharded_on_a_cpu(self, *args, fsdp_plugin=None, **kwargs):  # accelerate offers FSDP on accelerators only
    initialise(self, *args, fsdp_plugin=fsdp_plugin, **kwargs)
    self.fsdp_plugin = fsdp_plugin or vars(self).get("fsdp_plugin")
    if self.fsdp_plugin is not None:
        self.distributed_type = DistributedType.FSDP


state.AcceleratorState.__init__ = sharded_on_a_cpu
from ccl_fairseq.cli import main

torch.distributed.destroy_process_group = lambda _: None  # the commands share one group
main(sys.argv[3:])
gc.freeze()
os.environ["FSDP_STATE_DICT_TYPE"] = "SHARDED_STATE_DICT"  # accelerate's default
for flags in json.loads(os.environ["FURTHER_COMMANDS"]):
    state.AcceleratorState._reset_state(reset_partial_state=True)
    main([*sys.argv[3:], *flags])
torch.distributed.barrier()
os._exit(0)  # the shared group's threads are still alive, and can abort Python's own exit
"""


def test_finetune_sharded_over_two_ranks_equals_one_process(tmp_path, monkeypatch):
    data = write_records(tmp_path / "data", alpaca_records(19))
    command = ["finetune", "--model", write_tiny_model(tmp_path / "model"), "--data", data, "--optim", "sgd"]
    command += ["--learning_rate", "0.1", "--max_steps", "3", "--per_device_train_batch_size"]
    recipe = REPOSITORY / "examples/fsdp.yaml"
    in_shards = ["--output_dir", str(tmp_path / "in shards")]
    lora = ["--lora_rank", "2", "--lora_dropout", "0", "--output_dir"]
    further = [in_shards, [*in_shards, "--save_dtype", "bfloat16"], [*lora, str(tmp_path / "lora")]]
    monkeypatch.setenv("FURTHER_COMMANDS", json.dumps(further))
    log = run_under_torchrun(SHARDED, tmp_path, recipe, *command, "2", "--output_dir", tmp_path / "sharded")
    ccl(*command, 4, "--output_dir", tmp_path / "one")
    assert (tmp_path / "sharded/checkpoint-3/pytorch_model_fsdp.bin").exists() and "Using the fused loss" in log
    ccl(*command, 4, *lora, tmp_path / "one lora")
    weights = {path.parent.name: load_file(path) for path in tmp_path.glob("*/model.safetensors")}
    torch.testing.assert_close(weights["sharded"], weights["one"])
    assert (tmp_path / "in shards/checkpoint-3/pytorch_model_fsdp_0").is_dir()
    rounded = {name: weight.bfloat16() for name, weight in weights["sharded"].items()}
    torch.testing.assert_close(weights["in shards"], rounded, **EXACT)
    torch.testing.assert_close(weights["lora"], weights["one lora"])
