"""A checkpoint records what it was trained on, and other data is refused wherever the two meet."""

import shutil

import h5py
import pytest
import torch
from fairseq_runs import (
    PLUGIN,
    TRAIN_PAIRS,
    ccl,
    ccl_refusal,
    checkpoint,
    history,
    run,
    train,
    train_on_two_ranks,
)
from image_runs import TINY_WITH_IMAGES, with_images
from report_files import read_tsv
from speech_runs import DECODE, FRAMEMASK, S2T

from ccl_fairseq.data import provenance
from ccl_fairseq.data.provenance import KEY, check_agreement, record_in
from ccl_fairseq.errors import CCLError

BASELINE = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy"]
SWAPPED = ["-s", "xx", "-t", "en"]


def prepare_edited(corpus, out, *flags, split="train", change=list):
    text = shutil.copytree(corpus, out.with_name(f"{out.name} text"))
    for path in text.glob(f"{split}.*"):
        path.write_text("".join(change(path.read_text().splitlines(keepends=True))))
    splits = [word for name in ("train", "valid", "test") for word in (f"--{name}", text / name)]
    ccl("prepare", "text", *splits, "-s", "en", "-t", "xx", "--out", out, *flags)
    return out


@pytest.fixture(scope="module")
def relearned(corpus, tmp_path_factory):
    """Prepare a vocabulary of the same size from fewer lines."""
    out = tmp_path_factory.mktemp("relearned") / "bin"
    return prepare_edited(corpus, out, "--vocab-size", 120, change=lambda lines: lines[20:])


@pytest.fixture(scope="module")
def reordered_data(corpus, data, tmp_path_factory):
    return prepare_edited(
        corpus, tmp_path_factory.mktemp("reordered") / "bin", "--vocabulary-from", data, change=reversed
    )


@pytest.fixture
def last_pt(default_run):
    return default_run[0] / "checkpoint_last.pt"


def run_model(data, model, *flags, command="generate"):
    limits = ["--task", "translation", "--batch-size", 64] if command == "validate" else ["--max-len-b", 2, "--beam", 1]
    return run(command, data, "--user-dir", PLUGIN, "--path", model, "--cpu", "--num-workers", 0, *limits, *flags)


def test_fine_tuning_needs_the_vocabulary_and_not_the_corpus(relearned, reordered_data, last_pt, tmp_path):
    flags = ["--finetune-from-model", last_pt, "--max-update", 2]
    assert "--vocabulary-from" in train(relearned, tmp_path, *flags).refusal()
    assert "en-xx against xx-en" in train(reordered_data, tmp_path, *flags, *SWAPPED).ok().log
    assert checkpoint(tmp_path)[KEY]["languages"]["direction"] == "xx-en"


@pytest.mark.parametrize("way", [["--continue-once"], ["--reset-optimizer", "--restore-file"]], ids=" ".join)
def test_resuming_needs_the_same_sentences_in_the_same_order(reordered_data, last_pt, tmp_path, way):
    assert "another training set" in train(reordered_data, tmp_path, "--max-epoch", 6, *way, last_pt).refusal()


def test_resuming_needs_the_validation_set_and_the_direction(corpus, data, last_pt, tmp_path):
    shutil.copy(last_pt, tmp_path)
    other = prepare_edited(corpus, tmp_path / "bin", "--vocab-size", 120, split="valid", change=lambda lines: lines[1:])
    assert "another validation set" in train(other, tmp_path, "--max-epoch", 6).refusal()
    assert "had another validation set" in train(other, tmp_path, "--max-epoch", 5, "--reset-meters").ok().log
    for result in train_on_two_ranks(data, tmp_path, "--max-epoch", 6, *SWAPPED):
        assert "en-xx against xx-en" in result.refusal()


def test_a_folder_prepared_again_elsewhere_resumes(corpus, last_pt, tmp_path):
    again = prepare_edited(corpus, tmp_path / "bin", "--vocab-size", 120)
    train(again, tmp_path, "--max-epoch", 6, "--restore-file", last_pt).ok()
    assert len(history(tmp_path)) == 6 and checkpoint(tmp_path)[KEY] == checkpoint(last_pt.parent)[KEY]


def test_a_baseline_is_guarded_and_is_not_averaged_with_another_vocabulary(data, relearned, last_pt, tmp_path):
    train(relearned, tmp_path, "--max-update", 1, method=BASELINE).ok()
    assert "another dictionary" in train(data, tmp_path, "--max-update", 2, method=BASELINE).refusal()
    other = tmp_path / "checkpoint_last.pt"
    assert "another dictionary" in ccl_refusal("average", last_pt, other, "--out", tmp_path / "mean.pt")
    assert f"{other} was trained with another dictionary" in run_model(data, f"{last_pt}:{other}").refusal()


def test_an_average_keeps_the_record_even_if_its_last_input_has_none(baseline_run, last_pt, tmp_path):
    ccl("average", last_pt, baseline_run / "checkpoint_last.pt", "--out", tmp_path / "mean.pt")
    assert checkpoint(tmp_path, "mean.pt")[KEY] == checkpoint(last_pt.parent)[KEY]


@pytest.mark.parametrize("command", ["generate", "interactive", "validate"])
def test_decoding_needs_the_vocabulary(relearned, last_pt, command):
    assert "--vocabulary-from" in run_model(relearned, last_pt, command=command).refusal()


