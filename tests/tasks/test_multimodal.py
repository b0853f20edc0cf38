"""ccl_multimodal_translation through the stock commands."""

import shutil
from functools import partial

import numpy as np
import pytest
import torch
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq_runs import (
    PLUGIN,
    TEST_PAIRS,
    TINY,
    TRAIN_PAIRS,
    assert_resumes_exactly,
    assert_same_run,
    curriculum_state,
    history,
    run,
    train,
    train_both,
)
from image_runs import SENTENCES, T5, TINY_WITH_IMAGES, WIDTH, config, with_images, write_detections

from ccl_fairseq.criterions import CCLCipherDAugCriterion
from ccl_fairseq.criterions.base import ConsistencyCriterionConfig
from ccl_fairseq.tasks.multimodal import CCLMultimodalTranslationTask, MultimodalConfig

TWO_EPOCHS = ["--max-epoch", 2, "--save-interval-updates", 9]


@pytest.fixture(scope="module", params=["tiny", "vl_t5"])
def data_and_options(request, illustrated):
    if request.param == "tiny":
        data, model = illustrated / "bin", TINY_WITH_IMAGES
    else:
        folder, data = request.getfixturevalue("t5")
        model = [*T5, "--t5-model", folder]
    return data, {"method": [*with_images(illustrated / "features.h5"), "--ccl-duration", 99], "model": model}


@pytest.fixture(scope="module")
def unbroken_run(data_and_options, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, train(data_and_options[0], folder, *TWO_EPOCHS, **data_and_options[1]).ok().log


def run_generate(data, folder, *flags):
    model = ["--user-dir", PLUGIN, "--path", folder / "checkpoint_last.pt"]
    return run("generate", data, *model, "--max-len-b", 4, "--beam", 2, "--num-workers", 0, *flags)


def test_the_log_gives_the_loss_the_second_view_and_the_inferred_alpha(data_and_options, unbroken_run):
    folder, log = unbroken_run
    assert "Using the fused loss" in log and "with mirrored boxes" in log and "That is an inference" in log
    assert ("Prescoring" in log) == ("vl_t5" in data_and_options[1]["model"])
    task = TranslationTask.setup_task(config(data_and_options[0], TranslationConfig))
    task.load_dataset("train")
    assert history(folder)[0]["settings"]["alpha"] == pytest.approx(0.03 * task.dataset("train").tgt_sizes.mean())


def test_resume_is_exact_with_loader_workers(data_and_options, unbroken_run, tmp_path):
    start = unbroken_run[0] / "checkpoint_2_9.pt"
    train(
        data_and_options[0], tmp_path, *TWO_EPOCHS, "--restore-file", start, "--num-workers", 2, **data_and_options[1]
    ).ok()
    assert_same_run(tmp_path, unbroken_run[0])


@pytest.mark.parametrize("data_and_options", ["vl_t5"], indirect=True)  # test_cipherdaug.py has fairseq's Transformer
def test_two_ranks_resume_exactly(data_and_options, tmp_path):
    assert_resumes_exactly(
        partial(train_both, data_and_options[0], **data_and_options[1]), tmp_path, "--max-update", 6, at=5
    )
    assert history(tmp_path / "whole")[-1]["scored"] == TRAIN_PAIRS


def test_decoding_needs_the_images_and_depends_on_them(data_and_options, unbroken_run, illustrated, tmp_path):
    task = with_images(illustrated / "features.h5")[:-2]
    logs = [
        run_generate(data_and_options[0], unbroken_run[0], *task, *more).ok().log for more in ([], ["--shuffle-images"])
    ]
    own, shuffled = ({line for line in log.splitlines() if line.startswith("H-")} for log in logs)
    assert len(own) == TEST_PAIRS and len(own & shuffled) < TEST_PAIRS / 10
    assert "trained with images" in run_generate(data_and_options[0], unbroken_run[0]).refusal()
    wider = write_detections(tmp_path / "wider.h5", [f"test{line}" for line in range(TEST_PAIRS)], WIDTH + 1)
    assert "width 6 and these have 7" in run_generate(data_and_options[0], unbroken_run[0], *task[:-1], wider).refusal()


def test_each_row_of_both_views_has_its_sentences_image(illustrated):
    settings = config(illustrated / "bin", MultimodalConfig, image_features=str(illustrated / "features.h5"))
    task = CCLMultimodalTranslationTask.setup_task(settings)
    task._ccl_criterion = CCLCipherDAugCriterion(ConsistencyCriterionConfig(), task)
    task.load_dataset("train")
    batch = task.dataset("train").collater([task.dataset("train")[index] for index in range(12)])
    first, second = task._ccl_criterion.two_views(batch)
    assert first["regions"][:, 0, 0].tolist() == second["regions"][:, 0, 0].tolist() == batch["id"].tolist()
    assert (~first["region_padding"]).sum(1).tolist() == (2 + batch["id"] % 3).tolist()
    torch.testing.assert_close(second["boxes"][:, 0, 0], 1 - first["boxes"][:, 0, 2])


def test_objects_are_counted_where_there_are_detections(illustrated, tmp_path):
    flags = ["--ccl-difficulty", "objects", "--ccl-normalize", "max", "--ccl-duration", 1_000_000, "--max-epoch", 1]
    method = with_images(illustrated / "features.h5", "ccl_rdrop")
    train(illustrated / "bin", tmp_path, *flags, method=method, model=TINY_WITH_IMAGES).ok()
    expected = (1 - torch.arange(TRAIN_PAIRS) % 3 / 3).exp() - 1
    torch.testing.assert_close(curriculum_state(tmp_path)["weights"], expected, atol=1e-4, rtol=0)


def test_arrays_train_a_plain_criterion_but_have_no_objects(illustrated, tmp_path):
    for split, count in SENTENCES.items():
        np.save(tmp_path / f"{split}.npy", np.ones((count, WIDTH), "f"))

    def train_with(criterion, *flags):
        options = {"method": with_images(tmp_path, criterion), "model": TINY_WITH_IMAGES}
        return train(illustrated / "bin", tmp_path / criterion, "--max-epoch", 2, *flags, **options)

    first, second = train_with("label_smoothed_cross_entropy").ok().column("valid", "loss")
    assert second < first
    assert "no detections" in train_with("ccl_rdrop", "--ccl-difficulty", "objects").refusal()


def test_a_missing_image_or_a_model_that_takes_none_is_refused(illustrated, tmp_path):
    data, method = shutil.copytree(illustrated / "bin", tmp_path / "bin"), with_images(illustrated / "features.h5")
    assert "takes no images" in train(data, tmp_path, "--max-epoch", 2, method=method, model=TINY).refusal()
    (data / "train.images").write_text((data / "train.images").read_text().replace("train8.", "lost."))
    assert "line 9, lost" in train(data, tmp_path, "--max-epoch", 2, method=method, model=TINY_WITH_IMAGES).refusal()
