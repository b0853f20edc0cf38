"""`ccl finetune` and `ccl generate`, as a user runs them."""

import json
import shutil

import pytest
import torch
from fairseq_runs import ccl, ccl_refusal, history
from llm_runs import alpaca_records, assert_same_weights, tiny_model, with_lora, write_records, write_tiny_model
from report_files import numbers, read_tsv
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer, BertConfig

from ccl_fairseq.evaluation.runs import read_run

PAIRS = [{"translation": {"de": de, "en": en}} for de, en in [("rot", "red"), ("Hund", "dog"), ("zwei", "two")]]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    """The folder of a tiny, untuned language model."""
    return write_tiny_model(tmp_path_factory.mktemp("base"), hidden_size=32, initializer_range=0.05)


@pytest.fixture(scope="module")
def records(tmp_path_factory):
    """A file of 20 Alpaca records."""
    return write_records(tmp_path_factory.mktemp("records") / "my data.jsonl", alpaca_records(20))


@pytest.fixture(scope="module")
def tuned(base, records, tmp_path_factory):
    """A model that `ccl finetune` tuned with its defaults. Tests must not change its folder."""
    folder = tmp_path_factory.mktemp("tuned") / "my run"
    ccl(*finetune_args(base, records, folder))
    return folder


@pytest.fixture(scope="module")
def translator(base, tmp_path_factory):
    """A language model that is tuned until it knows three sentence pairs by heart."""
    folder = tmp_path_factory.mktemp("translator")
    pairs = write_records(folder / "pairs.jsonl", PAIRS)
    flags = ["--valid", pairs, "--per_device_train_batch_size", 6, "--max_steps", 250, "--learning_rate", 0.01]
    ccl(
        *finetune_args(
            base, pairs, folder / "run", *flags, "--eval_strategy", "no", "--save_steps", 250, "--single_view"
        )
    )
    return folder


def finetune_args(model, data, folder, *flags):
    return "finetune", "--model", model, "--data", data, "--output_dir", folder, *flags


def load_causal_model(folder):
    return AutoModelForCausalLM.from_pretrained(folder)


def validation_losses(folder):
    log = json.loads((folder / "trainer_state.json").read_text())["log_history"]
    return [entry["eval_loss"] for entry in log if "eval_loss" in entry]


def loss_by_hand(folder, records):
    """Compute the saved model's loss on the responses alone, with its saved prompt and none of our code."""
    model, tokenizer, losses = load_causal_model(folder), AutoTokenizer.from_pretrained(folder), []
    for record in records:
        message = {"role": "user", "content": record["instruction"], "input": record["input"]}
        prompt = tokenizer.apply_chat_template([message], add_generation_prompt=True).input_ids
        response = tokenizer(record["output"] + "</s>", add_special_tokens=False).input_ids
        losses.append(
            model(torch.tensor([prompt + response]), labels=torch.tensor([[-100] * len(prompt) + response])).loss
        )
    return torch.stack(losses).mean().item()


def read_held_out_records(folder):
    numbers = json.loads((folder / "ccl_finetune.json").read_text())["held_out_records"]
    return [alpaca_records(20)[number - 1] for number in numbers]


def test_the_defaults_tune_a_model_that_loads_as_any_other(tuned):
    losses = validation_losses(tuned)
    assert len(read_held_out_records(tuned)) == 2 and losses == sorted(losses, reverse=True) and len(losses) == 4
    assert losses[-1] == pytest.approx(loss_by_hand(tuned, read_held_out_records(tuned)), rel=1e-5)
    assert [(row["num_updates"], row["scored"]) for row in history(tuned)] == [(3, 18), (6, 18), (9, 18)]
    assert load_causal_model(tuned).config.use_cache and not list(tuned.glob(".*"))


def test_the_same_command_resumes_past_a_torn_checkpoint(base, records, tuned, tmp_path, caplog):
    copy = shutil.copytree(tuned, tmp_path / "copy")
    (copy / "config.json").unlink()
    (copy / "checkpoint-9/trainer_state.json").write_text('{"global_st')
    ccl(*finetune_args(base, records, copy))
    assert "checkpoint-6" in caplog.text and history(copy) == history(tuned)
    assert_same_weights(load_causal_model(copy), load_causal_model(tuned), 0)
    written = (copy / "model.safetensors").stat().st_mtime_ns
    ccl(*finetune_args(base, records, copy))
    assert (copy / "model.safetensors").stat().st_mtime_ns == written and history(copy) == history(tuned)


