"""`ccl train`, `translate`, `export` and `compare` on a tiny model of each family."""

import csv
import itertools
import json
import logging
import math
import re
import shutil
import time
from pathlib import Path
from unittest.mock import Mock

import pytest
import soundfile
import torch
from fairseq_runs import ccl, ccl_refusal, history
from report_files import Page
from safetensors.torch import load_file
from translator_runs import tone
from untrained_models import cache, write_checkpoint  # noqa: F401

from ccl_fairseq import Translator
from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.llm.tuning import translator_tuning
from ccl_fairseq.workflows.compare import comparison as comparing
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train import pipeline, summary, transformers_backend

PAIRS = [("a dog", "Hund"), ("the bird", "Vogel"), ("sun", "so ja")]  # short, to be learned by heart in a moment
SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
QUICK = ["--beam", 1, "--device", "cpu", "--validations", 1]
BY_HEART = [*QUICK, "--method", "baseline", "--updates", 40, "--lr", 0.02, "--dropout", 0]


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def no_report(monkeypatch):
    """Skip writing the HTML report."""
    monkeypatch.setattr(pipeline, "write_report", lambda folder: None)


def corpus_of(rows, name="pairs.tsv"):
    """Write a corpus with the same rows in all three sets, and return the arguments that name it."""
    Path(name).write_text("".join("\t".join(row) + "\n" for row in rows))
    return [name, "--valid", name, "--test", name]


def cards_function(folder, monkeypatch):
    """Return the `translate` function that an export's model card shows, set to greedy search."""
    with monkeypatch.context() as patch:
        patch.chdir(folder)
        exec(
            re.search(r"```python\n(.*)```", Path("README.md").read_text(), re.DOTALL)[1].replace("=5", "=1"),
            names := {},
        )
    return names["translate"]


def read_tuned_weights(folder):
    return load_file(Path(folder, "model", "model.safetensors"))


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(
    ("name", "target"),
    [
        ("marian_multi", "de"),
        ("m2m100", "de"),
        ("nllb", "hch"),
        ("mbart", "de"),
        ("mbart50", "de"),
        ("t5", "de"),
    ],
)
def test_what_a_family_learns_survives_both_exports(name, target, published, monkeypatch):
    adding = ["--add-language", "hch_Latn=deu_Latn"] * (target == "hch")
    ccl(
        "train",
        *corpus_of(PAIRS),
        "-s",
        "en",
        "-t",
        target,
        "--from",
        published(name),
        *BY_HEART,
        *adding,
        "--out",
        "m",
    )
    record = ModelFolder(Path("m")).read_record()
    assert record["scores"][f"en-{target}"]["test"]["chrf"] == 100
    assert record["scores_before"] == {} if adding else record["scores_before"]["en-de"]["test"]["chrf"] < 30
    assert not list(Path("m/run").rglob("*.safetensors"))
    for form in ("transformers", "ctranslate2"):
        ccl("export", "m", "--to", form, "--out", form)
        assert Translator(form, beam=1).translate(["", *SOURCES]) == ["", *TARGETS]
        assert cards_function(form, monkeypatch)(SOURCES[1]) == TARGETS[1]
        assert not [path for path in Path(form).rglob("*.json") if str(published(name)) in path.read_text()]


