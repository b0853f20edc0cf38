"""The folders that commit 84d028d stored still translate, export, resume and are reported on."""

import json
import shutil
from pathlib import Path

import pytest
from fairseq_runs import PLUGIN, ccl, on_the_fork, run
from released_runs import (
    CLEAN,
    COMPARE,
    EXPORTS,
    STOP,
    TRAIN,
    TUNE,
    train_on_noisy_pairs,
)

pytest.importorskip("transformers")


def translated(model):
    ccl("translate", model, "new.en", "--out", "today")
    return Path("today").read_text()


def scores(model):
    return json.loads(Path(model, "ccl_model.json").read_text())["scores"]


@pytest.mark.parametrize("model", ["model", "tuned", *(f"{model}-{form}" for model, form in EXPORTS)])
def test_a_model_translates_as_it_did(model, folders):
    assert translated(model) == Path(f"new.{model}").read_text()


@pytest.mark.parametrize("model", ["model", "tuned"])
def test_a_model_is_exported_again_over_its_old_export(model, folders):
    ccl("export", model, "--to", "ctranslate2", "--out", f"{model}-ctranslate2", "--overwrite")
    assert translated(f"{model}-ctranslate2") == Path(f"new.{model}-ctranslate2").read_text()


@pytest.mark.parametrize(("model", "command"), [("model", TRAIN), ("tuned", TUNE)])
def test_repeating_a_finished_train_command_keeps_the_model_and_its_scores(model, command, folders):
    weights = Path("model/model.pt" if model == "model" else "tuned/model/model.safetensors")
    before = weights.read_bytes(), scores(model)
    ccl(*command, "--out", model)
    assert (weights.read_bytes(), scores(model)) == before and Path(model, "report.html").is_file()


@on_the_fork
@pytest.mark.usefixtures("warm")
def test_a_train_folder_that_was_stopped_before_its_model_was_written_resumes(folders):
    record = json.loads(Path("model/ccl_model.json").read_text())
    released = record.pop("scores")
    Path("model/ccl_model.json").write_text(json.dumps(record))
    Path("model/model.pt").unlink()
    shutil.rmtree("model/translations")
    ccl(*TRAIN, "--out", "model")
    assert scores("model")["en-xx"]["test"]["chrf"] == pytest.approx(released["en-xx"]["test"]["chrf"], abs=0.5)


@on_the_fork
@pytest.mark.usefixtures("warm")
def test_a_comparison_keeps_its_results_and_takes_another_arm(folders):
    before = {path: path.read_text() for path in Path("comparison/results").iterdir()}
    ccl(*COMPARE, "baseline,rdrop,staged", "--seeds", 1)
    assert {path: path.read_text() for path in before} == before and len(before) == 2
    assert all(arm in Path("comparison/tables.md").read_text().lower() for arm in ("baseline", "drop", "staged"))


def test_clean_replaces_the_outputs_that_its_work_folder_lists(folders):
    ccl(*CLEAN)
    removed = Path("cleaned.removed.tsv").read_text().splitlines()[1:]
    assert len(Path("cleaned.en").read_text().splitlines()) + len(removed) == 420


@on_the_fork
@pytest.mark.parametrize(("save_dir", "done"), [("new", 0), ("noisy-run", STOP)], ids=["from the start", "resumed"])
def test_a_staged_run_without_implausible_pairs_keeps_its_stages_and_its_pairs(save_dir, done, folders):
    """The aligner has changed since, so other phrases are swapped and the losses are only near the released ones."""
    listed = Path("noisy-run/ccl_implausible.tsv").read_text()
    released = json.loads(Path("unbroken.json").read_text())
    ours = train_on_noisy_pairs(folders, save_dir)
    wanted = [loss / 2 for loss in released["losses"]["nll_loss"][done:]]  # it logged one view twice
    assert ours["losses"]["nll_loss"] == pytest.approx(wanted, rel=0.05)
    for key in ("num_updates", "settings"):
        assert [row[key] for row in ours["history"]] == [row[key] for row in released["history"]]
    assert Path(save_dir, "ccl_implausible.tsv").read_text() == listed


def test_a_checkpoints_record_of_its_data_refuses_another_vocabulary(folders):
    first, second, *rest = Path("noisy-bin/dict.xx.txt").read_text().splitlines(keepends=True)
    for lang in ("en", "xx"):
        Path(f"noisy-bin/dict.{lang}.txt").write_text("".join([second, first, *rest]))
    flags = ["--path", "noisy-run/checkpoint_last.pt", "--gen-subset", "valid", "--cpu"]
    assert "vocabulary" in run("generate", "noisy-bin", "--user-dir", PLUGIN, *flags, cwd=folders).refusal()
