"""Every modality in reduced precision: all of it on a GPU, and bf16 on a CPU."""

import math

import pytest
import torch
from fairseq_runs import (
    BLEU,
    CCL,
    PLUGIN,
    TINY,
    assert_same_run,
    checkpoint,
    curriculum_state,
    history,
    run,
    train,
)
from image_runs import T5, TINY_WITH_IMAGES, with_images
from speech_runs import FRAMEMASK, S2T, SPEECHUT

FLAGS = {"fp16": ["--fp16", "--fp16-init-scale", 4], "amp": ["--amp", "--amp-init-scale", 4], "bf16": ["--bf16"]}
ON_A_GPU = [pytest.param("cuda", name, kernel, marks=pytest.mark.gpu) for name in FLAGS for kernel in ("auto", "torch")]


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
    model = [flag for flag in model if flag != "--cpu" or device == "cpu"]
    train(data, tmp_path, *flags, method=method, model=model).ok()
    first, second = history(tmp_path)
    assert second["valid_loss"] < first["valid_loss"] and 0 < first["train_cl"] < math.inf and first["mean_weight"] != 1
    assert curriculum_state(tmp_path)["scores"]["cl"].dtype == torch.float32
    assert checkpoint(tmp_path)["cfg"]["common"][precision]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bf16_resumes_with_its_fp32_master_weights(device, data, tmp_path):
    """test_stages.py has this on two ranks."""
    model = [flag for flag in TINY if flag != "--cpu" or device == "cpu"]
    flags = ["--bf16", "--ccl-duration", 9, "--max-update", 5, "--save-interval-updates", 3, *BLEU]
    train(data, tmp_path / "whole", *flags, model=model).ok()
    train(
        data, tmp_path / "broken", *flags, "--restore-file", tmp_path / "whole" / "checkpoint_1_3.pt", model=model
    ).ok()
    whole, broken = (
        checkpoint(tmp_path / name)["last_optimizer_state"]["ccl_fp32_params"] for name in ("whole", "broken")
    )
    assert all(each.dtype is torch.float32 for each in whole) and not torch.equal(whole[0], whole[0].bfloat16().float())
    torch.testing.assert_close(whole, broken, rtol=0, atol=0 if device == "cpu" else 1e-3)
    if device == "cpu":  # a GPU adds in another order each time
        assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_a_stock_baseline_trains_in_bf16_and_decodes(data, tmp_path):
    stock = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy"]
    train(data, tmp_path, "--bf16", "--store-ema", "--max-update", 2, method=stock).ok()
    assert "ema_fp32_params" in checkpoint(tmp_path)["extra_state"]
    flags = ["--user-dir", PLUGIN, "--path", tmp_path / "checkpoint_last.pt", "--max-len-b", 2, "--beam", 1, "--cpu"]
    assert run("generate", data, *flags, "--num-workers", 0).ok().log.count("\nD-") == 50


def test_the_triton_kernel_trains_as_the_default_one_does(data, tmp_path):
    pytest.importorskip("triton")
    if torch.cuda.is_available():
        pytest.skip("this is the interpreter's test")
    flags = ["--max-update", 2, "--batch-size", 2, "--ccl-schedule", "off", "--disable-validation", "--no-save"]
    runs = (train(data, tmp_path / name, *flags, "--ccl-kernel", name).ok() for name in ("triton", "auto"))
    triton, default = (each.column("train_inner", "loss") for each in runs)
    assert len(triton) == 2 and triton == pytest.approx(default, abs=2e-3)