@pytest.mark.usefixtures("no_report")
def test_whisper_learns_from_a_table_and_translates_files(published, monkeypatch, capsys):
    for index, (pitch, seconds) in enumerate([(300, 0.5), (900, 0.8), (2_700, 0.3), (300, 1.5)]):
        soundfile.write(f"{index}.wav", tone(pitch, seconds), 16_000)
    rows = [("file", "tgt_text"), *((f"{index}.wav", TARGETS[index % 3]) for index in range(4))]
    command = ["train", corpus_of(rows)[0], *corpus_of(rows[:4], "short.tsv")[1:], "-s", "qu", "-t", "de"]
    command += ["--audio-column", "file"]
    ccl(*command, "--from", published("whisper"), *BY_HEART, "--lr", 0.015, "--out", "m")
    with Path("m/findings.tsv").open() as file:
        (finding,) = [row for row in csv.DictReader(file, delimiter="\t") if row["action"] == "left out"]
    assert finding["line"] == "5" and "over the model's 1 seconds" in finding["finding"]
    for model in ("m", "transformers", "ctranslate2"):
        if model != "m":
            ccl("export", "m", "--to", model, "--out", model)
            assert cards_function(model, monkeypatch)(tone(900, 0.8)) == TARGETS[1]
        capsys.readouterr()
        ccl("translate", model, "2.wav", "0.wav", "--beam", 1)
        assert capsys.readouterr().out.splitlines() == [TARGETS[2], TARGETS[0]]
    Path("new.csv").write_text("audio,speaker\n1.wav,a\n")
    ccl("translate", "m", "new.csv", "--beam", 1)
    assert capsys.readouterr().out.splitlines() == [TARGETS[1]]
    soundfile.write("silence.wav", tone(0, 0.5), 16_000)
    assert Translator("m").translate(["silence.wav"]) == [""]
    ccl(*command, "--from", "m", *QUICK, "--updates", 1, "--lora-rank", 2, "--out", "next")
    assert history("next/run")[-1]["settings"]["criterion"] == "ccl_framemask"


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize("lora", [[], ["--lora-rank", 2]])
def test_an_exported_marian_keeps_its_table_of_positions(lora, data, monkeypatch):
    monkeypatch.setattr(pipeline, "is_worse", lambda *_: False)
    write_checkpoint(Path("ours.pt"), data, max_target_positions=24)
    ccl("export", "ours.pt", "--to", "transformers", "--out", "marian")
    pairs = [tuple(text.split()[0] for text in pair) for pair in synthetic_pairs(2)]
    command = ["train", *corpus_of(pairs), "-s", "en", "-t", "xx", "--from", "marian", *QUICK, *lora]
    ccl(*command, "--updates", 2, "--lr", 1e-3, "--weight-decay", 1, "--out", "m")
    ccl("export", "m", "--to", "transformers", "--out", "again")
    ccl("export", "m", "--to", "ctranslate2", "--out", "converted")
    before, after = (load_file(f"{folder}/model.safetensors") for folder in ("marian", "again"))
    assert before.keys() == after.keys()
    changed = {name for name in before if not torch.equal(before[name], after[name])}
    assert "model.decoder.layers.0.fc1.weight" in changed and not [name for name in changed if "positions" in name]
    # The search itself, since the second one that a looping label gets differs between the two libraries.
    searches = (Translator(each, beam=1)._backend.translate([pairs[0][0]], False) for each in ("m", "converted"))
    ours, converted = (found[0][0].text for found in searches)
    assert ours and ours == converted