def test_another_run_is_not_written_over(base, records, tuned, tmp_path):
    other = write_records(tmp_path / "other.jsonl", alpaca_records(20, seed=1))
    assert "another set of training data" in ccl_refusal(*finetune_args(base, other, tuned))
    assert "learning_rate: 5e-05, and this command has 0.1" in ccl_refusal(
        *finetune_args(base, records, tuned, "--learning_rate", 0.1)
    )
    assert "ccl_schedule: None" in ccl_refusal(*finetune_args(base, records, tuned, "--ccl_schedule", "off"))
    with_lora(load_causal_model(base)).save_pretrained(tmp_path / "adapter")
    for folder in (base, tmp_path / "adapter"):
        chosen = ["--resume_from_checkpoint", tuned / "checkpoint-6"]
        assert "did not write" in ccl_refusal(*finetune_args(base, records, folder, *chosen))


@pytest.mark.parametrize("name", ["vocab.json", "model.safetensors", "checkpoint-1/notes"])
def test_a_users_file_that_the_run_would_replace_is_refused(name, base, records, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    assert (
        "did not write" in ccl_refusal(*finetune_args(base, records, tmp_path))
        and (tmp_path / name).read_text() == "mine"
    )


def test_training_again_from_a_chosen_checkpoint_replaces_the_model(base, records, tuned, tmp_path):
    copy = shutil.copytree(tuned, tmp_path / "copy")
    ccl(*finetune_args(base, records, copy, "--resume_from_checkpoint", copy / "checkpoint-6", "--max_grad_norm", 0.01))
    assert_same_weights(load_causal_model(copy), load_causal_model(copy / "checkpoint-9"), 0)
    assert not torch.equal(load_causal_model(copy).lm_head.weight, load_causal_model(tuned).lm_head.weight)


def test_a_models_own_decoding_defaults_neither_apply_nor_stop_its_saving(base, records, tmp_path, capsys):
    copy = shutil.copytree(base, tmp_path / "copy")
    defaults = {"temperature": 0.9, "repetition_penalty": 9.0, "eos_token_id": 2}
    (copy / "generation_config.json").write_text(json.dumps(defaults))
    for model in (base, copy):
        ccl("generate", "--model", model, "--prompt", "a", "--max_new_tokens", 30, "--json")
    first, second, _ = capsys.readouterr().out.split("\n")
    ccl(*finetune_args(copy, records, tmp_path / "run", "--max_steps", 1))
    assert first == second and load_causal_model(tmp_path / "run").generation_config.eos_token_id == [2]


def test_what_is_no_language_model_is_refused(base, records, tmp_path):
    BertConfig().save_pretrained(tmp_path / "bert")
    assert "an encoder alone" in ccl_refusal(*finetune_args(tmp_path / "bert", records, tmp_path / "run"))
    tiny_model("gpt2").save_pretrained(tmp_path / "gpt2")
    assert "holds no tokeniser" in ccl_refusal(*finetune_args(tmp_path / "gpt2", records, tmp_path / "run"))
    (shutil.copytree(base, tmp_path / "torn") / "model.safetensors").write_bytes(b"torn")
    assert "Cannot load the model" in ccl_refusal(*finetune_args(tmp_path / "torn", records, tmp_path / "run"))


def test_lora_is_merged_and_its_checkpoints_generate(base, records, tmp_path, capsys):
    flags = ["--lora-rank", 2, "--ccl-view", "dropout", "--learning_rate", 0.01, "--gradient_checkpointing"]
    ccl(*finetune_args(base, records, tmp_path, *flags, "--num_train_epochs", 2))
    before, *_, after = validation_losses(tmp_path)
    assert before > after == pytest.approx(loss_by_hand(tmp_path, read_held_out_records(tmp_path)), rel=1e-4)
    assert not list(tmp_path.glob("adapter*"))
    capsys.readouterr()
    for model in (tmp_path, tmp_path / "checkpoint-6"):
        ccl("generate", "--model", model, "--prompt", "Reverse.", "--max_new_tokens", 9, "--json")
    merged, adapter = capsys.readouterr().out.split("\n")[:2]
    assert merged == adapter
    ccl(*finetune_args(tmp_path / "checkpoint-6", records, tmp_path / "again", "--lora_rank", 2, "--max_steps", 1))
    assert validation_losses(tmp_path / "again")[0] == pytest.approx(after, rel=1e-4)


def test_an_encoder_decoder_model(records, tmp_path):
    ccl(*finetune_args(write_tiny_model(tmp_path / "t5", "t5"), records, tmp_path / "run", "--max_steps", 2))
    assert AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "run").config.is_encoder_decoder
    ccl("generate", "--model", tmp_path / "run", "--data", records, "--max-new-tokens", 3, "--out", tmp_path / "out")
    assert (tmp_path / "out").read_bytes().count(b"\n") == 20 and history(tmp_path / "run")[-1]["valid_cl"] > 0


