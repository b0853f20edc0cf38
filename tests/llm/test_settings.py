"""Settings of tuning, generating and benchmarking: absurd values are refused, and ineffective ones are named."""

import json

import pytest
import torch
from fairseq_runs import ccl, ccl_refusal
from llm_runs import alpaca_records, make_trainer, tiny_model, write_records, write_tiny_model
from safetensors.torch import load_file
from transformers import AutoModelForCausalLM, TrainingArguments

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm import models


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    """The paths of a tiny model and of three Alpaca records."""
    folder = tmp_path_factory.mktemp("inputs")
    return write_tiny_model(folder / "base"), write_records(folder / "data.jsonl", alpaca_records(3))


@pytest.fixture
def finetune(inputs, tmp_path):
    """The arguments of `ccl finetune` for one update."""
    return "finetune", "--model", inputs[0], "--data", inputs[1], "--output_dir", tmp_path, "--max_steps", 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--learning_rate inf", "--learning_rate must lie between"),
        ("--learning_rate nan", "--learning_rate must lie between"),
        ("--num_train_epochs inf", "--num_train_epochs must lie between"),
        ("--weight_decay nan", "--weight_decay must lie between"),
        ("--label_smoothing_factor 2", "--label_smoothing_factor must lie between"),
        ("--seed -1", "--seed must lie between"),
        ("--warmup_steps inf", "--warmup_steps must lie between"),
        ("--save_steps -1", "--save_steps must be above 0"),
        ("--logging_steps inf", "--logging_steps must lie between"),
        ("--lora_rank 1000000000", "--lora_rank must lie between"),
        ("--lora_rank 2 --lora_alpha 1e39", "--lora_alpha must lie between"),
        ("--greater_is_better true", "the highest loss"),
        ("--save_strategy best --eval_strategy no", "would save nothing"),
        ("--ccl_strength 5", "at most 1"),
        ("--label_names answers", "drop --label_names"),
        ('--lr_scheduler_type cosine --lr_scheduler_kwargs {"turns":2}', "turns"),
        ("--single_view --learning_rate 1e6 --weight_decay 1e6 --max_steps 5", "so no model was saved"),
    ],
)
def test_absurd_flags_of_finetune_are_refused(flags, message, finetune, tmp_path):
    assert message in ccl_refusal(*finetune, *flags.split())
    assert not (tmp_path / "config.json").exists()


def test_idle_flags_of_finetune_are_named(finetune, tmp_path, caplog):
    ccl(*finetune, "--output_dir", tmp_path / "plain")
    assert "no effect" not in caplog.text
    idle = {"num_train_epochs": 9, "eval_steps": 2, "save_steps": 2, "warmup_steps": 2, "adam_beta1": 0.5}
    idle |= {"hub_model_id": "a/b", "do_predict": True, "load_best_model_at_end": True, "ccl-alpha-from": "alma"}
    idle |= {"ccl-substitution-prob": 0.5, "do_train": False, "fsdp_config": "fsdp.json"}
    others = "--eval_strategy no --save_strategy no --lr_scheduler_type constant --optim sgd --ccl_alpha 1"
    others += " --ccl_view dropout --lora_rank 2"
    ccl(*finetune, *others.split(), *(f"--{name}={value}" for name, value in idle.items()))
    assert [name for name in idle if f"--{name} has no effect" not in caplog.text] == []


@pytest.mark.parametrize("flags", [[], ["--single_view"]])
def test_data_parallel_is_refused(flags, finetune, monkeypatch):
    monkeypatch.setattr(TrainingArguments, "n_gpu", 2)
    assert "DataParallel" in ccl_refusal(*finetune, *flags)


