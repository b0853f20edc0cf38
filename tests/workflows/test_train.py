"""`ccl train` from end to end, on toy models. The demo's test shows that it learns."""

import contextlib
import csv
import io
import itertools
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import time
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
import sentencepiece
import soundfile
import torch
from fairseq_runs import PLUGIN, ccl, ccl_refusal, checkpoint, history
from PIL import Image
from report_files import Page
from sacrebleu import CHRF
from speech_runs import RATE, sound
from warm_commands import warm_commands

from ccl_fairseq.data.pairs.corpus import Pair
from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.errors import CCLError
from ccl_fairseq.files.records import write_record
from ccl_fairseq.files.signals import exit_on_termination
from ccl_fairseq.workflows.compare.fairseq_arms import ArmBackend
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train import fairseq_backend, fairseq_command, final_scores, pipeline
from ccl_fairseq.workflows.train.choices import Choices
from ccl_fairseq.workflows.train.corpus_files import CorpusFiles
from ccl_fairseq.workflows.train.earlier_model import read_set
from ccl_fairseq.workflows.train.fairseq_backend import FairseqBackend
from ccl_fairseq.workflows.train.out_folder import FolderKind, run_folder
from ccl_fairseq.workflows.train.splits import Splits, keys_of
from ccl_fairseq.workflows.translate.ctranslate2_search import CTranslate2Search
from ccl_fairseq.workflows.translate.fairseq_search import FairseqSearch
from ccl_fairseq.workflows.translate.translator import Translator

pytest.importorskip("ctranslate2")

TOY = shlex.split(
    "--encoder-layers 1 --decoder-layers 1 --width 16 --ffn-width 16 --heads 2 --batch-tokens 128 --beam 1 "
    "--device cpu --validations 2 --lr 0.02 --no-repeat 0"
)
PAIRS = synthetic_pairs(120)
MARKUP = "=<script>alert(1)</script>"