def test_a_difficulty_file_has_a_number_for_each_record(base, tmp_path):
    (tmp_path / "scores").write_text("".join(f"{number}\n" for number in range(1, 21)))
    pairs = write_records(tmp_path / "pairs.jsonl", (PAIRS * 7)[:20])
    flags = ["--ccl-difficulty-file", tmp_path / "scores", "--max_steps", 1]
    ccl(*finetune_args(base, pairs, tmp_path / "run", *flags))
    held = json.loads((tmp_path / "run/ccl_finetune.json").read_text())["held_out_records"]
    kept = [number for number in range(1, 21) if number not in held for _ in range(2)]
    curriculum = torch.load(tmp_path / "run/checkpoint-1/curriculum.pt", weights_only=True)["curriculum"]
    assert (curriculum["fixed"] * 20).round().tolist() == kept
    (tmp_path / "scores").write_text("1\n2\n")
    assert "has 2 numbers and the training set has 20" in ccl_refusal(
        *finetune_args(base, pairs, tmp_path / "new", *flags)
    )


def test_truncation_and_empty_texts_are_reported(base, records, tmp_path, caplog):
    data = [*alpaca_records(1), {"instruction": "Go on.", "output": "a" * 200}, {"instruction": "Hush.", "output": ""}]
    flags = ["--valid", records, "--max_length", 300, "--max_steps", 1, "--single_view"]
    ccl(*finetune_args(base, write_records(tmp_path / "data", data), tmp_path / "run", *flags))
    assert "1 of 3 examples were truncated to --max_length 300 (record 2), and lost 0 prompt" in caplog.text
    assert "an empty text is kept as it is in record 3" in caplog.text
    assert not (tmp_path / "run/ccl_history.jsonl").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--num_epochs", 2], "unrecognized arguments: --num_epochs 2"),
        (["--learning_rate", "fast"], "invalid float value"),
        (["--per_device_train_batch_size", 0], "must lie between 1 and"),
        (["--learning_rate", -1], "cannot start: Invalid learning rate"),
        (["--report_to", "tensorbored"], "tensorbored"),
        (["--metric_for_best_model", "bleu"], "the only metric"),
        (["--dataloader_drop_last", "--per_device_eval_batch_size", 8], "would drop all 2 validation"),
        (["--single_view", "--ccl_alpha", 1], "would ignore --ccl_alpha"),
        (["--lora_dropout", 0.1], "need --lora_rank"),
        (["--ccl_view", "dropout"], "has no dropout"),
        (["--ccl_schedule", "fast"], "must be one of"),
        (["--template", "chat"], "has no chat template"),
        (["--max_length", 9000], "more than the 8192 positions"),
        (["--max_length", 20], "record 1: its template alone fills"),
        (["--valid", "missing.json"], "Cannot read missing.json"),
        (["--model", "./missing"], "Cannot load the model ./missing"),
        (["--resume_from_checkpoint", "missing"], "not a whole checkpoint"),
    ],
)
def test_refusals(flags, message, base, records, tmp_path):
    assert message in ccl_refusal(*finetune_args(base, records, tmp_path / "run", *flags))
    assert not list(tmp_path.glob("run/*.safetensors"))


