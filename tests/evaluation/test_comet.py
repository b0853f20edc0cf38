"""The real unbabel-comet, on a tiny checkpoint that it builds itself."""

import json
import shutil
import subprocess
from pathlib import Path

import pytest
from fairseq_runs import ccl, ccl_refusal

from ccl_fairseq.evaluation.scores.comet import environment

PYTHON = environment() / "bin" / "python"
needs_comet = pytest.mark.skipif(not PYTHON.exists(), reason="needs COMET's environment; `make comet` builds it")


@pytest.fixture(scope="module")
def flags(corpus):
    """The flags of `ccl score` that name the toy test set."""
    return ["--ref", corpus / "test.xx", "--src", corpus / "test.en", "-l", "en-xx"]


@pytest.fixture(scope="module")
def system(corpus, tmp_path_factory):
    """A file of poor translations of the toy test set."""
    path = tmp_path_factory.mktemp("system") / "hyp"
    path.write_text("".join(f"{line[:12]}ü\n" for line in (corpus / "test.xx").read_text().splitlines()))
    return path


@pytest.fixture(scope="module")
def model(corpus, system, tmp_path_factory):
    """Return a tiny model's folder, and the score that COMET itself gives the system."""
    folder = tmp_path_factory.mktemp("my model")
    script = Path(__file__).with_name("build_comet_checkpoint.py")
    command = [PYTHON, "-I", script, folder, corpus / "test.en", system, corpus / "test.xx"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-3000:]
    return folder, float(result.stdout.splitlines()[-1])


@needs_comet
def test_the_score_is_comets_own_times_100_with_a_bootstrap(model, system, corpus, flags, capfd):
    folder, expected = model
    ccl("score", system, corpus / "test.xx", system, *flags, "--comet", folder, "--json")
    first, other, same = json.loads(capfd.readouterr().out)
    assert first["comet"] == same["comet"] == pytest.approx(100 * expected, abs=1e-4) != other["comet"]
    assert f"model:{folder}|scale:x100|unbabel-comet:2." in first["comet_signature"]
    assert first["comet_ci"] > 0 and 0 < other["comet_p"] < 1 == same["comet_p"]


@needs_comet
def test_a_checkpoint_that_lacks_weights_gives_no_score(model, system, flags):
    assert "estimator" in ccl_refusal("score", system, *flags, "--comet", model[0] / "checkpoints" / "partial.ckpt")


@needs_comet
def test_the_default_model_is_named_when_it_cannot_be_had(system, flags, monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("CCL_COMET_ENV", str(PYTHON.parents[1]))
    assert "Cannot download Unbabel/wmt22-comet-da" in ccl_refusal("score", system, *flags, "--comet")


@needs_comet
def test_a_model_that_names_code_is_refused(model, system, flags, tmp_path):
    folder = shutil.copytree(model[0], tmp_path / "model")
    with (folder / "hparams.yaml").open("a") as file:
        file.write("_instantiator: builtins.print\n")
    assert "names code to run" in ccl_refusal("score", system, *flags, "--comet", folder)


def test_a_missing_environment_source_or_model_is_named(system, flags, monkeypatch, tmp_path):
    monkeypatch.setenv("CCL_COMET_ENV", str(tmp_path))
    assert "run: ccl install-comet" in ccl_refusal("score", system, *flags, "--comet")
    assert "give --src" in ccl_refusal("score", system, *flags[:2], *flags[4:], "--comet")
    assert "is no COMET model" in ccl_refusal("score", system, *flags, "--comet", tmp_path / "absent.ckpt")
    (tmp_path / "thesis.tex").touch()
    assert "holds other files" in ccl_refusal("install-comet")
