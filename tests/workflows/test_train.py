"""`ccl train` from end to end, on toy models. The demo's test shows that it learns."""

import contextlib
import csv
import io
import json
import shlex
import shutil
import subprocess
import sysconfig

import pytest
import sentencepiece
import torch
from fairseq_runs import ccl, ccl_refusal, checkpoint, history
from report_files import Page
from sacrebleu import CHRF
from warm_commands import warm_commands

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train import fairseq_backend, fairseq_command, final_scores, pipeline
from ccl_fairseq.workflows.train.choices import Choices
from ccl_fairseq.workflows.train.pacing import Speed
from ccl_fairseq.workflows.translate.ctranslate2_search import CTranslate2Search
from ccl_fairseq.workflows.translate.translator import Translator

pytest.importorskip("ctranslate2")

TOY = shlex.split(
    "--encoder-layers 1 --decoder-layers 1 --width 16 --ffn-width 16 --heads 2 --batch-tokens 128 --beam 1 "
    "--device cpu --validations 2 --lr 0.02"
)
PAIRS = synthetic_pairs(120)
MARKUP = "=<script>alert(1)</script>"


def write_table(path, rows):
    path.write_text("".join("\t".join(row) + "\n" for row in rows))
    return path


def weights(folder):
    model = checkpoint(folder, "model.pt")["model"]
    return {name: value for name, value in model.items() if not name.endswith(("_float_tensor", "_weight", "_bias"))}


@pytest.fixture(scope="module", autouse=True)
def warm_fairseq(tmp_path_factory):
    with warm_commands(tmp_path_factory.mktemp("commands")) as folder, pytest.MonkeyPatch.context() as patch:
        paths = {**sysconfig.get_paths(), "scripts": str(folder)}
        patch.setattr(sysconfig, "get_path", lambda name, *_, **__: paths[name])
        patch.setenv("PATH", str(folder), prepend=":")
        yield


