"""ccl_speech_to_text through the stock commands."""

import shutil
from functools import partial

import pytest
import soundfile
import torch
import yaml
from fairseq_runs import (
    PLUGIN,
    assert_resumes_exactly,
    assert_same_run,
    ccl,
    curriculum_state,
    history,
    run,
    train,
    train_both,
)
from speech_runs import CLIPS, CONFORMER, DECODE, EPOCH, FRAMEMASK, OWN, RDROP, S2T, SPEECHUT, manifest, sound

SETUPS = {
    "transformer": ("filterbanks", [], {"method": FRAMEMASK, "model": S2T}),
    "conformer": ("filterbanks", ["--num-workers", 2], {"method": RDROP, "model": CONFORMER}),
    "own": ("filterbanks", ["--speed-change", 0.1], {"method": FRAMEMASK, "model": OWN}),
    "speechut": ("waveforms", ["--encoder-layers", 2, "--layerdrop", 0.3], {"method": FRAMEMASK, "model": SPEECHUT}),
}
TRANSFORMER = SETUPS["transformer"][2]


@pytest.fixture(scope="module", params=SETUPS)
def unbroken_run(request, tmp_path_factory):
    data, flags, options = SETUPS[request.param]
    data, folder = request.getfixturevalue(data), tmp_path_factory.mktemp("unbroken")

    def train_into(save_dir, *more):
        return train(
            data, save_dir, "--ccl-duration", 99, "--save-interval-updates", EPOCH + 2, *flags, *more, **options
        ).ok()

    return data, folder, train_into, train_into(folder, "--max-epoch", 3)


def test_it_trains_with_a_curriculum_on_the_fused_loss(unbroken_run, tmp_path):
    _, folder, train_into, fused = unbroken_run
    assert "Using the fused loss" in fused.log
    rows = history(folder)
    assert [(row["num_updates"], row["scored"]) for row in rows] == [(n * EPOCH, CLIPS["train"]) for n in (1, 2, 3)]
    assert rows[0]["settings"]["alpha"] == 0.9 and rows[0]["valid_cl"] > 0 and rows[0]["mean_weight"] != 1
    plain = train_into(tmp_path, "--max-update", EPOCH + 2, "--ccl-plain-loss").column("train_inner", "weighted_loss")
    assert plain == pytest.approx(fused.column("train_inner", "weighted_loss")[: EPOCH + 2], rel=2e-3)


def test_resume_is_exact(unbroken_run, tmp_path):
    _, folder, train_into, _ = unbroken_run
    train_into(tmp_path, "--max-epoch", 2, "--restore-file", folder / f"checkpoint_2_{EPOCH + 2}.pt")
    train_into(tmp_path, "--max-epoch", 3)
    assert_same_run(tmp_path, folder)


def test_a_moved_folder_decodes(unbroken_run, tmp_path):
    data, folder, _, _ = unbroken_run
    flags = [*DECODE, "--max-source-positions", 50_000, "--batch-size", 8, "--path", folder / "checkpoint_best.pt"]
    moved = data.rename(tmp_path / "moved")
    try:
        log = run("generate", moved, "--user-dir", PLUGIN, *flags).ok().log
    finally:
        moved.rename(data)
    assert log.count("\nD-") == CLIPS["tst-COMMON"]


def test_stock_fairseq_reads_the_data_and_the_checkpoint(filterbanks, tmp_path):
    train(filterbanks, tmp_path, "--max-epoch", 1, "--ccl-schedule", "off", **TRANSFORMER).ok()
    flags = [*DECODE, "--batch-size", 8, "--required-batch-size-multiple", 1, "--path", tmp_path / "checkpoint1.pt"]
    assert run("generate", filterbanks, *flags).ok().log.count("\nD-") == CLIPS["tst-COMMON"]


@pytest.mark.parametrize("name", ["conformer", "speechut"])
def test_two_ranks_resume_exactly(request, tmp_path, name):
    data, _, options = SETUPS[name]
    fit = partial(train_both, request.getfixturevalue(data), **options)
    assert_resumes_exactly(fit, tmp_path, "--ccl-duration", 99, "--max-update", 6, at=4)
    assert history(tmp_path / "whole")[0]["scored"] == CLIPS["train"]


