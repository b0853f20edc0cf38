"""Keeping images with their sentences, from `ccl prepare` to the features that a user already has."""

import gzip
import json
import pickle
import shutil

import h5py
import numpy as np
import pytest
import torch
from fairseq_runs import SHARED_DATA, TRAIN_PAIRS, ccl, ccl_refusal, needs_shared
from image_runs import WIDTH, write_detections

from ccl_fairseq.data.images.feature_files import FeatureFiles
from ccl_fairseq.data.images.image_lists import image_id
from ccl_fairseq.errors import CCLError

KEPT = [line for line in range(TRAIN_PAIRS) if line not in (0, 5)]


def prepare_argv(folder):
    splits = ["--train", folder / "train", "--valid", folder / "valid"]
    return ["prepare", "text", *splits, "-s", "en", "-t", "xx", "--vocab-size", 120, "--out", folder / "new"]


@pytest.fixture(scope="module")
def filtered(illustrated, tmp_path_factory):
    """Return a folder in which two training pairs were filtered, and whose image list was saved on Windows."""
    folder = shutil.copytree(illustrated, tmp_path_factory.mktemp("filtered") / "copy")
    lines = (folder / "train.xx").read_text().splitlines()
    (folder / "train.xx").write_text("".join(f"{line * (number in KEPT)}\n" for number, line in enumerate(lines)))
    names = (folder / "train.images").read_text().replace("train", "photos\\train").replace("\n", " \r\n")
    (folder / "train.images").write_bytes(f"\ufeff{names}\r\n".encode())
    ccl(*prepare_argv(folder))
    return folder / "new"


def open_training_images(data, *paths):
    return FeatureFiles(paths).open_split(data, "train", len(KEPT))


def first_feature_of_each_image(images):
    return [images.regions(sentence).features[0, 0] for sentence in range(len(KEPT))]


def test_images_stay_with_their_sentences_through_filtering(illustrated, filtered):
    images = open_training_images(filtered, illustrated / "features.h5")
    assert (
        first_feature_of_each_image(images) == first_feature_of_each_image(pickle.loads(pickle.dumps(images))) == KEPT
    )
    assert images.count_objects() == [1 + line % 3 for line in KEPT]


def test_boxes_under_another_name_are_refused_and_other_keys_are_named(tmp_path, capsys):
    for name in ("bbox", "attr_id"):
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_group("a").update({"features": np.ones((2, 3)), name: np.ones((2, 4))})
    with pytest.raises(CCLError, match="'bbox'; call it boxes"):
        FeatureFiles([tmp_path / "bbox.h5"])
    assert FeatureFiles([tmp_path / "attr_id.h5"]).width == 3
    assert "the key 'attr_id' is not used" in capsys.readouterr().err


def test_boxes_are_shares_of_the_image_and_are_mirrored(illustrated, filtered):
    images = open_training_images(filtered, illustrated / "features.h5")
    plain = images.regions(3)
    mirrored = images.flipped(3, plain)
    np.testing.assert_allclose(plain.boxes[:, 2:] - plain.boxes[:, :2], [[0.2, 0.4]] * len(plain.boxes), atol=1e-6)
    np.testing.assert_allclose(mirrored.boxes[:, [2, 0]], 1 - plain.boxes[:, [0, 2]])
    assert np.array_equal(mirrored.boxes[:, 1::2], plain.boxes[:, 1::2]) and "mirrored boxes" in images.second_view


@pytest.mark.parametrize(
    ("name", "shape", "regions"),
    [
        ("train.npy", [WIDTH], 1),
        ("train.pth", [5, WIDTH], 5),
        ("train.npy", [WIDTH, 2, 2], 4),
        ("train.pt", [2, 2, WIDTH], 4),
    ],
)
def test_an_array_has_a_row_for_each_line_of_the_corpus(filtered, tmp_path, name, shape, regions):
    array = torch.arange(TRAIN_PAIRS, dtype=torch.half).view(-1, *[1] * len(shape)).repeat(1, *shape)
    np.save(tmp_path / name, array.numpy()) if name.endswith("npy") else torch.save(array, tmp_path / name)
    images = open_training_images(filtered, tmp_path)
    assert first_feature_of_each_image(images) == KEPT and images.regions(0).features.shape == (regions, WIDTH)
    assert images.count_objects() is None


def test_a_mask_beside_an_array_marks_its_padding(filtered, tmp_path):
    np.save(tmp_path / "train.npy", np.ones((TRAIN_PAIRS, 5, WIDTH)))
    torch.save(torch.arange(5) > torch.arange(TRAIN_PAIRS)[:, None], tmp_path / "train_mask.pth")
    assert [len(open_training_images(filtered, tmp_path).regions(sentence).features) for sentence in (0, 1, 9)] == [
        2,
        3,
        5,
    ]


