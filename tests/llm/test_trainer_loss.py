"""An update of CCLTrainer against the method's formulas, and under settings that must not change it."""

import math

import pytest
import torch
from llm_runs import (
    CONFIGS,
    assert_same_weights,
    examples,
    logged,
    make_trainer,
    no_dropout,
    substituted,
    tiny_tokenizer,
    trained,
    with_lora,
)
from torch.nn.functional import cross_entropy, kl_div
from transformers import DataCollatorForSeq2Seq


def loss_by_hand(model, example, index, smoothing):
    """Return CE1 + CE2, CL and the tokens of one unpadded example, from the model's own forward pass with labels."""
    batch = {key: torch.tensor([value]) for key, value in example.items()}
    second = substituted(model, tiny_tokenizer(), example, 0.3, [0], index=index)
    logits = [model(input_ids=ids, labels=batch["labels"]).logits[0] for ids in (batch["input_ids"], second)]
    labels = batch["labels"][0]
    if not model.config.is_encoder_decoder:
        logits, labels = [each[:-1] for each in logits], labels[1:]
    p, q = (each[labels != -100].log_softmax(-1) for each in logits)
    ce = sum(cross_entropy(each, labels, reduction="sum", label_smoothing=smoothing) for each in logits)
    return ce, sum(kl_div(a, b, reduction="sum", log_target=True) for a, b in ((p, q), (q, p))) / 2, len(p)


@pytest.mark.parametrize("kind", CONFIGS)
def test_an_update_is_eq_6_with_the_weights_of_eq_5(kind, tmp_path, caplog):
    scores = [1, 2, 4, 3]
    (tmp_path / "scores").write_text("".join(f"{score}\n" for score in scores))
    settings = {"ccl_difficulty_file": tmp_path / "scores", "ccl_duration": 5, "ccl_prescore": "yes", "ccl_alpha": 3}
    settings |= {"ccl_substitution_prob": 0.3, "label_smoothing_factor": 0.1, "ccl_normalize": "max"}
    trainer = trained(tmp_path, no_dropout(kind), train=4, max_steps=1, **settings)

    model = no_dropout(kind)
    terms = [loss_by_hand(model, example, index, 0.1) for index, example in enumerate(trainer.train_dataset)]
    weights = [math.exp(1 - abs(0 - (score - 1) / 4)) - 1 for score in scores]
    tokens = sum(count for _, _, count in terms)
    loss = sum(weight * (ce + 3 * cl) for weight, (ce, cl, _) in zip(weights, terms, strict=True)) / tokens
    loss.backward()
    torch.optim.SGD(model.parameters(), 0.1).step()

    assert logged(trainer, "loss") == [pytest.approx(loss.item(), rel=1e-5)]
    assert logged(trainer, "train_cl") == [pytest.approx(sum(cl.item() for _, cl, _ in terms) / 4, rel=1e-3)]
    assert logged(trainer, "cl_loss") == [pytest.approx(sum(cl.item() for _, cl, _ in terms) / tokens, rel=1e-3)]
    assert_same_weights(trainer, model)
    assert "Using the fused loss" in caplog.text


REFERENCE = {"num_train_epochs": 2, "ccl_prescore": "yes", "ccl_substitution_prob": 0.3, "learning_rate": 0.02}


@pytest.fixture(scope="module", params=["llama", "t5"])
def reference_run(request, tmp_path_factory):
    """A trainer that has trained without dropout, for other runs to be compared with."""
    return trained(tmp_path_factory.mktemp("reference"), no_dropout(request.param), **REFERENCE)


@pytest.mark.parametrize(
    "change",
    [
        {"per_device_train_batch_size": 1, "gradient_accumulation_steps": 4},
        {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "average_tokens_across_devices": False},
        {"gradient_checkpointing": True},
        {"ccl_plain_loss": True},
        {"per_device_eval_batch_size": 7, "eval_strategy": "steps", "eval_steps": 1},
    ],
    ids=lambda change: next(iter(change)),
)
def test_accumulation_checkpointing_and_evaluation_leave_the_weights_the_same(reference_run, change, tmp_path):
    first, kind = reference_run, reference_run.model.config.model_type
    second = trained(tmp_path, no_dropout(kind), **REFERENCE | change)
    assert_same_weights(first, second, 1e-4)
    assert logged(first, "mean_weight") == pytest.approx(logged(second, "mean_weight"), abs=1e-4)


def test_left_padding_gives_the_same_update(tmp_path):
    left = tiny_tokenizer()
    left.padding_side = "left"
    train = [{**row, "ccl_text_mask": [index % 2 for index in range(len(row["labels"]))]} for row in examples(4)]
    settings = {"train": train, "max_steps": 1, "ccl_schedule": "off"}
    padded_left = trained(tmp_path, no_dropout(), keywords={"data_collator": DataCollatorForSeq2Seq(left)}, **settings)
    assert_same_weights(padded_left, trained(tmp_path, no_dropout(), **settings))


