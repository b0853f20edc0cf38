"""CCLTrainer in a user's script: its settings, its history and its refusals."""

import json
import subprocess
import sys

import pytest
import torch
from fairseq_runs import REPOSITORY, history
from llm_runs import assert_same_weights, examples, logged, make_trainer, tiny_model, tiny_tokenizer, trained, with_lora
from transformers import (
    DataCollatorForLanguageModeling,
    DataCollatorForSeq2Seq,
    DataCollatorWithFlattening,
    HfArgumentParser,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm import CCLSeq2SeqTrainer, CCLTrainer, CCLTrainingArguments

SCRIPT = """
import sys
from llm_runs import examples, tiny_model, tiny_tokenizer
from transformers import DataCollatorForSeq2Seq, TrainingArguments
from ccl_fairseq.llm import CCLTrainer as Trainer

collator = DataCollatorForSeq2Seq(tiny_tokenizer())
Trainer(tiny_model(), TrainingArguments(sys.argv[1], use_cpu=True), collator, examples(20)).train()
assert "fairseq" not in sys.modules
"""


def history_column(folder, key):
    return [row[key] for row in history(folder)]


def test_one_changed_line_trains_and_logs_without_fairseq(tmp_path):
    log = subprocess.run(
        [sys.executable, "-c", SCRIPT, tmp_path], cwd=REPOSITORY / "tests", capture_output=True, text=True, check=True
    ).stderr
    tokens = sum(label != -100 for row in examples(20) for label in row["labels"]) / 20
    assert history(tmp_path)[0]["settings"]["alpha"] == pytest.approx(1.2e-4 * 128 * tokens)
    assert "That is an inference" in log and "Using the fused loss" in log and "no eval_dataset" in log
    assert history_column(tmp_path, "competence") == pytest.approx([3 / 7, 6 / 7, 1])


def test_the_history_has_the_same_columns_as_under_fairseq(tmp_path, default_run):
    trainer = trained(tmp_path, tiny_model(), max_steps=8, eval_strategy="epoch")
    rows, theirs = history(tmp_path), history(default_run[0])[0]
    assert {key for key in theirs if not key.startswith("valid_")} | {"valid_cl", "valid_loss"} == set(rows[0])
    assert set(rows[0]["settings"]) == set(theirs["settings"])
    assert [(row["epoch"], row["num_updates"], row["finished"]) for row in rows] == [
        (1, 3, False),
        (2, 6, False),
        (3, 8, True),
    ]
    assert history_column(tmp_path, "valid_loss") == logged(trainer, "eval_loss")
    assert logged(trainer, "competence") == [0, 0, 0.5, 0.5, 0.5, 1, 1, 1]
    assert logged(trainer, "mean_weight")[-3:] == [1, 1, 1] != logged(trainer, "mean_weight")[2:5]


def test_the_papers_schedule_reads_a_pilot(tmp_path):
    # Longer prompts and responses make a gap.
    valid = [{key: value + value[1:] * 3 for key, value in row.items()} for row in examples(4, seed=1)]
    trained(tmp_path / "pilot", tiny_model(), valid=valid, ccl_schedule="off", num_train_epochs=5)
    assert set(history_column(tmp_path / "pilot", "competence")) == {None}
    trained(tmp_path / "ccl", tiny_model(), valid=valid, ccl_t_max=tmp_path / "pilot", num_train_epochs=5)
    t_max = history_column(tmp_path / "pilot", "gap")[3]
    assert history_column(tmp_path / "ccl", "competence") == [
        min(1, gap / t_max) for gap in history_column(tmp_path / "ccl", "gap")
    ]


def test_a_brief_run_is_prescored_and_updated_within_its_epoch(tmp_path):
    trainer = trained(tmp_path, tiny_model(), train=20, num_train_epochs=1)
    assert history_column(tmp_path, "num_updates") == [1, 2, 3, 4, 5] and set(history_column(tmp_path, "scored")) == {
        20
    }
    assert logged(trainer, "mean_weight")[0] != 1


def test_probing_leaves_training_as_it_was(tmp_path):
    settings = {"ccl_schedule": "off", "ccl_view": "dropout", "num_train_epochs": 2}
    probed = trained(tmp_path, tiny_model("gpt2"), ccl_interval=1, ccl_prescore="yes", **settings)
    assert_same_weights(probed, trained(tmp_path, tiny_model("gpt2"), valid=None, **settings), 0)


def test_a_model_that_does_not_learn_has_the_same_valid_cl_each_time(tmp_path):
    trained(tmp_path, tiny_model("t5"), ccl_view="dropout", learning_rate=0)
    (valid_cl,) = set(history_column(tmp_path, "valid_cl"))
    assert valid_cl > 0 and len(set(history_column(tmp_path, "train_cl"))) == 3


def test_loras_dropout_is_a_view_once_the_adapter_has_moved(tmp_path, caplog):
    model = with_lora(tiny_model(), lora_dropout=0.3)
    trained(
        tmp_path, model, train=24, num_train_epochs=1, ccl_view="dropout", warmup_steps=1, lr_scheduler_type="linear"
    )
    assert history_column(tmp_path, "scored") == [0, 24, 24, 24, 24]  # the first update has a learning rate of 0
    assert history_column(tmp_path, "mean_weight")[1] != 1 and "prescoring waits" in caplog.text


def test_difficulty_by_length_counts_the_prompts_tokens(tmp_path):
    trained(tmp_path, tiny_model(), ccl_difficulty="length", ccl_normalize="max", num_train_epochs=2)
    lengths = [row["labels"].count(-100) for row in examples(10)]
    assert history_column(tmp_path, "difficulty_quantiles")[0][-1] == pytest.approx(1 - min(lengths) / max(lengths))


def test_a_run_stopped_early_ends_its_history_and_warns(tmp_path, caplog):
    class Stop(TrainerCallback):
        def on_evaluate(self, args, state, control, **_):
            control.should_training_stop = True

    keywords = {"callbacks": [Stop()]}
    trainer = trained(tmp_path, tiny_model(), keywords=keywords, eval_strategy="steps", eval_steps=4)
    last = history(tmp_path)[-1]
    assert (last["num_updates"], last["finished"], [last["valid_loss"]]) == (4, True, logged(trainer, "eval_loss"))
    assert "the unbiased stage never ran" in caplog.text


def test_extra_columns_and_several_validation_sets_leave_training_the_same(tmp_path):
    from datasets import Dataset

    train = Dataset.from_list([{**row, "note": "text", "length": len(row["labels"])} for row in examples(10)])
    settings = {"train_sampling_strategy": "group_by_length", "eval_strategy": "epoch"}
    ours = trained(tmp_path / "a", tiny_model(), train=train, valid={"dev": train, "other": examples(2)}, **settings)
    assert_same_weights(ours, trained(tmp_path / "b", tiny_model(), dataloader_num_workers=1, **settings), 0)
    assert history_column(tmp_path / "a", "valid_loss") == logged(ours, "eval_dev_loss")


def test_the_text_mask_reaches_no_collator(tmp_path):
    from datasets import Dataset

    data = Dataset.from_list([{**row, "ccl_text_mask": [True] * len(row["labels"])} for row in examples(10)])
    settings = {"remove_unused_columns": False, "eval_strategy": "epoch"}
    ours = trained(tmp_path, tiny_model(), train=data, valid=data, **settings)
    plain = trained(tmp_path, tiny_model(), valid=examples(10), **settings)
    assert logged(ours, "eval_loss") == logged(plain, "eval_loss")


def test_settings_come_from_the_command_line_and_keywords_win(tmp_path):
    flags = ["--output_dir", str(tmp_path), "--use_cpu", "--ccl_t_max", "0.5", "--ccl-alpha", "2", "--ccl_plain_loss"]
    (args,) = HfArgumentParser(CCLTrainingArguments).parse_args_into_dataclasses(flags)
    settings = CCLTrainer(tiny_model(), args, ccl_alpha=3).ccl_settings
    assert (settings.ccl_t_max, settings.ccl_alpha, settings.ccl_plain_loss) == ("0.5", 3, True)
    assert json.loads(args.to_json_string())["ccl_alpha"] == 2


def test_the_seq2seq_trainer_generates_when_it_evaluates(tmp_path):
    model, data = tiny_model("t5"), examples(6, causal=False)
    args = Seq2SeqTrainingArguments(tmp_path, use_cpu=True, predict_with_generate=True, eval_strategy="epoch")
    trainer = CCLSeq2SeqTrainer(
        model,
        args,
        DataCollatorForSeq2Seq(tiny_tokenizer("t5"), model),
        data,
        data,
        compute_metrics=lambda output: {"dimensions": output.predictions.ndim, "bleu": 7.5, "chrf": 30},
        ccl_view="dropout",
    )
    trainer.train()
    assert logged(trainer, "eval_dimensions") == [2, 2, 2] and min(history_column(tmp_path, "valid_cl")) > 0
    assert history_column(tmp_path, "valid_bleu") == [7.5] * 3 and history_column(tmp_path, "valid_chrf") == [30] * 3


@pytest.mark.parametrize("for_flash_attention", [False, True])
def test_packed_examples_keep_their_own_weights(for_flash_attention, tmp_path):
    pack = DataCollatorWithFlattening(
        return_position_ids=not for_flash_attention, return_flash_attn_kwargs=for_flash_attention
    )
    settings = {"train": 9, "max_steps": 4, "ccl_prescore": "yes"}  # the last batch has one example
    padded = trained(tmp_path / "padded", tiny_model(), **settings)
    packed = trained(tmp_path / "packed", tiny_model(), **settings, **with_collator(pack))
    assert_same_weights(packed, padded)
    weights = history_column(tmp_path / "packed", "weight_quantiles")[0]
    assert (
        weights == pytest.approx(history_column(tmp_path / "padded", "weight_quantiles")[0])
        and weights[0] < weights[-1]
    )


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(examples(10))


def with_collator(collate):
    return {"keywords": {"data_collator": collate}}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ccl_view": "dropout"}, "The model has no dropout"),
        ({"ccl_view": "blur"}, "--ccl-view must be one of substitution, dropout"),
        ({"ccl_substitution_prob": 0}, "between 0 and 1"),
        ({"ccl_difficulty": "frames"}, "no frames to measure"),
        ({"ccl_t_max": 0.5, "valid": None}, "give an eval_dataset"),
        ({"ccl_schedule": "gap"}, "needs --ccl-t-max"),
        ({"train": Stream(), "max_steps": 2}, "Iterable data"),
        ({"train": 3, "dataloader_drop_last": True, "max_steps": 2}, "gives no batch"),
        ({"valid": Stream()}, "Iterable data"),
        ({"keywords": {"compute_loss_func": print}}, "compute_loss_func"),
        (with_collator(lambda rows: DataCollatorWithFlattening()(rows[::-1])), "in a way that cannot be undone"),
        (
            {"train": [{"input_ids": [1, 8, 9]}]}
            | with_collator(DataCollatorForLanguageModeling(tiny_tokenizer(), False)),
            "No example has a prompt token",
        ),
        ({"train": [{"input_ids": [1, 8], "labels": [-100, -100]}]}, "nothing to learn"),
        ({"train": [{"input_ids": [1, 8]}]}, "make the collator give labels"),
        ({"train": [{"input_ids": [1, 8], "labels": [-100, 8], "ccl_text_mask": [1]}]}, "2 input_ids and 1 in"),
    ],
)
def test_unsupported_settings_and_data_are_refused_before_training(settings, message, tmp_path):
    with pytest.raises(CCLError, match=message):
        make_trainer(tmp_path, tiny_model(), **settings).train()
    assert not (tmp_path / "ccl_history.jsonl").exists()
