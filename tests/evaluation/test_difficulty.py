"""`ccl difficulty` on fairseq's checkpoints."""

import shutil
import statistics

import pytest
import torch
from fairseq_runs import TEST_PAIRS, TRAIN_PAIRS, ccl, ccl_refusal, curriculum_state, history, train
from image_runs import TINY_WITH_IMAGES, with_images
from report_files import numbers, read_tsv
from speech_runs import FRAMEMASK, S2T, manifest


@pytest.fixture
def difficulty(tmp_path):
    """A function that runs `ccl difficulty` and returns its table's rows."""

    def rows(run, split, *flags):
        ccl("difficulty", run, "--split", split, "--out", tmp_path / "table.tsv", *flags)
        return read_tsv(tmp_path / "table.tsv")

    return rows


def test_one_draw_is_the_validation_probe_and_the_texts_are_the_users(default_run, corpus, difficulty):
    folder, _ = default_run
    rows = difficulty(folder, "valid", "--draws", 1)
    assert statistics.mean(numbers(rows, "cl")) == pytest.approx(history(folder)[-1]["valid_cl"], rel=1e-4)
    for side, lang in (("source", "en"), ("target", "xx")):
        assert [row[side] for row in rows] == (corpus / f"valid.{lang}").read_text().splitlines()
    assert "run_mean_cl" not in rows[0]
    averaged = difficulty(folder, "valid")
    assert numbers(averaged, "cl") != numbers(rows, "cl") and averaged == difficulty(folder, "valid")


@pytest.mark.parametrize("reduction", ["sum", "mean"])
def test_the_training_set_has_each_sentences_mean_over_the_run(data, default_run, tmp_path, difficulty, reduction):
    folder, epochs = default_run[0], 5
    if reduction == "mean":
        folder, epochs = tmp_path / "run", 2
        train(data, folder, "--max-epoch", epochs, "--ccl-reduction", "mean").ok()
    rows = difficulty(folder, "train", "--draws", 1)
    by_epoch = [curriculum_state(folder, f"checkpoint{epoch + 1}.pt")["scores"]["cl"] for epoch in range(epochs)]
    expected = torch.stack(by_epoch).mean(0) * (torch.tensor(numbers(rows, "tokens")) if reduction == "mean" else 1)
    assert numbers(rows, "run_mean_cl") == pytest.approx(expected.tolist(), rel=1e-4)


def test_lines_and_own_columns_follow_the_users_file_and_no_sentence_is_dropped(corpus, tmp_path, capsys):
    text = shutil.copytree(corpus, tmp_path / "text")
    for lang in ("en", "xx"):
        lines = (text / f"train.{lang}").read_text().splitlines()
        (text / f"train.{lang}").write_text("\n".join([lines[0], "", f"={lines[1]}", *lines[2:]]) + "\n")
        with (text / f"test.{lang}").open("a") as file:
            file.write(f"{lines[0]} " * 200 + "\n")
    splits = [word for split in ("train", "valid", "test") for word in (f"--{split}", text / split)]
    ccl("prepare", "text", *splits, "-s", "en", "-t", "xx", "--vocab-size", 120, "--out", tmp_path / "bin")
    train(tmp_path / "bin", tmp_path / "run", "--max-update", 2).ok()
    (tmp_path / "bin").rename(tmp_path / "moved")
    assert "--data" in ccl_refusal("difficulty", tmp_path / "run", "--split", "train")

    (tmp_path / "depth").write_text("".join(f"{-line}\r\n" for line in range(1, TRAIN_PAIRS + 2)))
    command = ["difficulty", tmp_path / "run", "--data", tmp_path / "moved", "--draws", 1]
    ccl(*command, "--split", "train", "--column", f"Depth={tmp_path / 'depth'}")
    rows = read_tsv(tmp_path / "run" / "difficulty.train.tsv")
    assert numbers(rows, "line") == [1, *range(3, TRAIN_PAIRS + 2)] == [-depth for depth in numbers(rows, "depth")]
    assert rows[1]["target"] == f"'={lines[1]}"
    assert "give one for each line" in ccl_refusal(*command, "--split", "test", "--column", f"a={tmp_path / 'depth'}")

    ccl(*command, "--split", "test")
    rows = read_tsv(tmp_path / "run" / "difficulty.test.tsv")
    assert [bool(row["cl"]) for row in rows] == [True] * TEST_PAIRS + [False]
    assert f"(line {TEST_PAIRS + 1})" in capsys.readouterr().err