@pytest.fixture
def no_report(monkeypatch):
    monkeypatch.setattr(pipeline, "write_report", lambda folder: None)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The folder, the command without its --out, and what that printed."""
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


@pytest.mark.usefixtures("no_report")
@pytest.mark.parametrize(("gain", "size"), [(1, 3), (0.4, 0)])
def test_the_search_is_chosen_on_validation_and_stays_with_the_model(gain, size, trained, tmp_path, monkeypatch):
    folder = ModelFolder(shutil.copytree(trained[0].path, tmp_path / "model"))
    record = folder.read_record()
    record["choices"] |= {"beam": 3, "no_repeat": None}
    folder.write_record({key: value for key, value in record.items() if key != "scores"})
    used, search = [], CTranslate2Search.__call__
    monkeypatch.setattr(CTranslate2Search, "__call__", lambda *args: used.append(args[2:]) or search(*args))
    chrf = {0: 0, 3: gain, 6: 0}
    monkeypatch.setattr(
        final_scores, "score", lambda *_, **__: {"bleu": -abs(used[-1][0] - 3), "chrf": chrf[used[-1][1]]}
    )
    monkeypatch.setattr(pipeline, "describe_scores", lambda record: [])
    ccl(*trained[1], "--out", folder.path)
    assert used == [(2, 0), (2, 3), (2, 6), *((penalty, size) for penalty in (1, 1.5, 3, 3, 3))]
    assert f"length_penalty: 3.0\nno_repeat: {size}" in folder.choices.read_text()

    folder.write_record(record | {"choices": folder.read_record()["choices"]})
    ccl("export", folder.path, "--to", "ctranslate2", "--out", tmp_path / "exported")
    for given in (None, 0):
        Translator(tmp_path / "exported", length_penalty=given, no_repeat=given).translate([PAIRS[0][0]])
    card = (tmp_path / "exported/README.md").read_text()
    assert used[8:] == [(3, size), (0, 0)] and '"length_penalty": 3.0' in card
    assert ('search["no_repeat_ngram_size"] = 3' in card) == bool(size)
    assert "between 0 and 100" in ccl_refusal("translate", folder.path, "--no-repeat", -1)
    assert "between 0 and 10" in ccl_refusal("translate", folder.path, "--length-penalty", "nan")


def test_the_report_opens_with_the_answer(trained, tmp_path):
    ccl("report", trained[0].path, "--out", tmp_path / "again.html")
    for page in map(Page, (trained[0].report, tmp_path / "again.html")):
        assert page.paragraphs[0].startswith("en-xx: BLEU ") and "script" not in page.tags
        assert any("test sentences are also in training" in paragraph for paragraph in page.paragraphs)
        assert page.sentences["Some test sentences, en-xx"][:2] == [MARKUP, "la"]
        assert all(all(row) for row in page.table("Each run's best"))


@pytest.mark.usefixtures("no_report")
def test_a_stopped_run_resumes_exactly_and_a_changed_command_is_refused(trained, tmp_path, monkeypatch, capsys):
    folder, command, _ = trained
    run_fairseq, command = fairseq_command.run_fairseq, [*command, "--out", tmp_path / "model"]

    def stop_halfway(training, watch):
        run_fairseq(training, watch, ["--stop-time-hours", "1e-9"])
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(fairseq_command, "run_fairseq", stop_halfway)
        ccl(*command)
    assert history(tmp_path / "model" / "run")[-1]["num_updates"] < 12 and not (tmp_path / "model/model.pt").exists()
    assert "differs in --seed" in ccl_refusal(*command, "--seed", 2)
    assert "differs in the pairs" in ccl_refusal(*command, "--keep-all")
    ccl(*command)
    torch.testing.assert_close(weights(tmp_path / "model"), weights(folder.path), rtol=0, atol=0)
    ccl(*command)
    assert capsys.readouterr().out.count("is trained already") == 1


def test_the_saved_command_trains_the_same_model(trained, tmp_path):
    folder, _, printed = trained
    (line,) = (script := folder.run / "fairseq-command.sh").read_text().splitlines()
    assert str(script) in printed and "--user-dir" not in printed
    subprocess.run(f"{line} --save-dir {shlex.quote(str(tmp_path))}", shell=True, check=True, capture_output=True)
    shutil.copy(tmp_path / "checkpoint_last.pt", tmp_path / "model.pt")
    torch.testing.assert_close(weights(tmp_path), weights(folder.path), rtol=0, atol=0)


@pytest.mark.usefixtures("no_report")
def test_a_model_goes_on_in_its_vocabulary_and_is_tested_on_what_it_has_not_seen(trained, tmp_path):
    earlier, later = trained[0], ModelFolder(tmp_path / "later")
    command = ["train", write_table(tmp_path / "more.tsv", PAIRS), "-s", "en", "-t", "xx", "--from", earlier.path]
    assert "has --width 16" in ccl_refusal(*command, "--width", 32, "--out", later.path)
    ccl(*command, "--updates", 2, "--lr", 1e-6, "--beam", 1, "--device", "cpu", "--out", later.path)
    torch.testing.assert_close(weights(later.path), weights(earlier.path), rtol=0, atol=1e-4)
    seen, tested = (
        set(path.read_text().splitlines()) for path in (earlier.corpus / "train.en", later.corpus / "test.en")
    )
    assert len(tested) == 12 and not tested & seen


@pytest.mark.usefixtures("no_report")
def test_several_directions_train_as_one_model_on_two_processes(tmp_path):
    rows = [("en", "xx", "yy"), *((en, xx, xx.upper()) for en, xx in PAIRS[:40])]
    folder, flags = ModelFolder(tmp_path / "model"), [*TOY, "--updates", 4, "--processes", 2]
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
    assert "subword_dropout" in str(stages) and "reversed" not in str(stages)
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
def test_a_timed_run_saves_its_length_and_the_papers_method_gets_its_pilot(tmp_path):
    folder, table = ModelFolder(tmp_path / "model"), write_table(tmp_path / "a.tsv", PAIRS[:40])
    command = ["train", table, "-s", "en", "-t", "xx", *TOY, "--out", folder.path]
    assert (
        "failed with: " in (refusal := ccl_refusal(*command, "--fairseq-flags", "--no-such 1"))
        and "--no-such" in refusal
    )
    ccl(*command, "--minutes", 60, "--epochs", 4, "--method", "ccl")
    updates = folder.read_record()["choices"]["updates"]
    assert history(folder.pilot)[-1]["num_updates"] == history(folder.run)[-1]["num_updates"] == updates
    assert history(folder.run)[-1]["settings"]["schedule"] == "gap" and not (folder.path / "trial").exists()


@pytest.mark.gpu
def test_a_gpu_trains_a_model_and_it_is_scored(tmp_path):
    table = write_table(tmp_path / "pairs.tsv", PAIRS)
    ccl("train", table, "-s", "en", "-t", "xx", *TOY, "--device", "cuda", "--updates", 30, "--out", tmp_path / "model")
    folder = ModelFolder(tmp_path / "model")
    assert folder.read_record()["scores"]["en-xx"]["test"]["chrf"] > 0
    assert not checkpoint(folder.run)["cfg"]["common"]["cpu"]


@pytest.mark.parametrize(("method", "trials"), [("staged", 2), ("rdrop", 1)])
def test_a_staged_run_is_timed_on_all_its_stages_at_their_real_strength(method, trials, trained, monkeypatch):
    folder, commands = trained[0], []

    def time_fairseq(training, seconds):
        commands.append(" ".join(training.flags()))
        return Speed(start=1, update=0.1 * len(commands), validation=1, updates=20)

    monkeypatch.setattr(fairseq_backend, "time_fairseq", time_fairseq)
    choices = Choices(**folder.read_record()["choices"] | {"method": method, "minutes": 60, "updates": 10**4})
    assert fairseq_backend.FairseqBackend(None).measure_speed(folder, choices, 3).update == 0.1 * trials
    assert ("--max-update 20 " in commands[-1] and "--ccl-swapped 0.3@0.35" in commands[-1]) == (method == "staged")
