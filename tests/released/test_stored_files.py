"""What a released commit stored opens, resumes and is reported on; and its runs come out the same today."""

import json

import h5py
import pytest
import torch
from fairseq_runs import PLUGIN, ccl, history, on_the_fork, run
from released_runs import (
    BENCHMARK,
    END,
    FAIRSEQ_RUNS,
    FINETUNE,
    STOP,
    TRAINER_RUNS,
    TRAINER_STOP,
    assert_same_figures,
    train_fairseq,
    train_trainer,
)
from report_files import Page, read_tsv

from ccl_fairseq.core.history import read_history, read_validations


@on_the_fork
@pytest.mark.parametrize("name", FAIRSEQ_RUNS)
@pytest.mark.parametrize(("save_dir", "done"), [("new", 0), ("runs", STOP)], ids=["from the start", "resumed"])
def test_a_fairseq_run_equals_the_released_one(name, save_dir, done, files, unbroken):
    assert_same_figures(train_fairseq(name, files, f"{save_dir}/{name}", END), unbroken[name], done)


@pytest.mark.parametrize("name", TRAINER_RUNS)
def test_a_trainers_run_equals_the_released_one(name, tmp_path, unbroken):
    pytest.importorskip("peft")
    assert_same_figures(train_trainer(name, tmp_path), unbroken[name])


def test_a_trainers_checkpoint_resumes(files, unbroken):
    pytest.importorskip("peft")
    checkpoint = files / f"trainer/checkpoint-{TRAINER_STOP}"
    assert_same_figures(train_trainer("substitution", files / "trainer", resume=checkpoint), unbroken["substitution"])
    assert torch.load(checkpoint / "training_args.bin", weights_only=False).max_steps == 8


def test_a_tuned_folder_resumes_generates_and_is_scored(files, capsys):
    pytest.importorskip("peft")
    assert torch.load("tuned/training_args.bin", weights_only=False).ccl_duration == 3  # it names a class of ours
    ccl("difficulty", "tuned", "--split", "valid", "--data", "records.jsonl")
    assert len(read_tsv(files / "tuned/difficulty.valid.tsv")) == 2
    ccl("generate", "--model", "tuned", "--prompt", "Greet.", "--max_new_tokens", 3)
    ccl(*FINETUNE, "--max_steps", 4)
    assert [(row["num_updates"], row["finished"]) for row in history("tuned")][-2:] == [(3, False), (4, True)]


def test_a_checkpoint_decodes_as_it_did(files):
    flags = ["--path", "runs/text/checkpoint_last.pt", "--max-len-b", 5, "--post-process", "sentencepiece", "--cpu"]
    log = run("generate", "bin", "--user-dir", PLUGIN, *flags, cwd=files).ok().log
    ours, released = (
        sorted(line.split("\t")[::2] for line in text.splitlines() if line.startswith("D-"))
        for text in (log, (files / "test.txt").read_text())
    )
    assert ours == released and len(ours) == 6


@on_the_fork
def test_a_checkpoint_gives_the_same_difficulty_table(files):
    ccl("difficulty", "runs/text", "--split", "test", "--out", "again.tsv")
    for ours, released in zip(
        *map(read_tsv, (files / "again.tsv", files / "runs/text/difficulty.test.tsv")), strict=True
    ):
        assert (ours["target"], float(ours["cl"])) == (released["target"], pytest.approx(float(released["cl"]), 2e-3))


def test_histories_and_a_difficulty_table_are_reported_on(files):
    assert [row["num_updates"] for row in read_history(files / "runs/text")] == [4, 7, 8, STOP]
    assert [row["num_updates"] for row in read_validations(files / "runs/text")] == [7, STOP]
    scoring = ["--hyp", "test.txt", "--ref", "corpus/test.xx", "-l", "en-xx", "--buckets", 2]
    runs = ["runs/text", "runs/speech", "trainer"]
    ccl("report", *runs, "--out", "report.html", *scoring)
    assert [row[0] for row in Page(files / "report.html").table("Each run's best")[1:]] == runs
    assert read_tsv(files / "runs/text/difficulty.test.tsv")[0]["source"] in (files / "report.html").read_text()


def test_image_features_open_whole(files):
    from ccl_fairseq.data.images.feature_files import FeatureFiles

    images = FeatureFiles([files / "features.h5"]).open_split(files / "bin", "test", 6)
    with h5py.File("features.h5", locking=False) as file:
        assert file.attrs["ccl_format"] == 1
        assert [images.regions(row).features.tolist() for row in range(3)] == [
            file[name]["features"][:].tolist() for name in sorted(file)
        ]


def test_benchmark_resumes_from_saved_results(files):
    pytest.importorskip("lm_eval")
    before = json.loads((files / "scores/results.json").read_text())["tasks"]
    ccl(*BENCHMARK, "gsm8k", "alpaca_eval")
    after = json.loads((files / "scores/results.json").read_text())["tasks"]
    assert after["gsm8k"] == before["gsm8k"] and after["alpaca_eval"]["items"] == 1


def test_a_study_result_gives_its_run_and_its_score(files):
    from ccl_fairseq.workflows.compare.result_files import as_run, read_results, score_of

    ((name, result),) = read_results(files / "study").items()
    assert as_run(name, result).validations == read_validations(files / "runs/text")
    assert 0 <= score_of(result["test"]["best"]) < 100 and len(result["test"]["best"]["counts"]["length"]) == 6