def write_table(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def run_fairseq_and_interrupt(flags, *others):
    fairseq_command.run_fairseq([*flags, "--stop-time-hours", "1e-9"], *others)
    raise KeyboardInterrupt


def read_weights(folder):
    model = checkpoint(folder, "model.pt")["model"]
    return {name: value for name, value in model.items() if not name.endswith(("_float_tensor", "_weight", "_bias"))}


@pytest.fixture(scope="module", autouse=True)
def warm_fairseq(tmp_path_factory):
    """Make fairseq's commands fork from a process that has already imported it, which is faster."""
    with warm_commands(tmp_path_factory.mktemp("commands")) as folder, pytest.MonkeyPatch.context() as patch:
        paths = {**sysconfig.get_paths(), "scripts": str(folder)}
        patch.setattr(sysconfig, "get_path", lambda name, *_, **__: paths[name])
        patch.setenv("PATH", str(folder), prepend=":")
        yield


@pytest.fixture
def no_report(monkeypatch):
    """Skip writing the HTML report."""
    monkeypatch.setattr(pipeline, "write_report", lambda folder: None)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A finished run of `ccl train`: its folder, its command without --out, and what that printed."""
    work = tmp_path_factory.mktemp("trained")
    faults = [PAIRS[0], (MARKUP, MARKUP), ("long " * 300, "longa")]
    table = write_table(work / "pairs.tsv", [("en", "xx"), *PAIRS[:80], *faults])
    test = write_table(work / "test.tsv", [(MARKUP, "la"), *PAIRS[75:85]])
    command = ["train", table, "--test", test, "-s", "en", "-t", "xx", *TOY, "--updates", 12]
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        ccl(*command, "--out", work / "my model")
    return ModelFolder(work / "my model"), command, printed.getvalue()


def test_the_folder_accounts_for_every_pair_and_holds_true_scores(trained):
    folder, _, printed = trained
    record = folder.read_record()
    with folder.findings.open() as file:
        findings = list(csv.DictReader(file, delimiter="\t"))
    left_out = [(row["line"], row["source"][:5]) for row in findings if row["action"] == "left out"]
    assert left_out == [("82", PAIRS[0][0][:5]), ("83", "'=<sc"), ("84", "long ")]
    assert record["counts"] == {"train": 72, "valid": 8, "test": 11} and record["choices"]["vocab_size"] < 1_000
    _, references, translations = (path.read_text().split("\n")[:-1] for path in folder.translated("test", "en-xx"))
    chrf = CHRF().corpus_score(translations, [references]).score
    assert record["scores"]["en-xx"]["test"]["chrf"] == pytest.approx(chrf)
    assert chrf > 0 and f"chrF {chrf:.1f} on 11 test" in printed
    assert history(folder.run)[-1]["finished"] and "last_optimizer_state" not in checkpoint(folder.path, "model.pt")


def scores_of(chrf, loops=0):
    return {"bleu": 0, "chrf": chrf, "shares": {"lines_repeating": {"count": loops, "of": 100}}}


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("gain", "loops", "size"), [(1, 0, 3), (0.4, 0, 0), (0.4, 1, 3)])
def test_the_search_is_chosen_on_validation_and_stays_with_the_model(gain, loops, size, trained, tmp_path, monkeypatch):
    folder = ModelFolder(shutil.copytree(trained[0].path, tmp_path / "model"))
    record = folder.read_record()
    record["choices"] |= {"beam": 3, "no_repeat": None, "clause_words": 0}
    folder.write_record({key: value for key, value in record.items() if key != "scores"})
    used, scored, search, chrf = [], [], CTranslate2Search.__call__, {0: 0, 3: gain, 6: 0}

    def recording_search(*args):
        used.extend([args[2:]] * (args[2:] != (0, 2)))  # but not the strict search that follows a failed check
        return search(*args)

    monkeypatch.setattr(CTranslate2Search, "__call__", recording_search)
    monkeypatch.setattr(
        final_scores,
        "score",
        lambda *_, **__: (
            scored.append(used[-1]) or scores_of(-abs(used[-1][0] - 3) + chrf[used[-1][1]], loops * (not used[-1][1]))
        ),
    )
    monkeypatch.setattr(pipeline, "describe_scores", lambda record: [])
    ccl(*trained[1], "--out", folder.path)
    assert scored == [*((penalty, 3) for penalty in (1.25, 1, 1.5, 2, 3)), (3, 6), (3, 0), (3, size), (3, size)]
    assert f"length_penalty: 3.0\nno_repeat: {size}" in folder.choices.read_text()

    folder.write_record(record | {"choices": folder.read_record()["choices"]})
    ccl("export", folder.path, "--to", "ctranslate2", "--out", tmp_path / "exported")
    for given, expected in ((None, (3, size)), (0, (0, 0))):
        Translator(tmp_path / "exported", length_penalty=given, no_repeat=given).translate([PAIRS[0][0]])
        assert used[-1] == expected
    card = (tmp_path / "exported/README.md").read_text()
    assert '"length_penalty": 3.0' in card and "word table" in card and not [*tmp_path.glob("exported/word*")]
    ccl("export", folder.path, "--to", "ctranslate2", "--word-table", "--out", tmp_path / "whole")
    assert (tmp_path / "whole/word_table.json").read_text() == (folder.data / "word_table.json").read_text()
    assert ('search["no_repeat_ngram_size"] = 3' in card) == bool(size)
    assert "between 0 and 100" in ccl_refusal("translate", folder.path, "--no-repeat", -1)
    assert "between 0 and 10" in ccl_refusal("translate", folder.path, "--length-penalty", "nan")


@pytest.mark.parametrize(("table", "gain", "chosen"), [("on", 0.4, 1), ("on", 1, 0), ("off", 0, None)])
def test_clauses_are_chosen_on_the_pairs_with_most_unseen_words(table, gain, chosen, trained, monkeypatch):
    def pairs(words):
        return [Pair(f"the {word}", f"la {at}", ("en", "xx"), "file", at) for at, word in enumerate(words)]

    def score_models(_folder, splits, tried):
        assert table == "on" and {pair.source for pair in splits.pairs["valid"]} == {"the yak"}
        return {"en-xx": {"valid": scores_of(gain * (tried.clause_words == 0))}}, {}

    monkeypatch.setattr(final_scores, "score_models", score_models)
    splits = Splits({"train": pairs(["dog"]), "valid": pairs(["dog", "yak"] * 120)})
    given = {"word_table": table, "length_penalty": 1, "no_repeat": 0, "clause_words": None}
    choices = Choices(**trained[0].read_record()["choices"] | given)
    assert final_scores.choose_search_settings(trained[0], splits, choices).clause_words == chosen


def test_the_report_opens_with_the_answer(trained, tmp_path):
    ccl("report", trained[0].path, "--out", tmp_path / "again.html")
    for page in map(Page, (trained[0].report, tmp_path / "again.html")):
        answer = next(each for each in page.paragraphs if "under a plain copy" not in each)
        assert answer.startswith("en-xx: BLEU ") and "script" not in page.tags
        assert any("test sentences are also in training" in paragraph for paragraph in page.paragraphs)
        assert page.sentences["Some test sentences, en-xx"][:2] == [MARKUP, "la"]
        assert all(all(row) for row in page.table("Each run's best"))


@pytest.mark.usefixtures("no_report")
def test_a_stopped_run_resumes_exactly_and_a_changed_command_is_refused(trained, tmp_path, monkeypatch, capsys):
    folder, command, _ = trained
    command = [*command, "--out", tmp_path / "model"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(fairseq_backend, "run_fairseq", run_fairseq_and_interrupt)
        ccl(*command)
    assert history(tmp_path / "model" / "run")[-1]["num_updates"] < 12 and not (tmp_path / "model/model.pt").exists()
    assert "differs in --seed" in ccl_refusal(*command, "--seed", 2)
    assert "differs in the pairs" in ccl_refusal(*command, "--keep-all")
    ccl(*command)
    torch.testing.assert_close(read_weights(tmp_path / "model"), read_weights(folder.path), rtol=0, atol=0)
    ccl(*command)
    assert capsys.readouterr().out.count("is trained already") == 1


@pytest.mark.usefixtures("no_report")
def test_a_paced_run_resumes_with_its_stages_and_its_saved_command_repeats_it(trained, tmp_path, monkeypatch):
    assert str(trained[0].run / "fairseq-command.sh") in trained[2] and "--user-dir" not in trained[2]
    command = [*trained[1][:-2], "--minutes", 1, "--epochs", 1_000, "--out", tmp_path / "model"]
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(fairseq_backend, "run_fairseq", run_fairseq_and_interrupt)
        ccl(*command)
    monkeypatch.setattr(pipeline.TrainingJob, "_time_at", lambda _, share: time.time() + 1.5 if share < 1 else None)
    ccl(*command)
    moved = ModelFolder((tmp_path / "model").rename(tmp_path / "it's moved"))
    subprocess.run(["sh", moved.run / "fairseq-command.sh", "--save-dir", tmp_path], check=True, capture_output=True)
    shutil.copy(tmp_path / "checkpoint_last.pt", tmp_path / "model.pt")
    torch.testing.assert_close(read_weights(tmp_path), read_weights(moved.path), rtol=0, atol=0)
    assert history(tmp_path)[-1]["num_updates"] == moved.read_record()["choices"]["updates"] < 5_000
    assert "swapped" in history(moved.run)[-1]["settings"]["stages"]["curves"]


@pytest.mark.usefixtures("no_report")
def test_a_model_goes_on_with_replay_and_no_model_in_a_chain_is_tested_on_what_one_has_seen(trained, tmp_path, capsys):
    earlier, later = trained[0], ModelFolder(tmp_path / "later")
    command = ["train", write_table(tmp_path / "more.tsv", PAIRS[60:]), "-s", "en", "-t", "xx", "--from", earlier.path]
    assert "has --width 16" in ccl_refusal(*command, "--width", 32, "--out", later.path)
    (shutil.copytree(earlier.path, tmp_path / "torn") / "model.pt").write_bytes(b"torn")
    assert "torn" in ccl_refusal(*command[:-1], tmp_path / "torn", "--out", later.path) and not later.exists()
    assert "must be another folder" in ccl_refusal(*command, "--out", earlier.path, "--overwrite")
    ccl(
        *command,
        "--updates",
        2,
        "--lr",
        1e-6,
        "--beam",
        1,
        "--no-repeat",
        0,
        "--replay",
        0.5,
        "--device",
        "cpu",
        "--out",
        later.path,
    )
    torch.testing.assert_close(read_weights(later.path), read_weights(earlier.path), rtol=0, atol=1e-4)
    assert later.read_record()["replayed"] == 24 and "earlier validation sentences." in capsys.readouterr().out
    seen, trained_on = (keys_of(read_set(each, "train")) for each in (earlier, later))
    held_out = keys_of(read_set(later, "valid") + read_set(later, "test") + read_set(later, "earlier"))
    assert held_out and not held_out & (seen | trained_on)
    both_ways = CorpusFiles({"train": [write_table(tmp_path / "a.tsv", [row[::-1] for row in PAIRS])]}, ["xx"], ["en"])
    assert not keys_of(both_ways.read(FairseqBackend(later)).pairs["test"]) & (seen | trained_on)


def test_a_model_that_training_made_worse_is_not_the_result(trained, tmp_path, capsys):
    earlier, later = trained[0], ModelFolder(tmp_path / "later")
    wrong = write_table(tmp_path / "wrong.tsv", [(source, "o") for source, _ in PAIRS[85:105]])
    right = write_table(tmp_path / "right.tsv", PAIRS[105:])
    flags = [
        "--from",
        earlier.path,
        "--updates",
        8,
        "--lr",
        0.1,
        "--beam",
        1,
        "--no-repeat",
        0,
        "--replay",
        0,
        "--device",
        "cpu",
    ]
    ccl("train", wrong, "--valid", right, "--test", right, "-s", "en", "-t", "xx", *flags, "--out", later.path)
    assert "the result is the model of --from, unchanged" in capsys.readouterr().out
    torch.testing.assert_close(read_weights(later.path), read_weights(earlier.path), rtol=0, atol=0)
    sources, _, translations = (path.read_text().splitlines() for path in later.translated("test", "en-xx"))
    assert Translator(later.path, beam=1).translate(sources) == translations
    record = later.read_record()
    assert record["scores"]["en-xx"]["valid"]["chrf"] > record["scores_rejected"]["en-xx"]["valid"]["chrf"]


@pytest.mark.usefixtures("no_report")
def test_several_directions_train_as_one_model_on_two_processes_until_a_deadline(tmp_path, monkeypatch):
    rows = [("en", "xx", "yy"), *((en, xx, xx.upper()) for en, xx in PAIRS[:40])]
    folder, flags = ModelFolder(tmp_path / "model"), [*TOY, "--minutes", 0.1, "--epochs", 10_000, "--processes", 2]
    monkeypatch.setattr(pipeline.TrainingJob, "_time_at", lambda _, share: time.time() + 2 * share)
    ccl("train", write_table(tmp_path / "a.tsv", rows), "-s", "en", "-t", "xx,yy", *flags, "--out", folder.path)
    record = folder.read_record()
    assert record["tagged"] and {name: each["test"]["sentences"] for name, each in record["scores"].items()} == {
        "en-xx": 4,
        "en-yy": 4,
    }
    assert json.loads((folder.data / "ccl_data.json").read_text())["tags"] == ["<2xx>", "<2yy>"]
    subwords = sentencepiece.SentencePieceProcessor(str(folder.data / "sentencepiece.bpe.model"))
    assert "<2yy>" in subwords.encode((folder.corpus / "train.src").read_text().splitlines()[1], out_type=str)
    stages = history(folder.run)[-1]["settings"]["stages"]
    assert "chunked" in str(stages) and "reversed" not in str(stages)
    assert (
        history(folder.run)[-1]["finished"] and history(folder.run)[-1]["num_updates"] == record["choices"]["updates"]
    )
    assert "training on 2 devices" in (folder.run / "train.log").read_text()


@pytest.mark.usefixtures("no_report")
def test_monolingual_text_is_translated_back_by_a_reverse_model(tmp_path):
    folder = ModelFolder(tmp_path / "model")
    (tmp_path / "text.xx").write_text("".join(f"{target}\n" for _, target in PAIRS[40:50]))
    flags = [*TOY, "--updates", 10, "--method", "baseline", "--monolingual", tmp_path / "text.xx"]
    ccl("train", write_table(tmp_path / "a.tsv", PAIRS[:40]), "-s", "en", "-t", "xx", *flags, "--out", folder.path)
    ccl("translate", folder.reverse, tmp_path / "text.xx", "--beam", 1, "--out", tmp_path / "text.en")
    assert folder.read_record()["back_translated"] == 10
    for lang in ("en", "xx"):
        assert (folder.corpus / f"train.{lang}").read_text().endswith((tmp_path / f"text.{lang}").read_text())


@pytest.mark.usefixtures("no_report")
def test_a_timed_run_saves_its_length_and_the_papers_method_gets_its_pilot(tmp_path, monkeypatch, capsys):
    folder, table = ModelFolder(tmp_path / "model"), write_table(tmp_path / "a.tsv", PAIRS[:40])
    command = ["train", table, "-s", "en", "-t", "xx", *TOY, "--out", folder.path]
    assert (
        "failed with: " in (refusal := ccl_refusal(*command, "--fairseq-flags", "--no-such 1"))
        and "--no-such" in refusal
    )
    command += ["--minutes", 60, "--epochs", 4, "--method", "ccl"]
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "resolve_t_max", lambda _: -1)
        assert "use --method staged" in ccl_refusal(*command)
    ccl(*command)
    assert re.search(r"Training 100%.*validation BLEU [\d.]+\n", capsys.readouterr().err)
    updates = folder.read_record()["choices"]["updates"]
    assert history(folder.pilot)[-1]["num_updates"] == history(folder.run)[-1]["num_updates"] == updates
    assert history(folder.run)[-1]["settings"]["schedule"] == "gap"


@pytest.mark.gpu
def test_a_gpu_trains_a_model_and_it_is_scored(tmp_path):
    table = write_table(tmp_path / "pairs.tsv", PAIRS)
    ccl("train", table, "-s", "en", "-t", "xx", *TOY, "--device", "cuda", "--updates", 30, "--out", tmp_path / "model")
    folder = ModelFolder(tmp_path / "model")
    assert folder.read_record()["scores"]["en-xx"]["test"]["chrf"] > 0
    assert not checkpoint(folder.run)["cfg"]["common"]["cpu"]


def test_a_trial_of_a_staged_run_has_the_real_strength_of_its_stages(trained):
    choices = Choices(**trained[0].read_record()["choices"])
    assert (
        "--ccl-swapped 0.3@0.35"
        in ArmBackend().for_trial(trained[0], replace(choices, word_table="off"), 100).fairseq_flags
    )


def test_the_model_holds_no_path_of_this_machine(trained):
    stored = trained[0].checkpoint.read_bytes()
    assert not [path for path in (PLUGIN.parent, trained[0].path.parent) if bytes(path) in stored]


def bytes_by_file(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and "new-run" not in path.parts}


def test_overwriting_keeps_the_old_model_until_the_new_one_is_whole_and_keeps_the_users_files(
    trained, tmp_path, monkeypatch
):
    out = shutil.copytree(trained[0].path, tmp_path / "model")
    mine = [out / name for name in ("data/pairs.tsv", "corpus/train.fr", "translations/a", "run/checkpoint_mine.pt")]
    for path in mine:
        write_table(path, PAIRS[:40])
    before, flags = bytes_by_file(out), ["-s", "en", "-t", "yy", *TOY, "--updates", 4, "--out", out, "--overwrite"]
    assert "--no-such" in ccl_refusal("train", mine[0], *flags, "--fairseq-flags", "--no-such 1")
    assert "is the input" in ccl_refusal(
        "train", out / "corpus/train", *["xx" if word == "yy" else word for word in flags]
    )
    with monkeypatch.context() as patch:
        patch.setattr(pipeline, "score_models", Mock(side_effect=CCLError("Stopped.")))
        assert "Stopped" in ccl_refusal("train", mine[0], *flags)
    assert bytes_by_file(out) == before

    monkeypatch.setattr(fairseq_backend, "run_fairseq", Mock(side_effect=AssertionError("It trains again.")))
    ccl("train", mine[0], *flags)
    assert ModelFolder(out).read_record()["pairs"] == [["en", "yy"]] and not (out / "new-run").exists()
    assert all(path.read_bytes() == before[path] for path in mine) and not list(out.rglob("*xx*"))
    assert Translator(out, beam=1).translate([""]) == [""]


@pytest.mark.parametrize("is_finished", [True, False])
def test_a_users_file_outlives_a_run_that_saved_nothing_and_a_replacement_that_was_killed(is_finished, tmp_path):
    kind = FolderKind("toy", "record", 1, lambda path, _: [path / "a/ours"], lambda _: False, lambda *_: False)
    for folder, request in [(tmp_path, 1), (tmp_path / "new-run", 2)][: 1 + is_finished]:
        (folder / "a").mkdir(parents=True)
        write_record(folder / "record", {"request": {"flag": request}}, 1)
    (tmp_path / "a/mine").write_text("mine")
    if is_finished:  # and the old run has been deleted
        (tmp_path / "record").unlink()
        (tmp_path / "new-run/a/mine").write_text("new")
    with run_folder(tmp_path, kind, {"flag": 2}, overwrite=False) as (path, saved):
        assert (saved is not None) == is_finished
        write_record(path / "record", {"request": {"flag": 2}}, 1)
    assert "mine" in [path.read_text() for path in tmp_path.glob("a/mine*")] and not (tmp_path / "new-run").exists()


@pytest.mark.parametrize("step", range(9))
def test_a_kill_at_any_step_of_replacing_leaves_one_whole_run_for_the_next_command(step, tmp_path, monkeypatch):
    names = ("a/one", "a/two", "three")
    kind = FolderKind("toy", "record", 1, lambda path, _: [path / each for each in names], bool, lambda *_: True)

    def train(number):
        with run_folder(tmp_path, kind, {"flag": number}, overwrite=True) as (path, _):
            (path / "a").mkdir(exist_ok=True)
            for name in names:
                (path / name).write_text(str(number))
            write_record(path / "record", {"request": {"flag": number}}, 1)
            if number == 2:
                for name in ("rename", "unlink"):
                    patch.setattr(Path, name, dying(getattr(Path, name)))
            if number == 3:
                raise CCLError("It does not finish.")

    def dying(function):
        return lambda *args, **more: sys.exit() if next(steps) >= step else function(*args, **more)

    train(1)
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        steps = itertools.count()
        train(2)
    with pytest.raises(CCLError, match="does not finish"):
        train(3)
    assert {(tmp_path / name).read_text() for name in names} == {str(kind.read(tmp_path)["request"]["flag"])}


@pytest.mark.usefixtures("no_report")
def test_a_record_cannot_add_flags_to_fairseq(trained, tmp_path, monkeypatch):
    folder = ModelFolder(shutil.copytree(trained[0].path, tmp_path / "model"))
    folder.checkpoint.unlink()
    record = folder.read_record()
    monkeypatch.setattr(fairseq_backend, "run_fairseq", run := Mock(side_effect=CCLError("Stopped.")))
    folder.write_record(record | {"choices": record["choices"] | {"fairseq_flags": "--ccl-plugin theirs.py"}})
    assert "Stopped" in ccl_refusal(*trained[1], "--out", folder.path) and "theirs.py" not in run.call_args[0][0]
    folder.write_record(record | {"choices": record["choices"] | {"width": "16 --ccl-plugin theirs.py"}})
    assert "not as ccl train wrote them" in ccl_refusal(*trained[1], "--out", folder.path)


def run_fake_fairseq(script, folder, monkeypatch, trained):
    """Train with this shell script as fairseq-train."""
    (folder / "fairseq-train").write_text(f"#!/bin/sh\n{script}")
    (folder / "fairseq-train").chmod(0o755)
    monkeypatch.setattr(shutil, "which", lambda *_, **__: folder / "fairseq-train")
    fairseq_command.run_fairseq([], folder, Choices(**trained[0].read_record()["choices"]), None, None)


def test_a_sigterm_ends_a_fairseq_that_ignores_it(trained, tmp_path, monkeypatch):
    script = f"trap '' TERM; echo $$ > {tmp_path}/pid; kill -TERM $PPID; exec sleep 600"
    with pytest.raises(SystemExit, match="143"), exit_on_termination():
        run_fake_fairseq(script, tmp_path, monkeypatch, trained)
    with pytest.raises(ProcessLookupError):
        os.kill(int((tmp_path / "pid").read_text()), 0)


def test_a_refusal_inside_fairseq_comes_out_as_its_sentence(trained, tmp_path, monkeypatch):
    script = "echo '[rank0]: ccl: error: The gap is negative.'; seq 500; exit 134"
    with pytest.raises(CCLError, match=r"^fairseq-train stopped: The gap is negative\.$"):
        run_fake_fairseq(script, tmp_path, monkeypatch, trained)


def test_a_table_of_clips_trains_a_speech_model(tmp_path, capsys):
    soundfile.write(tmp_path / "talk.wav", sound(30), RATE)
    rows = [("talk.wav", str(n / 2), "2", de[:14], en[:14] * (n % 5 > 0)) for n, (en, de) in enumerate(PAIRS[:40])]
    table = write_table(tmp_path / "clips.tsv", [("audio", "offset", "duration", "de", "transcript"), *rows])
    out, flags = tmp_path / "model", [*TOY[: TOY.index("--batch-tokens")], "--beam", 1, "--no-repeat", 0]
    flags += ["-s", "en", "-t", "de", "--updates", 2, "--validations", 1, "--threads", 1, "--out", out]
    ccl("train", table, *flags)
    assert "audio shuffled" in capsys.readouterr().out and "audio shuffled" in (out / "report.html").read_text()
    assert '"valid_bleu"' in (out / "run" / "ccl_validation.jsonl").read_text()
    # Only a CTC loss reaches the one bias that has a value for each subword.
    record, optimizer = ModelFolder(out).read_record(), checkpoint(out / "run")["last_optimizer_state"]
    means = [state["exp_avg"] for state in optimizer["state"].values() if "exp_avg" in state]
    assert any(each.any() for each in means if each.shape == (record["choices"]["vocab_size"],))
    assert len(read_set(ModelFolder(out), "train")) == record["counts"]["train"]
    others = {path for path in out.rglob("*") if path.is_file()} - {*pipeline.MODEL_FOLDER.own_files(out, record)}
    assert others <= {out / "ccl_model.json", out / ".ccl_lock"}
    assert "would need speech" in ccl_refusal("train", table, *flags, "--monolingual", table)
    ccl("train", table, "-s", "en", "-t", "de", "--config", out / "choices.yaml", "--out", again := tmp_path / "again")
    assert ModelFolder(again).read_record()["choices"]["width"] == 16


@pytest.mark.parametrize(("ending", "remedy"), [("WAV", "--audio-column"), ("jpg", "which texts")])
def test_no_text_model_is_trained_on_file_names(ending, remedy, tmp_path):
    table = write_table(tmp_path / "clips.tsv", [(f"{n}.{ending}", de) for n, (_, de) in enumerate(PAIRS)])
    assert remedy in ccl_refusal("train", table, "-s", "en", "-t", "de", "--out", tmp_path / "model")


def test_a_glossary_with_the_word_audio_is_text(tmp_path):
    table = write_table(tmp_path / "menu.tsv", [("en", "de"), ("Audio", "Ton"), *PAIRS])
    assert CorpusFiles({"train": [str(table)]}, ["en"], ["de"]).read(FairseqBackend()).media is None


def test_a_table_with_photographs_trains_a_model_that_sees(tmp_path, capsys, monkeypatch):
    transformers = pytest.importorskip("transformers")
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path / "eye")
    (tmp_path / "eye/preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    for number in range(41):  # all of one name
        (tmp_path / str(number)).mkdir()
        Image.linear_gradient("L").rotate(5 * number + 5).resize((32, 32)).save(tmp_path / f"{number}/photo.png")
    rows = [(f"{number % 40}/photo.png", *pair) for number, pair in enumerate(PAIRS)]
    table, out = write_table(tmp_path / "captions.tsv", [("picture", "en", "xx"), *rows]), tmp_path / "model"
    ccl("train", table, "-s", "en", "-t", "xx", *TOY, "--updates", 2, "--image-model", tmp_path / "eye", "--out", out)
    assert "With the images shuffled" in capsys.readouterr().out
    assert "--flip-images" in (out / "run" / "fairseq-command.sh").read_text()

    seen, search = [], FairseqSearch.search
    monkeypatch.setattr(FairseqSearch, "search", lambda self, batch, _: seen.append(batch) or search(self, batch, 3))
    shutil.copy(tmp_path / "0/photo.png", tmp_path / "copy.png")
    with (tmp_path / "copy.png").open("ab") as file:
        file.write(b"\0")  # so its features are made anew
    names = ("0/photo.png", "copy.png", "40/photo.png")
    ccl("translate", out, write_table(tmp_path / "new.tsv", [(PAIRS[0][0], name) for name in names]))
    assert len(capsys.readouterr().out.splitlines()) == 3
    regions = next(batch["regions"] for batch in seen if batch["regions"].any())
    assert (torch.pdist(regions.flatten(1)) < 1e-3).tolist().count(True) == 1
    assert "each sentence needs" in ccl_refusal("translate", out, write_table(tmp_path / "plain.tsv", PAIRS))
    with pytest.raises(CCLError, match="needs a photograph"):
        Translator(out).translate(["a dog"])
