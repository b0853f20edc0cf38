"""ccl features."""

import errno
import io
import json
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from fairseq_runs import SHARED_DATA, ccl, ccl_refusal, needs_shared
from PIL import Image

from ccl_fairseq.data.images.extraction import GridEncoder, read_photograph


def make_picture(seed=0):
    """Six flat patches, which survive a lossy codec."""
    colours = np.random.default_rng(seed).integers(0, 256, (2, 3, 3), np.uint8)
    return Image.fromarray(colours).resize((96, 64), Image.Resampling.NEAREST)


@pytest.fixture(scope="module")
def vision_model(request, tmp_path_factory):
    transformers, folder = pytest.importorskip("transformers"), tmp_path_factory.mktemp("vision")
    if getattr(request, "param", None) == "cnn":
        config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], layer_type="basic")
    else:
        sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 8}
        config = transformers.ViTConfig(image_size=32, patch_size=8, **sizes)
    torch.manual_seed(0)
    transformers.AutoModel.from_config(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    return folder


@pytest.fixture
def photo_folder(tmp_path):
    (tmp_path / "photos" / "more").mkdir(parents=True)
    for seed, name in enumerate(["a.v1.JPG", "b c.png", "more/é.webp"]):
        make_picture(seed).save(tmp_path / "photos" / name)
    (tmp_path / "photos" / "._a.jpg").write_bytes(b"macOS keeps attributes here")
    return tmp_path / "photos"


def features_argv(folder, model, out="features.h5"):
    return [
        "features",
        folder,
        "--model",
        model,
        "--regions",
        4,
        "--flip",
        "--batch-size",
        1,
        "--out",
        folder.parent / out,
    ]


def read_hdf5(path):
    with h5py.File(path) as file:
        return {name: {key: value[()] for key, value in group.items()} for name, group in file.items()}


@pytest.mark.parametrize(("name", "mode"), [("a.jpg", "RGB"), ("a.jpg", "CMYK"), ("a.png", "P"), ("a.webp", "RGBA")])
def test_every_mode_gives_the_same_colours(tmp_path, name, mode):
    make_picture().convert(mode, palette=Image.Palette.ADAPTIVE).save(tmp_path / name, quality=100)
    assert np.median(abs(np.asarray(read_photograph(tmp_path / name), int) - np.asarray(make_picture()))) <= 2


def test_grey_of_8_and_16_bits_transparency_and_rotation(tmp_path):
    grey = np.asarray(make_picture().convert("L"))
    for levels in (grey, grey.astype(np.uint16) * 257):
        Image.fromarray(levels).save(tmp_path / "grey.png")
        np.testing.assert_array_equal(read_photograph(tmp_path / "grey.png"), grey[..., None].repeat(3, 2))
    Image.new("RGBA", (2, 2), (9, 9, 9, 0)).save(tmp_path / "clear.png")
    assert read_photograph(tmp_path / "clear.png").getpixel((0, 0)) == (255, 255, 255)
    exif = Image.Exif()
    exif[0x0112] = 6  # the camera was turned clockwise
    make_picture().transpose(Image.Transpose.ROTATE_90).save(tmp_path / "turned.png", exif=exif)
    np.testing.assert_array_equal(read_photograph(tmp_path / "turned.png"), make_picture())


@pytest.mark.parametrize("vision_model", ["transformer", "cnn"], indirect=True)
def test_flipped_features_are_those_of_the_mirrored_file(photo_folder, vision_model):
    make_picture(1).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(photo_folder / "mirrored.png")
    ccl(*features_argv(photo_folder, vision_model))
    images = read_hdf5(photo_folder.parent / "features.h5")
    assert sorted(images) == ["a.v1", "b c", "mirrored", "é"]
    plain = images["b c"]
    assert plain["boxes"].tolist() == [[0, 0, 48, 32], [48, 0, 96, 32], [0, 32, 48, 64], [48, 32, 96, 64]]
    assert plain["features"].shape == (4, 8) and (plain["img_w"], plain["img_h"]) == (96, 64)
    np.testing.assert_allclose(plain["flipped_features"], images["mirrored"]["features"], atol=1e-5)
    assert not np.allclose(plain["flipped_features"], plain["features"], atol=1e-3)
    assert "--overwrite" in ccl_refusal(*features_argv(photo_folder, vision_model))


def test_an_interrupted_run_goes_on_and_redoes_a_changed_image(photo_folder, vision_model, monkeypatch, capsys):
    encode, calls = GridEncoder.encode, iter(range(99))

    def interrupted(self, fitted):
        if next(calls) == 4:
            raise KeyboardInterrupt
        return encode(self, fitted)

    monkeypatch.setattr(GridEncoder, "encode", interrupted)
    with pytest.raises(SystemExit):
        ccl(*features_argv(photo_folder, vision_model))
    assert "another --model" in ccl_refusal(*features_argv(photo_folder, vision_model), "--regions", 1)
    make_picture(7).save(photo_folder / "b c.png")
    ccl(*features_argv(photo_folder, vision_model))
    assert "1 images were done by an earlier run" in capsys.readouterr().out
    ccl(*features_argv(photo_folder, vision_model, "whole.h5"))
    np.testing.assert_equal(*(read_hdf5(photo_folder.parent / name) for name in ("features.h5", "whole.h5")))
    assert sorted(path.name for path in photo_folder.parent.iterdir()) == ["features.h5", "photos", "whole.h5"]


def test_a_broken_image_and_a_name_used_twice_are_named(photo_folder, vision_model):
    (photo_folder / "cut.jpg").write_bytes((photo_folder / "a.v1.JPG").read_bytes()[:-200])
    assert "cut.jpg cannot be read" in ccl_refusal(*features_argv(photo_folder, vision_model))
    assert not (photo_folder.parent / "features.h5").exists()
    make_picture().save(photo_folder / "more" / "cut.png")
    assert "more/cut.png are one" in ccl_refusal(*features_argv(photo_folder, vision_model))


def test_no_file_of_the_users_is_replaced_or_removed(photo_folder, vision_model):
    out, parts = photo_folder.parent / "features.h5", photo_folder.parent / "features.h5.partial"
    with h5py.File(out, "w") as file:
        file["mine"] = 1
    assert "not made by ccl features" in ccl_refusal(*features_argv(photo_folder, vision_model), "--overwrite")
    out.unlink()
    (photo_folder / "cut.jpg").write_bytes(b"")
    ccl_refusal(*features_argv(photo_folder, vision_model))
    (photo_folder / "cut.jpg").rename(parts / "notes.h5")
    ccl(*features_argv(photo_folder, vision_model))
    assert [path.name for path in parts.iterdir()] == ["notes.h5"]
    (parts / "notes.h5").unlink()
    ccl(*features_argv(photo_folder, vision_model), "--overwrite")


def test_a_full_disk_is_reported_with_the_path(photo_folder, vision_model, monkeypatch):
    class FullDisk(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    real = Path.open
    monkeypatch.setattr(
        Path, "open", lambda path, *a, **k: FullDisk() if path.name == "joined" else real(path, *a, **k)
    )
    assert "features.h5: No space left" in ccl_refusal(*features_argv(photo_folder, vision_model))


def test_no_code_that_a_models_folder_names_is_run(photo_folder, vision_model, tmp_path, monkeypatch):
    from transformers.integrations import hub_kernels

    monkeypatch.setattr(hub_kernels, "get_kernel", lambda *_, **__: pytest.fail("a kernel was asked for"))
    monkeypatch.setattr("builtins.input", lambda _: "y")
    folder, marker = shutil.copytree(vision_model, tmp_path / "model"), tmp_path / "ran"
    (folder / "own.py").write_text(f"open({str(marker)!r}, 'w')\n")
    config = json.loads((folder / "config.json").read_text()) | {"attn_implementation": "someone/kernel"}
    config["auto_map"] = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (folder / "config.json").write_text(json.dumps(config))
    ccl(*features_argv(photo_folder, folder))
    (folder / "config.json").write_text(json.dumps(config | {"model_type": "own"}))
    assert "code of its own" in ccl_refusal(*features_argv(photo_folder, folder, "other.h5")) and not marker.exists()


@needs_shared("multi30k")
def test_the_default_model_on_a_real_photograph(tmp_path):
    pytest.importorskip("transformers")
    (tmp_path / "1343426964.jpg").symlink_to(SHARED_DATA / "multi30k" / "images" / "1343426964.jpg")
    ccl("features", tmp_path, "--flip", "--out", tmp_path / "features.h5")
    (image,) = read_hdf5(tmp_path / "features.h5").values()
    plain, flipped = (image[key].reshape(6, 6, 384) for key in ("features", "flipped_features"))
    assert abs(plain - flipped[:, ::-1]).mean() < 0.7 * abs(plain - flipped).mean()
