"""A checkpoint or tuned model is refused with other data, another tokeniser or another base model."""

import json
import random
import shutil

import pytest
import torch
from fairseq_runs import ccl, ccl_refusal
from llm_runs import (
    CHAT_TEMPLATE,
    alpaca_records,
    examples,
    make_trainer,
    tiny_model,
    tiny_tokenizer,
    trained,
    with_lora,
    write_records,
    write_tiny_model,
)
from transformers import DataCollatorForSeq2Seq

from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.records import validation_split

SAVING = {"save_strategy": "steps", "save_steps": 1, "max_steps": 2, "ccl_duration": 2}
ROWS = examples(70)  # more than are read at a time


class Augmented:
    """A dataset that now and then changes a token, by a generator that no seed of the Trainer's reaches."""

    def __init__(self, rows, columns, chance, seed):
        self.rows, self.columns, self.chance, self.draw = rows, columns, chance, random.Random(seed)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = {key: list(value) for key, value in self.rows[index].items()}
        for column in self.columns:
            if self.draw.random() < self.chance:
                row[column][-2] = self.draw.randrange(5, 261)
        return row


def corrupting_collator(**padding):
    def collate(rows):
        batch = DataCollatorForSeq2Seq(tiny_tokenizer(), **padding)(rows)
        for key in ("input_ids", "labels"):
            noise = torch.randint_like(batch[key], 5, 261)
            batch[key] = batch[key].where((batch[key] < 5) | (noise > 100), noise)
        return batch

    return {"keywords": {"data_collator": collate}}


def padding_on_the_left_with_no_mask(rows):
    tokenizer = tiny_tokenizer()
    tokenizer.padding_side = "left"
    batch = DataCollatorForSeq2Seq(tokenizer, pad_to_multiple_of=32)(rows)
    return {key: batch[key] for key in ("input_ids", "labels")}


def swap_two_tokens(folder):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def resume_training(folder, **settings):
    return trained(folder, tiny_model(), resume=folder / "checkpoint-1", **SAVING | {"train": ROWS} | settings)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    """The folder of a short Trainer run with checkpoints."""
    folder = tmp_path_factory.mktemp("first")
    trained(folder, tiny_model(), train=ROWS, **SAVING)
    return folder


@pytest.fixture
def run(first_run, tmp_path):
    """A copy of `first_run`, which the test may change."""
    return shutil.copytree(first_run, tmp_path / "run")


@pytest.mark.parametrize(
    ("train", "message"),
    [
        (examples(70, seed=5), "70 of 70 examples have other input_ids"),
        ([*ROWS[:68], ROWS[69], ROWS[68]], "2 of 70 examples have other input_ids, the first at index 68"),
        ([*ROWS[:69], {**ROWS[69], "labels": ROWS[69]["input_ids"]}], "1 of 70 examples have other labels"),
        (Augmented(examples(70, seed=5), ["input_ids"], 0.5, 0), "examples have other labels"),
    ],
    ids=["other", "reordered", "relabelled", "other and augmented"],
)
def test_another_training_set_is_refused(train, message, run):
    history = (run / "ccl_history.jsonl").read_bytes()
    with pytest.raises(CCLError, match=message):
        resume_training(run, train=train)
    assert (run / "ccl_history.jsonl").read_bytes() == history


def test_the_same_set_resumes_however_it_is_held_and_padded(run, caplog):
    from datasets import Dataset

    grown = tiny_tokenizer()
    grown.add_tokens(["<new>"])
    for settings in (
        {"train": Dataset.from_list([{**row, "note": "new"} for row in ROWS])},
        {"keywords": {"data_collator": padding_on_the_left_with_no_mask}},
        {"keywords": {"processing_class": grown}},
        {"keywords": {"processing_class": None}},
    ):
        assert resume_training(run, **settings).state.global_step == 2
    assert "steady parts" not in caplog.text


@pytest.mark.parametrize("chance", [0.02, 1])
def test_a_set_that_augments_resumes(chance, tmp_path, caplog):
    trained(tmp_path, tiny_model(), train=Augmented(ROWS, ["input_ids", "labels"], chance, 0), **SAVING)
    assert resume_training(tmp_path, train=Augmented(ROWS, ["input_ids", "labels"], chance, 1)).state.global_step == 2
    assert "only its steady parts were compared" in caplog.text


def test_a_random_collator_does_not_hide_a_reordered_training_set(tmp_path):
    trained(tmp_path, tiny_model(), train=ROWS, **SAVING, **corrupting_collator())
    assert resume_training(tmp_path, **corrupting_collator(pad_to_multiple_of=32)).state.global_step == 2
    with pytest.raises(CCLError, match="examples have other tokens"):
        resume_training(tmp_path, train=ROWS[::-1], **corrupting_collator())


def test_another_tokeniser_is_refused(run):
    swap_two_tokens(run / "checkpoint-2")
    other = type(tiny_tokenizer()).from_pretrained(run / "checkpoint-2")
    with pytest.raises(CCLError, match="another tokeniser"):
        resume_training(run, keywords={"processing_class": other})


