"""No command runs code that a model's files name. Each attempt would only create a marker file."""

import os
import re
import sys
from argparse import Namespace
from collections import OrderedDict
from pathlib import Path

import pytest
import torch
from fairseq_runs import PLUGIN, ccl, ccl_refusal, checkpoint, run, train

from ccl_fairseq.compat.checkpoints import read_checkpoint, read_saved
from ccl_fairseq.compat.untrusted import evaluate_setting
from ccl_fairseq.errors import CCLError


@pytest.fixture
def forbidden_file(tmp_path):
    yield tmp_path / "marker"
    assert not (tmp_path / "marker").exists()


@pytest.fixture
def foreign_code(forbidden_file):
    return f"open({str(forbidden_file)!r}, 'w').close() or 50"


@pytest.fixture
def checkpoint_state(default_run):
    return checkpoint(default_run[0])


def save_checkpoint(state, folder):
    torch.save(state, folder / "model.pt")
    return folder / "model.pt"


@pytest.mark.parametrize(
    "text",
    ["1000,2000", " (0.9, 0.98)", "[(512,10,5)] + [(512,3,2)] * 4", "[True] + [False] * 2", "{'en-de': -1e-3}", "None"],
)
def test_ordinary_settings_keep_their_values(text):
    assert evaluate_setting(text) == eval(text)


@pytest.mark.parametrize(
    "text", ["print(1)", "().__class__", "[x for x in ()]", "f'{1}'", "lambda: 1", "x", "1 +", "1/0"]
)
def test_any_other_expression_is_refused(text):
    with pytest.raises(SystemExit, match="was not run"):
        evaluate_setting(text)


def test_every_module_of_fairseq_that_calls_eval_has_ours():
    root = Path(sys.modules["fairseq"].__file__).parents[1]
    paths = (path for path in root.glob("fairseq/**/*.py") if "examples" not in path.relative_to(root).parts)
    calling = [path.relative_to(root) for path in paths if re.search(rb"(?<![.\w])eval\((?!self\))", path.read_bytes())]
    assert len(calling) > 10
    assert all(sys.modules[".".join(path.with_suffix("").parts)].eval is evaluate_setting for path in calling)


def test_no_command_evaluates_a_checkpoints_setting(checkpoint_state, foreign_code, data, corpus, tmp_path):
    checkpoint_state["cfg"]["model"]["adaptive_softmax_cutoff"] = foreign_code
    model = save_checkpoint(checkpoint_state, tmp_path)
    for command in (
        ["translate", model, corpus / "test.en"],
        ["export", model, "--to", "ctranslate2", "--out", tmp_path / "exported"],
        ["difficulty", model, "--split", "test"],
    ):
        assert "was not run" in ccl_refusal(*command)
    assert "was not run" in run("generate", data, "--user-dir", PLUGIN, "--path", model, "--cpu").refusal()
    # These two build no model from the checkpoint's settings.
    ccl("average", model, "--out", tmp_path / "mean.pt")
    train(data, tmp_path / "run", "--finetune-from-model", model, "--max-update", 1, "--ccl-schedule", "off").ok()


def test_another_architectures_setting_in_an_old_checkpoint_is_not_evaluated(
    checkpoint_state, foreign_code, data, tmp_path
):
    flags = {"arch": "fconv", "task": "translation", "data": str(data), "encoder_layers": foreign_code}
    checkpoint_state |= {"cfg": None, "args": Namespace(**flags)}
    assert (
        "was not run"
        in run("generate", data, "--user-dir", PLUGIN, "--path", save_checkpoint(checkpoint_state, tmp_path)).refusal()
    )


def test_no_plugin_that_a_checkpoint_names_is_imported(checkpoint_state, foreign_code, tmp_path):
    (plugin := tmp_path / "plugin.py").write_text(foreign_code)
    checkpoint_state["cfg"]["common"]["user_dir"] = str(plugin)
    criterion = checkpoint_state["cfg"]["criterion"] = OrderedDict(
        checkpoint_state["cfg"]["criterion"], ccl_plugin=str(plugin)
    )
    vars(criterion)["_name"] = "ccl_rdrop"  # so that the flag is an item, and no attribute
    ccl("difficulty", save_checkpoint(checkpoint_state, tmp_path), "--split", "valid", "--draws", 1)
    assert str(plugin) not in repr(read_saved(tmp_path / "model.pt")["cfg"])


def test_a_checkpoint_cannot_hide_the_plugin_that_it_names(checkpoint_state, tmp_path):
    criterion = checkpoint_state["cfg"]["criterion"] = OrderedDict(
        checkpoint_state["cfg"]["criterion"], ccl_plugin="plugin.py"
    )
    whole = OrderedDict(checkpoint_state)
    vars(whole)["get"], vars(criterion)["update"] = set, OrderedDict  # in the place of those methods
    assert "plugin.py" not in repr(read_saved(save_checkpoint(whole, tmp_path))["cfg"])
    checkpoint_state["cfg"] = "criterion: {_name: ccl_rdrop, ccl_plugin: plugin.py}"
    with pytest.raises(CCLError, match="settings as a text"):
        read_checkpoint(save_checkpoint(checkpoint_state, tmp_path))


@pytest.mark.parametrize("value", ["${oc.env:HOME}", "${oc.create:{ccl_plugin: a.py}}"])
def test_a_resolver_in_a_checkpoint_is_not_called(checkpoint_state, tmp_path, value):
    checkpoint_state["cfg"]["criterion"] = value
    with pytest.raises(CCLError, match="calls a function"):
        read_checkpoint(save_checkpoint(checkpoint_state, tmp_path))


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


@pytest.mark.parametrize("is_zip", [True, False])
def test_pickled_code_is_refused_whatever_the_environment_says(forbidden_file, tmp_path, monkeypatch, is_zip):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    torch.save({"cfg": MakesAFolder(forbidden_file)}, tmp_path / "model.pt", _use_new_zipfile_serialization=is_zip)
    assert "was not opened" in ccl_refusal("difficulty", tmp_path / "model.pt", "--split", "test")


def test_a_stock_command_refuses_pickled_code(data, forbidden_file, tmp_path):
    model = save_checkpoint({"cfg": MakesAFolder(forbidden_file)}, tmp_path)
    assert "was not opened" in run("generate", data, "--user-dir", PLUGIN, "--path", model).refusal()


def test_a_speech_config_names_no_python_object(tmp_path):
    from fairseq.data.audio.data_cfg import S2TDataConfig

    (tmp_path / "config_st.yaml").write_text("audio_root: !!python/name:os.getcwd\n")
    with pytest.raises(SystemExit, match="is not plain YAML"):
        S2TDataConfig(tmp_path / "config_st.yaml")


def test_a_files_name_does_not_reach_a_shell(forbidden_file, tmp_path, monkeypatch):
    from fairseq.data.fasta_dataset import FastaDataset

    monkeypatch.chdir(tmp_path)
    (tmp_path / "$(touch marker).fasta").write_text(">one\nabc\n")
    assert len(FastaDataset("$(touch marker)")) == 1
