"""No architecture runs code that a checkpoint, its stored flags or a model's folder names."""

import argparse
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from fairseq.data import Dictionary
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from image_runs import config

from ccl_fairseq.models.speechut import SpeechUTModel
from ccl_fairseq.models.vl_t5 import VLT5Model

transformers = pytest.importorskip("transformers")

SPEECH_TASK = SimpleNamespace(data_cfg=SimpleNamespace(use_audio_input=True), target_dictionary=Dictionary())
UNKNOWN_ATTENTION = "no_such_attention"  # transformers would download one whose name had a slash


@pytest.fixture
def marker(tmp_path, monkeypatch):
    """Give the file that the foreign code would create, and answer yes if transformers asks whether to run it."""
    monkeypatch.setattr("builtins.input", lambda *_: "y")
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    return tmp_path / "ran"


def build_speechut_or_vl_t5(t5, **flags):
    args = argparse.Namespace(dropout=0.1, **flags)
    if flags.keys() & {"w2v_path", "speech_encoder"}:
        return SpeechUTModel.build_model(args, SPEECH_TASK), args
    args.t5_model = flags.get("t5_model", str(t5[0]))
    return VLT5Model.build_model(args, TranslationTask.setup_task(config(t5[1], TranslationConfig))), args


def copy_t5_with_edited_json(t5, folder, file, **changes):
    path = shutil.copytree(t5[0], folder) / file
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    return folder


@pytest.mark.parametrize("flag", ["w2v_path", "vl_t5_checkpoint"])
def test_a_pickle_that_would_call_a_function_is_refused(flag, t5, marker, tmp_path):
    class Touches:
        def __reduce__(self):
            return Path.touch, (marker,)

    torch.save({"model": Touches()}, tmp_path / "theirs.pt")
    with pytest.raises(SystemExit, match="holds objects"):
        build_speechut_or_vl_t5(t5, **{flag: str(tmp_path / "theirs.pt")})
    assert not marker.exists()


@pytest.mark.parametrize("flag", ["speech_encoder", "t5_model"])
def test_a_model_folder_with_its_own_code_is_refused(flag, t5, marker, tmp_path):
    folder = copy_t5_with_edited_json(
        t5, tmp_path / "model", "config.json", model_type="own", auto_map={"AutoConfig": "own.Config"}
    )
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w').close()")
    with pytest.raises(SystemExit, match="code of its own"):
        build_speechut_or_vl_t5(t5, **{flag: str(folder)})
    assert not marker.exists()


def test_the_attention_that_a_folder_or_a_checkpoint_names_is_ignored(t5, tmp_path):
    folder = copy_t5_with_edited_json(t5, tmp_path / "model", "config.json", attn_implementation=UNKNOWN_ATTENTION)
    started, args = build_speechut_or_vl_t5(t5, t5_model=str(folder))
    shape = json.loads(args.t5_shape)
    shape["sizes"]["attn_implementation"] = UNKNOWN_ATTENTION
    for model in (started, build_speechut_or_vl_t5(t5, t5_shape=json.dumps(shape))[0]):
        assert model.encoder.stack.config._attn_implementation in ("eager", "sdpa")