def test_the_record_has_a_version_and_may_be_absent_or_waived(run):
    trainer = make_trainer(run, tiny_model(), train=ROWS[::-1], **SAVING)
    trainer.check_resumed_data = False
    assert trainer.train(resume_from_checkpoint=str(run / "checkpoint-1")).global_step == 2
    path = run / "checkpoint-1/curriculum.pt"
    state = torch.load(path, weights_only=True)
    torch.save({**state, "data": {"format": 2}}, path)
    with pytest.raises(CCLError, match="record of its data has format 2"):
        resume_training(run)
    del state["data"]
    torch.save(state, path)
    assert resume_training(run, train=ROWS[::-1]).state.global_step == 2


def test_another_difficulty_file_is_refused_and_a_lost_one_is_not_needed(tmp_path, caplog):
    file = tmp_path / "scores"
    settings = {"train": 3, "ccl_difficulty_file": str(file)}
    file.write_text("1\n2\n3\n")
    trained(tmp_path, tiny_model(), **SAVING, **settings)
    file.write_text("1\n3\n2\n")
    with pytest.raises(CCLError, match="other difficulties than"):
        resume_training(tmp_path, **settings)
    file.write_text("10.0\r\n20\r\n30")
    resume_training(tmp_path, **settings)
    file.unlink()
    resume_training(tmp_path, **settings)
    assert "goes on with the difficulties in its checkpoint" in caplog.text


def test_the_trainers_adapters_resume_on_their_own_base_only(tmp_path):
    trained(tmp_path, with_lora(tiny_model()), **SAVING)
    trained(tmp_path, with_lora(tiny_model().bfloat16()), resume=tmp_path / "checkpoint-1", **SAVING)
    with pytest.raises(CCLError, match="another base model"):
        trained(tmp_path, with_lora(tiny_model(initializer_range=0.1)), resume=tmp_path / "checkpoint-1", **SAVING)


def test_a_learning_rate_that_the_checkpoint_overrules_is_named(run, caplog):
    resume_training(run)
    assert "no effect" not in caplog.text
    resume_training(run, learning_rate=0.5)
    assert "its checkpoint's learning_rate" in caplog.text


@pytest.fixture
def tune(tmp_path):
    """Tune LoRA adapters on German to English, into `run`, and return the command."""
    pairs = [{"translation": {"de": de, "en": en}} for de, en in [("rot", "red"), ("Hund", "dog"), ("zwei", "two")]]
    command = ["finetune", "--model", write_tiny_model(tmp_path / "base"), "--output_dir", tmp_path / "run"]
    command += ["--data", write_records(tmp_path / "pairs.jsonl", pairs), "-l", "de-en", "--max_steps", 1]
    ccl(*command, "--lora_rank", 2, "--single_view")
    return [*command, "--lora_rank", 2, "--single_view"]


def generate_args(model, *flags):
    return "generate", "--model", model, "--prompt", "rot", "--max_new_tokens", 1, *flags


def test_a_tuned_model_with_another_tokeniser_is_refused(tune, tmp_path):
    scoring = ["--split", "test", "--data", tmp_path / "pairs.jsonl"]
    for model in (tmp_path / "run", tmp_path / "run/checkpoint-1"):
        swap_two_tokens(model)
        for command in (generate_args(model), ["difficulty", model, *scoring]):
            assert "was tuned with another tokeniser" in ccl_refusal(*command)


def test_a_tokeniser_with_more_tokens_than_its_model_is_refused(tmp_path):
    model = write_tiny_model(tmp_path / "model", vocab_size=100)
    data = write_records(tmp_path / "data", alpaca_records(3))
    for command in (
        generate_args(model),
        ["finetune", "--model", model, "--data", data, "--output_dir", tmp_path / "run"],
    ):
        assert "its model has 100 tokens" in ccl_refusal(*command)


def test_another_direction_or_template_is_named(tune, tmp_path, caplog):
    run = tmp_path / "run"
    ccl(*generate_args(run, "-l", "de-en"))
    assert "was tuned" not in caplog.text
    ccl(*generate_args(run))
    ccl("difficulty", run, "--split", "test", "--data", tmp_path / "pairs.jsonl", "-l", "en-de", "--draws", 1)
    for task in ("instructions", "English to German"):
        assert f"was tuned on German to English, and not on {task}" in caplog.text
    (run / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    ccl(*generate_args(run))
    assert "was tuned with another chat template" in caplog.text


def test_adapters_on_another_base_are_refused(tune, tmp_path):
    write_tiny_model(tmp_path / "base", initializer_range=0.1)
    for command in (tune, generate_args(tmp_path / "run/checkpoint-1")):
        assert "were tuned on other weights" in ccl_refusal(*command)


def test_a_resumed_run_keeps_its_own_validation_records(tune, tmp_path, monkeypatch):
    description = tmp_path / "run/ccl_finetune.json"
    (held,) = json.loads(description.read_text())["held_out_records"]
    monkeypatch.setattr(validation_split, "_choose_groups", lambda *_, **__: {held % 3 + 1})  # another release's rule
    ccl(*tune, "--max_steps", 2)
    assert json.loads(description.read_text())["held_out_records"] == [held]


def test_a_checkpoint_of_another_run_is_refused_in_a_new_folder_too(tune, tmp_path):
    elsewhere = ["--output_dir", tmp_path / "new", "--resume_from_checkpoint", tmp_path / "run/checkpoint-1"]
    assert "another set of training data" in ccl_refusal(*tune, *elsewhere, "-l", "en-de")
    assert "another weight_decay: 0.0" in ccl_refusal(*tune, "--weight_decay", 0.1)