@pytest.mark.parametrize("measure", ["cl", "frames", "length"])
def test_several_splits_keep_their_own_difficulties(filterbanks, tmp_path, measure):
    flags = ["--train-subset", "train_st,train_more_st", "--ccl-difficulty", measure, "--ccl-duration", 1_000_000]
    train(filterbanks, tmp_path, *flags, "--ccl-normalize", "max", "--max-epoch", 1, **TRANSFORMER).ok()
    rows, weights = manifest(filterbanks, "train") + manifest(filterbanks, "train_more"), curriculum_state(tmp_path)
    assert history(tmp_path)[0]["scored"] == len(rows)
    scores = {
        "cl": weights["scores"]["cl"],
        "frames": torch.tensor([int(row["n_frames"]) for row in rows]),
        "length": torch.tensor([len(row["src_text"].split()) for row in rows]),
    }[measure]
    difficulty = (scores - scores.min()) / scores.max()
    torch.testing.assert_close(weights["weights"], (1 - difficulty).exp() - 1, atol=1e-4, rtol=0)  # at competence 0


def test_a_difficulty_file_has_a_number_for_the_filtered_clips_too(mustc, tmp_path):
    ccl("prepare", "mustc", mustc, "-t", "de", "--vocab-size", 40, "--max-frames", 80, "--out", tmp_path / "st")
    (tmp_path / "hard.txt").write_text("".join(f"{row}\n" for row in range(CLIPS["train"])))
    flags = ["--ccl-difficulty-file", tmp_path / "hard.txt", "--ccl-duration", 1_000_000, "--max-epoch", 1]
    train(tmp_path / "st", tmp_path, *flags, "--ccl-normalize", "max", **TRANSFORMER).ok()
    rows = torch.tensor([int(row["id"].split("_")[-1]) for row in manifest(tmp_path / "st", "train")])
    assert len(rows) < CLIPS["train"]
    expected = (1 - (rows - rows.min()) / rows.max()).exp() - 1
    torch.testing.assert_close(curriculum_state(tmp_path)["weights"], expected, atol=1e-4, rtol=0)


def test_a_stock_manifest_of_audio_files_trains_without_sox(filterbanks, tmp_path):
    data = shutil.copytree(filterbanks, tmp_path / "data")
    soundfile.write(data / "a.flac", sound(1), 16_000)
    for split in ("train", "dev"):
        rows = "".join(f"{text}\t{data}/a.flac\t98\t{text}\n" for text in ("la gato", "un avi"))
        (data / f"{split}_st.tsv").write_text(f"id\taudio\tn_frames\ttgt_text\n{rows}")
    train(data, tmp_path / "run", "--max-epoch", 1, "--ccl-duration", 9, **TRANSFORMER).ok()
    assert history(tmp_path / "run")[0]["scored"] == 2


@pytest.mark.parametrize(
    ("data", "model", "flags", "named"),
    [
        ("waveforms", S2T, [], "without --waveforms"),
        ("filterbanks", SPEECHUT, [], "with --waveforms"),
        ("waveforms", SPEECHUT, ["--max-source-positions", 6_000], "counts a waveform's samples"),
        ("filterbanks", S2T, ["--ccl-mask-prob", 0], "--ccl-mask-prob"),
    ],
)
def test_a_setting_that_cannot_work_is_refused(request, tmp_path, data, model, flags, named):
    result = train(request.getfixturevalue(data), tmp_path, "--max-epoch", 2, *flags, method=FRAMEMASK, model=model)
    assert named in result.refusal()


def test_resampled_splits_are_refused(filterbanks, tmp_path):
    data = shutil.copytree(filterbanks, tmp_path / "data")
    config = yaml.safe_load((data / "config_st.yaml").read_text())
    (data / "config_st.yaml").write_text(yaml.safe_dump({**config, "sampling_alpha": 0.5}))
    flags = ["--max-epoch", 2, "--train-subset", "train_st,train_more_st"]
    assert "sampling_alpha" in train(data, tmp_path, *flags, **TRANSFORMER).refusal()


def test_text_cannot_be_frame_masked(data, tmp_path):
    assert "ccl_rdrop" in train(data, tmp_path, "--max-epoch", 2, "--criterion", "ccl_framemask").refusal()