def test_decoding_needs_the_direction_the_size_and_the_subword_model(corpus, data, relearned, last_pt, tmp_path):
    assert "CCL_ACCEPT_OTHER=languages" in run_model(data, last_pt, *SWAPPED).refusal()
    smaller = prepare_edited(corpus, tmp_path / "bin", "--vocab-size", 100)
    assert "another dictionary" in run_model(smaller, last_pt, command="validate").refusal()
    splitting = ["--bpe", "sentencepiece", "--sentencepiece-model", relearned / "sentencepiece.bpe.model"]
    assert "not the data's subword model" in run_model(data, last_pt, *splitting, command="interactive").refusal()


def test_another_corpus_is_scored_without_the_runs_own_columns(reordered_data, last_pt, tmp_path, capsys):
    command = [
        "difficulty",
        last_pt,
        "--split",
        "train",
        "--data",
        reordered_data,
        "--draws",
        1,
        "--out",
        tmp_path / "a.tsv",
    ]
    ccl(*command)
    assert "run_mean_cl" not in read_tsv(tmp_path / "a.tsv")[0] and "not the run's" in capsys.readouterr().err
    assert "--split is given twice" in ccl_refusal(*command, "--split", "test")


def test_a_changed_difficulty_file_is_not_passed_over(data, tmp_path):
    path = tmp_path / "scores.txt"
    flags = ["--ccl-duration", 28, "--ccl-difficulty-file", path]
    path.write_text("".join(f"{line}\n" for line in range(TRAIN_PAIRS)))
    train(data, tmp_path, "--max-update", 1, *flags).ok()
    path.write_text("".join(f"{line % 5}\n" for line in range(TRAIN_PAIRS)))
    assert "another --ccl-difficulty-file" in train(data, tmp_path, "--max-update", 2, *flags).refusal()


def test_other_images_ciphers_or_image_features_are_refused(illustrated, tmp_path):
    data, features = illustrated / "bin", shutil.copy(illustrated / "features.h5", tmp_path)

    def train_on(data, *flags):
        return train(data, tmp_path, "--max-update", 2, *flags, method=with_images(features), model=TINY_WITH_IMAGES)

    train_on(data, "--max-update", 1).ok()
    assert "training images or their features" in train_on(data, "--shuffle-images").refusal()
    other_key = prepare_edited(illustrated, tmp_path / "other" / "bin", "--vocabulary-from", data, "--cipher-keys", 2)
    assert "another cipher" in train_on(other_key).refusal()
    with h5py.File(features, "a") as file:
        file.attrs.update(model="models/resnet-50", regions=4)
    task = with_images(features)[:-2]
    assert "against 4 regions from resnet-50" in run_model(data, tmp_path / "checkpoint_last.pt", *task).refusal()


def test_other_recordings_or_speech_features_are_refused(filterbanks, tmp_path):
    data, model = shutil.copytree(filterbanks, tmp_path / "moved"), tmp_path / "run" / "checkpoint_last.pt"
    train(filterbanks, model.parent, "--max-update", 1, method=FRAMEMASK, model=S2T).ok()
    header, *rows = (data / "train_st.tsv").read_text().splitlines(keepends=True)
    (data / "train_st.tsv").write_text("".join([header, *reversed(rows)]))
    resumed = train(data, model.parent, "--max-update", 2, method=FRAMEMASK, model=S2T)
    assert "another training set" in resumed.refusal()

    config = data / "config_st.yaml"
    config.write_text(config.read_text().replace("- utterance_cmvn", "- specaugment"))
    assert "utterance_cmvn against 80 filterbanks with no normalisation" in run_model(data, model, *DECODE).refusal()
    flags = ["--max-update", 1, "--load-pretrained-encoder-from", model]
    assert "kind of speech input" in train(data, tmp_path / "new", *flags, method=FRAMEMASK, model=S2T).refusal()


def test_only_the_named_difference_is_accepted(monkeypatch, caplog):
    first, second = ({"data": {"training set": text}, "validation": {"validation set": text}} for text in "ab")
    monkeypatch.setenv("CCL_ACCEPT_OTHER", "data")
    with pytest.raises(CCLError, match="CCL_ACCEPT_OTHER=data,validation"):
        check_agreement("model.pt", first, second, first)
    assert "another training set, which CCL_ACCEPT_OTHER accepts" in caplog.text
    monkeypatch.setenv("CCL_ACCEPT_OTHER", "all")
    with pytest.raises(CCLError, match="and not all"):
        check_agreement("model.pt", first, second, first)


def test_rounding_is_no_difference_and_other_values_are():
    values = torch.randn(512, generator=torch.Generator().manual_seed(0))
    exact, rounded, other = ({"data": {"set": each.tolist()}} for each in (values, values.bfloat16(), values.flip(0)))
    check_agreement("model.pt", exact, rounded, ["data"])
    with pytest.raises(CCLError, match="another set"):
        check_agreement("model.pt", exact, other, ["data"])


def test_a_later_format_is_refused():
    with pytest.raises(CCLError, match="upgrade"):
        record_in({KEY: {"format": 2}}, "model.pt")


def test_a_huge_file_is_known_by_its_size_and_some_blocks(tmp_path, monkeypatch):
    monkeypatch.setattr(provenance, "_BLOCK_BYTES", 2)
    monkeypatch.setattr(provenance, "_MOST_BLOCKS", 3)
    found = []
    for text in ("aabbccddee", "aaXXccddee", "aabbcXddee", "aabbccddeX", "aabbccddeee"):
        (tmp_path / "file").write_text(text)
        found.append(provenance.digest_of_files([tmp_path / "file"]))
    assert found[0] == found[1] and len(set(found)) == 4