def test_a_baseline_is_scored_under_rdrops_views(baseline_run, difficulty):
    assert min(numbers(difficulty(baseline_run, "test", "--draws", 1), "cl")) > 0


def test_images_give_their_names_and_objects(illustrated, tmp_path, difficulty):
    method = with_images(illustrated / "features.h5")
    train(illustrated / "bin", tmp_path / "run", "--max-update", 2, method=method, model=TINY_WITH_IMAGES).ok()
    rows = difficulty(tmp_path / "run", "valid", "--draws", 1)
    assert [row["name"] for row in rows] == (illustrated / "valid.images").read_text().split()
    assert numbers(rows, "objects") == [1 + (TRAIN_PAIRS + line) % 3 for line in range(len(rows))]
    assert statistics.mean(numbers(rows, "cl")) == pytest.approx(history(tmp_path / "run")[-1]["valid_cl"], rel=1e-4)


@pytest.mark.parametrize("method", [FRAMEMASK, ["--task", "speech_to_text", "--criterion", "cross_entropy"]])
def test_speech_gives_its_clips_and_frames(filterbanks, tmp_path, difficulty, method):
    model = [flag for flag in S2T if flag not in ("--label-smoothing", "0.1")]
    train(filterbanks, tmp_path / "run", "--max-epoch", 2, method=method, model=model).ok()
    for given, split in (("train", "train"), ("tst-COMMON_st", "tst-COMMON")):
        rows = difficulty(tmp_path / "run", given, "--draws", 1)
        clips = [(clip["id"], clip["n_frames"], clip["tgt_text"]) for clip in manifest(filterbanks, split)]
        assert [(row["name"], row["frames"], row["target"]) for row in rows] == clips
        assert ("run_mean_cl" in rows[0]) == (split == "train" and method == FRAMEMASK)


def test_refusals_name_the_cause(default_run, corpus, data, tmp_path):
    folder, out = default_run[0], ["--out", tmp_path / "table.tsv"]
    (tmp_path / "torn.pt").write_bytes((folder / "checkpoint_last.pt").read_bytes()[:999])
    (tmp_path / "extended.tsv").write_text("line\tcl\tDepth\n1\t2\t3\n")
    reordered, untranslated = (shutil.copytree(data, tmp_path / name) for name in ("reordered", "untranslated"))
    for path in reordered.glob("dict.*"):
        path.write_text("".join(reversed(path.read_text().splitlines(keepends=True))))
    for path in untranslated.glob("test.en-xx.xx.*"):
        path.unlink()
    for arguments, cause in [
        ([folder, "--split", "test", "--data", reordered, *out], "another dictionary"),
        ([folder, "--split", "test", "--data", untranslated, *out], "no target side"),
        ([folder, "--split", "test", "--data", corpus, *out], "not the prepared folder"),
        ([folder, "--split", corpus / "test"], "takes a name"),
        ([folder, "--split", "test", "--out", tmp_path / "extended.tsv"], "(depth) that would be lost"),
        ([folder, "--split", "test", "--image-features", "features.h5", *out], "would ignore --image-features"),
        ([folder, "--split", "tset", *out], "tset"),
        ([tmp_path, "--split", "test"], "no checkpoint_last.pt"),
        ([tmp_path / "torn.pt", "--split", "test"], "damaged"),
        ([folder, "--split", "test", "--out", corpus / "test.en"], "is not a table"),
        ([folder, "--split", "test", "--out", folder / "checkpoint_last.pt"], "is the input"),
        ([folder, "--split", "test", "--out", folder / "checkpoint_best.pt"], "checkpoint_best.pt"),
        ([folder, "--split", "test", "--criterion", "rdrop", *out], "ccl_rdrop"),
        ([folder, "--split", "test", "--criterion", "ccl_cipherdaug", *out], "cipher"),
        ([folder, "--split", "test", "--column", "cl=file", *out], "already"),
        ([folder, "--split", "test", "-l", "en-de", *out], "would ignore --language-pair"),
    ]:
        assert cause in ccl_refusal("difficulty", *arguments)
    assert not (tmp_path / "table.tsv").exists()