def test_a_stopped_run_resumes_exactly_and_another_goes_on_from_it(published, monkeypatch, capsys):
    letters = "abcdefghijklmnopqrst"
    rows = [("en", "de", "nl"), *((f"the {a}", f"der {a}", f"de {a}") for a in letters), ("b", "b " * 70, "c")]
    corpus = [corpus_of(rows)[0], "-s", "en", "-t", "de,nl", *QUICK]
    command = ["train", *corpus, "--from", published("nllb"), "--method", "staged", "--lora-rank", 2]
    command += ["--updates", 4, "--validations", 2]
    ccl(*command, "--out", "whole")
    page, record = Page(Path("whole/report.html")), ModelFolder(Path("whole")).read_record()
    answer = next(each for each in page.paragraphs if "under a plain copy" not in each)
    assert "Before tuning they were" in answer and page.table("The stages")[1][0] == "Tokens cut off"
    assert set(record["scores"]) == {"en-de", "en-nl"} and "--max-length" in record["findings"][0]["what"]

    spellings = ({"target": "nl"}, {"source": "eng_Latn", "target": "nld_Latn"})
    short, own = (Translator("whole", beam=1, **each).translate(["the a"]) for each in spellings)
    assert short == own and "only en to de" in ccl_refusal("translate", "whole", "-s", "deu_Latn", "-t", "nl")

    def stop(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(pipeline, "write_report", lambda folder: None)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(transformers_backend._Reporter, "on_save", stop)
        ccl(*command, "--out", "stopped")
    assert "has not ended" in ccl_refusal("translate", "stopped")
    assert "differs in --lr" in ccl_refusal(*command, "--lr", 0.1, "--out", "stopped")
    shutil.move("stopped", "moved")
    ccl(*command, "--out", "moved")
    assert "Resuming with" in capsys.readouterr().out
    torch.testing.assert_close(read_tuned_weights("moved"), read_tuned_weights("whole"), rtol=0, atol=0)

    corpus_of([*rows, *((f"a {a}", f"ein {a}", f"een {a}") for a in letters)])
    ccl("train", *corpus, "--from", "whole", "--minutes", 60, "--epochs", 2, "--replay", 1, "--out", "later")
    seen, tested = (
        set(Path(path).read_text().splitlines()) for path in ("whole/data/train.jsonl", "later/data/test.jsonl")
    )
    assert tested and not tested & seen
    record = ModelFolder(Path("later")).read_record()
    batches = math.ceil(record["counts"]["train"] / record["choices"]["batch_size"])
    assert history("later/run")[-1]["num_updates"] == 2 * batches


@pytest.mark.parametrize(("beam", "chrf", "warns"), [(5, 4.0, True), (5, 14.5, False), (1, 4.0, False)])
def test_a_beam_that_loses_to_the_kept_checkpoints_greedy_search_is_pointed_out(beam, chrf, warns):
    (folder := ModelFolder(Path("m"))).run.mkdir(parents=True)
    rows = [
        {"format": 1, "num_updates": update, "elapsed_seconds": 1.0, "valid_bleu": bleu, "valid_chrf": greedy}
        for update, (bleu, greedy) in enumerate([(3.0, 20.0), (3.0, 15.0), (1.0, 30.0)], 1)
    ]
    (folder.run / "ccl_validation.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    record = {"pretrained": {"name": "w"}, "choices": {"beam": beam}, "scores": {"qu-es": {"valid": {"chrf": chrf}}}}
    assert ["15.0 against 4.0" in each for each in summary.beam_warnings(folder, record)] == [True] * warns


def test_a_baseline_which_keeps_no_history_ends_well_with_a_beam(published, capsys):
    ccl("train", *corpus_of(PAIRS), "-s", "en", "-t", "de", "--from", published("t5"), *BY_HEART[2:], "--out", "m")
    assert "To translate" in capsys.readouterr().out


@pytest.mark.usefixtures("no_report")
def test_a_paced_run_that_makes_a_model_worse_gives_that_model_back(published):
    flags = ["-s", "en", "-t", "de", "--from"]
    ccl("train", *corpus_of(PAIRS), *flags, published("t5"), *BY_HEART, "--out", "m")
    wrong = corpus_of([(source, "x") for source in SOURCES], "wrong.tsv")[0]
    paced = [*QUICK, "--lr", 0.1, "--minutes", 0.1, "--epochs", 10_000]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transformers_backend, "time", Mock(time=itertools.count(time.time(), 0.3).__next__))
        ccl("train", wrong, *corpus_of(PAIRS)[1:], *flags, "m", *paced, "--out", "worse")
    record = ModelFolder(Path("worse")).read_record()
    assert record["kept_start"] and 1 < record["choices"]["updates"] < 100
    torch.testing.assert_close(read_tuned_weights("worse"), read_tuned_weights("m"), rtol=0, atol=0)
    assert Translator("worse", beam=1).translate(SOURCES) == TARGETS
    assert not [path for path in Path("m/model").iterdir() if bytes(published("t5")) in path.read_bytes()]


@pytest.mark.usefixtures("no_report")
def test_tied_weights_are_not_called_missing_and_overwriting_takes_no_file_for_a_users(published, monkeypatch, caplog):
    monkeypatch.setattr(logging.getLogger("transformers.trainer"), "handlers", [caplog.handler])
    command = ["train", *corpus_of(PAIRS), "-s", "en", "-t", "de", "--from", published("t5")]
    ccl(*command, *QUICK, "--updates", 1, "--out", "m")
    assert "missing keys" not in caplog.text
    files = set(Path("m").rglob("*"))
    ccl(*command, *QUICK, "--updates", 1, "--out", "m", "--overwrite")
    assert set(Path("m").rglob("*")) == files


def test_a_comparison_tunes_each_arm_from_the_same_model(published, monkeypatch):
    def fill_equal_time(runner, *_):
        cost, updates = runner.time_trial(runner.arms["baseline"], 3)
        return cost, {"baseline": updates + 1, "rdrop": 2, "staged": 2}

    monkeypatch.setattr(comparing.Runner, "fill_equal_time", fill_equal_time)
    monkeypatch.setattr(comparing.Outcome, "write_report", lambda *_: None)
    corpus = [*corpus_of(PAIRS)[:1], "--valid", corpus_of([("a cat " * 4, "eine Katze " * 4)], "valid.tsv")[0]]
    command = ["compare", *corpus, "--test", "pairs.tsv", "-s", "en", "-t", "de", "--from", published("marian")]
    ccl(*command, *QUICK, "--seeds", 1, "--out", "c")
    results = {path.stem: json.loads(path.read_text()) for path in Path("c/results").iterdir()}
    assert len(results) == 5 and all(result["test"]["final"]["chrf"] >= 0 for result in results.values())
    assert not results["baseline_seed-1"]["history"] and results["baseline_seed-1"]["seconds"] > 0
    assert results["baseline_seed-1"]["choices"]["updates"] == 4
    gap = results["rdrop_seed-1"]["history"][-1]["gap"]
    assert results["ccl_seed-1"]["history"][-1]["settings"]["t_max"] == pytest.approx(gap)
    assert "| Before tuning" in Path("c/tables.md").read_text()
    expected = Path("c/runs/staged_seed-1/translations/test.en-de.hyp").read_text().splitlines()
    assert Translator("c/runs/staged_seed-1", beam=1).translate(SOURCES) == expected


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("nllb", "-t hch", "has no target language 'hch'; the nearest are"),
        ("marian", "-t fr", "has no target language 'fr'"),
        ("marian", "-t de --width 64", "--width is not a choice for a pretrained model"),
        ("marian", "-t de --batch-tokens 64", "give --batch-size"),
        ("marian", "-t de --max-length 65", "has 64 positions"),
        ("marian", "-t de --text-column de", "This model reads text"),
        ("whisper", "-t de", "must name the columns audio and tgt_text"),
        (None, "-t de --lora-rank 2", "--lora-rank is for a pretrained model"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_written(name, flags, cause, published):
    start = ["--from", published(name)] if name else []
    assert cause in ccl_refusal("train", *corpus_of(PAIRS), "-s", "en", *flags.split(), *start, "--out", "m")
    assert not Path("m").exists()


@pytest.mark.parametrize(("method", "view"), [("rdrop", "dropout"), (None, "framemask")])
def test_rdrop_in_python_means_dropout_for_speech_too(method, view, published, monkeypatch):
    monkeypatch.setattr(translator_tuning, "TuningRun", run := Mock())
    monkeypatch.setattr(translator_tuning, "as_pairs", Mock())
    translator_tuning.tune_translator(published("whisper"), "run", {}, None, updates=1, method=method)
    assert run.call_args[0][1].ccl_view == view


def test_a_published_model_is_told_its_languages_and_loses_no_line(published):
    assert "give -s and -t" in ccl_refusal("translate", published("nllb"))
    lines = ["* * *", "the dog runs. " * 30, "a 😀"]
    copied, long, with_symbol = Translator(published("marian"), beam=1).translate(lines)
    assert copied == lines[0] and long and with_symbol.endswith("😀")


@pytest.mark.gpu
@pytest.mark.usefixtures("no_report")
def test_a_gpu_tunes_a_translator(published):
    command = ["train", *corpus_of(PAIRS), "-s", "en", "-t", "de", "--from", published("m2m100"), *BY_HEART]
    ccl(*command, "--device", "cuda", "--out", "m")
    assert Translator("m", beam=1, device="cuda").translate(SOURCES) == TARGETS