def test_translations_of_records_are_scored(translator, tmp_path, capsys):
    out, references = tmp_path / "out.de", tmp_path / "references.de"
    flags = ["-l", "en-de", "--out", out, "--references", references, "--beam", 2]
    ccl("generate", "--model", translator / "run", "--data", translator / "pairs.jsonl", *flags)
    assert out.read_text() == references.read_text() == "rot\nHund\nzwei\n"
    capsys.readouterr()
    ccl("score", out, "--ref", references, "-l", "en-de", "--json")
    assert json.loads(capsys.readouterr().out)[0]["chrf"] == 100


@pytest.mark.parametrize("batch_size", [1, 8])
def test_plain_text_keeps_its_order_and_its_empty_lines(batch_size, translator, tmp_path, capsys):
    (tmp_path / "source").write_bytes(b"\xef\xbb\xbfrot\r\n\r\nzwei\r\nHund")
    flags = ["-l", "de-en", "--batch_size", batch_size]
    ccl("generate", "--model", translator / "run/checkpoint-250", "--data", tmp_path / "source", *flags)
    assert capsys.readouterr().out == "red\n\ntwo\nDog\n"  # a label keeps its capital


def test_sampling_follows_the_seed_and_cut_answers_are_reported(base, capsys, caplog):
    for seed in (1, 1, 2):
        flags = ["--temperature", 1, "--seed", seed, "--max_new_tokens", 12]
        ccl("generate", "--model", base, "--prompt", "Hello", *flags)
    first, again, other, _ = capsys.readouterr().out.split("\n")
    assert first == again != other and "1 of 1 answers were cut off at --max_new_tokens 12" in caplog.text


def test_generation_refusals(base, translator, tmp_path):
    def refusal(*flags):
        return ccl_refusal("generate", "--model", base, *flags)

    pairs = translator / "pairs.jsonl"
    assert "give -l" in refusal("--data", pairs)
    assert "name it .json" in refusal("--data", shutil.copy(pairs, tmp_path / "pairs.txt"))
    assert "input 1 has none" in refusal("--prompt", "a", "--references", tmp_path / "references")
    assert "different files" in refusal("--data", pairs, "--out", pairs)
    assert "a folder that exists" in refusal("--prompt", "a", "--out", tmp_path / "missing/out")
    assert "record 2: its" in refusal("--prompt", "a", "--prompt", "a" * 8000, "--out", tmp_path / "out")
    assert "holds no config.json" in refusal("--prompt", "a", "--model", tmp_path)
    assert not (tmp_path / "out").exists()


def test_difficulty_scores_the_runs_own_splits(tuned, records, base, tmp_path):
    def rows(model, split, *flags):
        ccl("difficulty", model, "--data", records, "--split", split, "--out", tmp_path / "table.tsv", *flags)
        return read_tsv(tmp_path / "table.tsv")

    valid, train = rows(tuned, "valid", "--draws", 1), rows(tuned, "train")
    assert sum(numbers(valid, "cl")) / len(valid) == pytest.approx(history(tuned)[-1]["valid_cl"], rel=1e-3)
    assert sorted(numbers(valid + train, "line")) == list(range(1, 21))
    assert all(row["target"] == alpaca_records(20)[int(row["line"]) - 1]["output"] for row in train)
    by_epoch = [row["train_cl"] for row in history(tuned)]
    assert min(by_epoch) / 2 < sum(numbers(train, "run_mean_cl")) / len(train) < max(by_epoch) * 2
    assert len(rows(base, "test", "--draws", 1)) == 20
    command = ["difficulty", tuned, "--out", tmp_path / "table.tsv", "--data"]
    assert "views are the same" in ccl_refusal(*command, records, "--split", "test", "--criterion", "ccl_dropout")
    other = write_records(tmp_path / "other.jsonl", alpaca_records(20, seed=1))
    assert "run's own file" in ccl_refusal(*command, other, "--split", "train")


def test_the_report_has_every_evaluation_of_a_run_and_of_a_baseline(tuned, translator):
    for folder in (tuned, translator / "run"):
        assert [row["valid_loss"] for row in read_run(folder, "").validations] == validation_losses(folder)