def test_a_50_gigabyte_array_is_not_loaded(filtered, tmp_path):
    np.lib.format.open_memmap(tmp_path / "train.npy", "w+", "f", (TRAIN_PAIRS, 1_000, 125_000))  # a sparse file
    assert open_training_images(filtered, tmp_path).width == 125_000


def test_features_that_do_not_fit_are_refused(filtered, tmp_path):
    np.save(tmp_path / "short.npy", np.zeros((TRAIN_PAIRS - 1, WIDTH)))
    np.save(tmp_path / "objects.npy", np.array([{}] * TRAIN_PAIRS))
    (tmp_path / "broken.h5").write_text("<html>")
    write_detections(tmp_path / "some.h5", [f"train{line}" for line in range(TRAIN_PAIRS) if line != 7])
    for name, named in [
        ("short.npy", "has 101 rows and train has 102 lines"),
        ("objects.npy", "not one array of numbers"),
        ("broken.h5", "not an HDF5 file"),
        ("some.h5", "the first is line 6, train7"),
        ("absent.h5", "does not exist"),
    ]:
        with pytest.raises(CCLError, match=named):
            open_training_images(filtered, tmp_path / name)
    assert (
        open_training_images(filtered, tmp_path / "some.h5", write_detections(tmp_path / "rest.h5", ["train7"])).width
        == WIDTH
    )


def test_one_name_cannot_stand_for_two_images(illustrated, filtered, tmp_path):
    with pytest.raises(CCLError, match="different features for train7"):
        open_training_images(filtered, illustrated / "features.h5", write_detections(tmp_path / "other.h5", ["train7"]))
    data = shutil.copytree(filtered, tmp_path / "bin")
    (data / "test.images").write_text("elsewhere/train7.jpg\n")
    with pytest.raises(CCLError, match=r"elsewhere/train7.jpg and photos.train7.jpg are one"):
        open_training_images(data, illustrated / "features.h5")


def test_a_feature_that_is_no_number_is_named(filtered, tmp_path):
    np.save(tmp_path / "train.npy", np.full((TRAIN_PAIRS, WIDTH), np.nan))
    with pytest.raises(CCLError, match=r"Row 2 of .*train.npy holds NaN"):
        open_training_images(filtered, tmp_path).regions(0)


def test_one_array_cannot_serve_two_splits(filtered, tmp_path):
    np.save(tmp_path / "all.npy", np.zeros((7, WIDTH)))
    files = FeatureFiles([tmp_path / "all.npy"])
    files.open_split(filtered, "test", 7)
    with pytest.raises(CCLError, match="one array of its own"):
        files.open_split(filtered, "valid", 7)


@pytest.mark.parametrize(("names", "named"), [("a.jpg\n", "1 images for 21"), ("a.jpg\n\nb.jpg\n", "line 2, names no")])
def test_an_image_list_that_does_not_line_up_is_refused(illustrated, tmp_path, names, named):
    folder = shutil.copytree(illustrated, tmp_path / "copy")
    (folder / "valid.images").write_text(names)
    assert named in ccl_refusal(*prepare_argv(folder))


@needs_shared("multi30k")
def test_the_multi30k_repository_with_all_its_test_sets(tmp_path, capsys):
    root = SHARED_DATA / "multi30k"
    for kind in ("raw", "image_splits"):
        shutil.copytree(root / kind, tmp_path / "data" / "task1" / kind, copy_function=shutil.copyfile)
    for path in tmp_path.glob("data/task1/*/train.*"):  # the first 500 lines, for speed
        opener = gzip.open if path.suffix == ".gz" else open
        with opener(root / path.parent.name / path.name, "rb") as whole, opener(path, "wb") as part:
            part.writelines(whole.readlines()[:500])
    ccl("prepare", "multi30k", tmp_path, "--vocab-size", 500, "--out", tmp_path / "bin")
    splits = json.loads((tmp_path / "bin" / "ccl_data.json").read_text())["splits"]
    counts = {name: split["kept"] for name, split in splits.items() if split["has_images"]}
    assert counts == {"train": 500, "valid": 1014, "test": 1000, "test2017": 1000, "mscoco": 461}
    assert "no en-de text for test_2018_flickr" in capsys.readouterr().out
    assert image_id((tmp_path / "bin" / "mscoco.images").read_text().split()[0]) == "COCO_train2014_000000117071"