def test_bf16_stays_near_fp32(tmp_path, caplog):
    exact, mixed = (
        trained(tmp_path, no_dropout(), max_steps=2, ccl_schedule="off", bf16=flag) for flag in (False, True)
    )
    assert logged(mixed, "loss") == pytest.approx(logged(exact, "loss"), rel=0.02)
    assert logged(mixed, "loss") != logged(exact, "loss")
    assert caplog.text.count("Using the fused loss") == 2


def test_weights_in_bf16_train(tmp_path):
    trainer = trained(tmp_path, no_dropout().bfloat16(), num_train_epochs=4, bf16=True, ccl_prescore="yes")
    assert logged(trainer, "nll_loss")[-1] < logged(trainer, "nll_loss")[0]


@pytest.mark.parametrize("modules", ["all-linear", ["q_proj", "lm_head"]])
def test_lora_fused_or_not_equals_the_plain_loss(modules, tmp_path, caplog):
    settings = {"num_train_epochs": 2, "gradient_checkpointing": True}
    ours, plain = (
        trained(tmp_path, with_lora(no_dropout(), target_modules=modules), ccl_plain_loss=flag, **settings)
        for flag in (False, True)
    )
    assert_same_weights(ours, plain)
    assert all(value.any() for name, value in ours.model.named_parameters() if "lora_B" in name)
    assert "Using the fused loss" in caplog.text


def test_prompt_tuning_scores_the_real_positions(tmp_path):
    from peft import PromptTuningConfig, get_peft_model

    model = get_peft_model(no_dropout(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3))
    trainer = make_trainer(tmp_path, model, train=4, max_steps=1, ccl_schedule="off", learning_rate=0)
    stock = model(**trainer.data_collator(trainer.train_dataset)).loss.item()
    trainer.train()
    assert logged(trainer, "nll_loss") == [pytest.approx(stock, rel=0.02)]


@pytest.mark.parametrize(("divergence", "gradient_scale"), [("kl", 2), ("simcut", 1)])
def test_one_view_logs_the_stock_trainers_loss(divergence, gradient_scale, tmp_path):
    from transformers import Trainer

    settings = {"ccl_views": "1", "ccl_schedule": "off", "ccl_divergence": divergence}
    ours = trained(tmp_path, no_dropout(), max_steps=2, learning_rate=0.1, **settings)
    stock = trained(tmp_path, no_dropout(), max_steps=2, learning_rate=0.1 * gradient_scale, kind=Trainer)
    for key, stock_key in (("loss", "loss"), ("nll_loss", "loss"), ("train_loss", "train_loss")):
        assert logged(ours, key) == pytest.approx(logged(stock, stock_key), rel=1e-5)
    assert_same_weights(ours, stock)


def test_cudnn_attention_is_off_while_training(tmp_path):
    model, seen = no_dropout(), set()
    model.register_forward_pre_hook(lambda *_: seen.add(torch.backends.cuda.cudnn_sdp_enabled()))
    trained(tmp_path, model, max_steps=1)
    assert seen == {False} and torch.backends.cuda.cudnn_sdp_enabled()


def test_evaluation_is_the_stock_trainers(tmp_path):
    from transformers import Trainer

    ours, stock = (make_trainer(tmp_path, no_dropout(), kind=kind).evaluate()["eval_loss"] for kind in (None, Trainer))
    assert ours == stock


def test_an_example_without_targets_adds_nothing(tmp_path, caplog):
    train, settings = examples(3), {"max_steps": 1, "ccl_schedule": "off", "ccl_alpha": 1}
    empty = {"input_ids": [1, 7, 8], "labels": [-100] * 3}
    with_empty, without = (trained(tmp_path, no_dropout(), train=rows, **settings) for rows in ([*train, empty], train))
    assert_same_weights(with_empty, without)
    assert logged(with_empty, "train_cl") == pytest.approx(logged(without, "train_cl"), rel=1e-4)
    assert "1 training examples have no target token" in caplog.text


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["llama", "t5"])
@pytest.mark.parametrize(("precision", "tolerance"), [({}, 1e-4), ({"bf16": True}, 0.02)], ids=["fp32", "bf16"])
def test_a_gpu_trains_as_a_cpu_does(kind, precision, tolerance, tmp_path):
    settings = {"max_steps": 4, "ccl_duration": 4, "ccl_prescore": "yes", "learning_rate": 0.01}
    cpu = trained(tmp_path / "cpu", no_dropout(kind), **settings)
    gpu = trained(tmp_path / "gpu", no_dropout(kind), use_cpu=False, **settings, **precision)
    assert gpu.model.device.type == "cuda" and logged(gpu, "loss") == pytest.approx(logged(cpu, "loss"), rel=tolerance)
