"""Every modality in reduced precision: all of it on a GPU, and bf16 on a CPU."""

import math

import pytest
import torch
from fairseq_runs import CCL, PLUGIN, TINY, checkpoint, curriculum_state, history, train, write_user_dir
from image_runs import T5, TINY_WITH_IMAGES, with_images
from speech_runs import FRAMEMASK, S2T, SPEECHUT

# The flag --bf16 would switch on TPU mode, so this sets what Hydra's common.bf16 does.
BF16 = """
import fairseq_cli.train as train
import ccl_fairseq.tasks

convert = train.convert_namespace_to_omegaconf
train.convert_namespace_to_omegaconf = lambda args: convert(type(args)(**{**vars(args), "bf16": True}))
"""
FLAGS = {"fp16": ["--fp16", "--fp16-init-scale", 4], "amp": ["--amp", "--amp-init-scale", 4], "bf16": []}
ON_A_GPU = [
    pytest.param("cuda", name, kernel, marks=pytest.mark.gpu) for name in FLAGS for kernel in ("auto", "triton")
]


@pytest.fixture(params=["text", "cipher", "images", "vl_t5", "filterbanks", "waveforms"])
def modality(request):
    """Its data, method and model."""
    fixture = request.getfixturevalue
    if request.param == "text":
        return fixture("data"), CCL, TINY
    if request.param in ("filterbanks", "waveforms"):
        return fixture(request.param), FRAMEMASK, S2T if request.param == "filterbanks" else SPEECHUT
    folder = fixture("illustrated")
    if request.param == "cipher":
        return folder / "bin", ["--task", "ccl_translation", "--criterion", "ccl_cipherdaug"], TINY
    if request.param == "images":
        return folder / "bin", with_images(folder / "features.h5"), TINY_WITH_IMAGES
    return fixture("t5")[1], with_images(folder / "features.h5"), [*T5, "--t5-model", fixture("t5")[0]]


@pytest.mark.parametrize(("device", "precision", "kernel"), [("cpu", "bf16", "auto"), *ON_A_GPU])
def test_it_learns_and_the_table_stays_in_fp32(modality, device, precision, kernel, tmp_path):
    data, method, model = modality
    flags = ["--max-epoch", 2, "--ccl-kernel", kernel, "--distributed-world-size", 1, *FLAGS[precision]]
    plugin = write_user_dir(tmp_path / "in_bf16", BF16) if precision == "bf16" else PLUGIN
    model = [flag for flag in model if flag != "--cpu" or device == "cpu"]
    train(data, tmp_path, *flags, method=method, model=model, user_dir=plugin).ok()
    first, second = history(tmp_path)
    assert second["valid_loss"] < first["valid_loss"] and 0 < first["train_cl"] < math.inf and first["mean_weight"] != 1
    assert curriculum_state(tmp_path)["scores"]["cl"].dtype == torch.float32
    assert checkpoint(tmp_path)["cfg"]["common"][precision]


def test_the_triton_kernel_trains_as_the_default_one_does(data, default_run, tmp_path):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("this is the interpreter's test")
    losses = train(data, tmp_path, "--max-update", 2, "--ccl-duration", 28, "--ccl-kernel", "triton").ok()
    assert losses.column("train_inner", "loss") == pytest.approx(
        default_run[1].column("train_inner", "loss")[:2], abs=2e-3
    )