def test_a_baseline_does_not_go_on_without_its_optimiser(finetune, tmp_path):
    for _ in range(2):  # a finished run has nothing to go on with
        ccl(*finetune, "--single_view", "--save_only_model")
    assert "saved with --save_only_model" in ccl_refusal(*finetune, "--single_view", "--max_steps", 2)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ccl_shuffle_weights": "no"}, "must be True or False"),
        ({"ccl_alpha": "1"}, "must be a number"),
        ({"ccl_interval": 2.5}, "must be a whole number"),
        ({"ccl_view": None}, "must be a string"),
        ({"gradient_accumulation_steps": 0}, "must lie between"),
    ],
)
def test_absurd_keywords_of_the_trainer_are_refused(settings, message, tmp_path):
    with pytest.raises(CCLError, match=message):
        make_trainer(tmp_path, tiny_model(), **settings)


def test_generate_refuses_absurd_flags_and_names_idle_ones(inputs, caplog):
    command = ["generate", "--model", inputs[0], "--prompt", "a", "--max_new_tokens", 1]
    for flag, value in [("--seed", 2**64), ("--temperature", 1e-45), ("--beam", 10**9), ("--max_new_tokens", 10**30)]:
        assert f"{flag} must lie between" in ccl_refusal(*command, flag, value)
    ccl(*command, "--seed", 1)
    assert "--seed has no effect without --temperature" in caplog.text


@pytest.mark.parametrize("flags", [[], ["--lora_rank", 2]])
def test_save_dtype_rounds_the_tuned_weights_once(flags, finetune, tmp_path):
    command = [*finetune, "--bf16", "--learning_rate", 0.01, *flags]
    ccl(*command)
    exact = load_file(tmp_path / "model.safetensors")
    assert {weight.dtype for weight in exact.values()} == {torch.float32}
    rounded = {name: weight.bfloat16() for name, weight in exact.items()}
    ccl(*command, "--save_dtype", "bfloat16")
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), rounded, rtol=0, atol=0)
    assert AutoModelForCausalLM.from_pretrained(tmp_path, dtype="auto").dtype == torch.bfloat16


@pytest.fixture
def loaded(monkeypatch):
    """A list that collects the precision of each model that is loaded for inference."""
    dtypes = []
    monkeypatch.setattr(models, "forget_decoding_defaults", lambda model: dtypes.append(model.dtype))
    return dtypes


def test_dtype_reaches_the_model_of_generate_and_difficulty(inputs, loaded, tmp_path):
    model, data = inputs
    generate = ["generate", "--model", model, "--prompt", "a", "--max_new_tokens", 1]
    difficulty = ["difficulty", model, "--data", data, "--split", "test", "--draws", 1, "--out", tmp_path / "table"]
    for command in (generate, difficulty):
        ccl(*command, "--dtype", "bfloat16")
    ccl(*generate, "--dtype", "float16")
    assert loaded == [torch.bfloat16, torch.bfloat16, torch.float16]


def test_a_benchmarks_results_keep_their_dtype_and_their_model(inputs, loaded, tmp_path, capsys):
    pytest.importorskip("lm_eval")
    (tmp_path / "data/alpaca_eval").mkdir(parents=True)
    items = [{"instruction": "Name a tree.", "output": "Oak.", "generator": "other", "dataset": "toy"}]
    (tmp_path / "data/alpaca_eval/alpaca_eval.json").write_text(json.dumps(items))
    flags = ["--tasks", "alpaca_eval", "--data", tmp_path / "data", "--max-new-tokens", 1, "--out", tmp_path / "out"]
    ccl("benchmark", inputs[0], *flags, "--dtype", "bfloat16")
    assert loaded == [torch.bfloat16]
    assert "made with --dtype bfloat16" in ccl_refusal("benchmark", inputs[0], *flags)
    assert "--limit must lie between" in ccl_refusal("benchmark", inputs[0], *flags, "--limit", 10**30)
    other = write_tiny_model(tmp_path / "other", "gpt2")
    assert "results of another model" in ccl_refusal("benchmark", other, *flags, "--judged", tmp_path / "judged.json")
    assert "--tasks has no effect beside --judged" in capsys.readouterr().err
