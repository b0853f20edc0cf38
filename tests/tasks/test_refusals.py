"""Settings under which the method would do nothing, or the wrong thing, stop before the first update."""

import pytest
from fairseq_runs import train

STOCK_TASK = ["--task", "translation", "--criterion", "ccl_rdrop"]


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        (["--dropout", 0], "--dropout"),
        (["--dropout", 0, "--ccl-prescore", "yes"], "--dropout"),
        (["--dropout", 0, "--encoder-layerdrop", 0.5], "--dropout"),
        (["--disable-validation"], "--ccl-schedule off"),
        (["--valid-subset", "train", "--ignore-unused-valid-subsets"], "--valid-subset"),
        (["--best-checkpoint-metric", "valid_cl"], "--best-checkpoint-metric loss"),
        (["--ccl-schedule", "gap"], "--ccl-t-max"),
        (["--ccl-schedule", "cosine"], "gap, linear, sqrt, off"),
        (["--ccl-t-max", "no/such/run"], "no/such/run"),
        (["--max-epoch", 0], "--ccl-duration"),
        (["--ccl-duration", 3, "--ccl-prescore", "no"], "--ccl-prescore no"),
        (["--ccl-difficulty", "frames"], "no frames"),
        (["--ccl-difficulty-file", "missing.txt"], "missing.txt"),
        (["--criterion", "label_smoothed_cross_entropy"], "--criterion ccl_rdrop"),
        (STOCK_TASK, "--task ccl_translation"),
        ([*STOCK_TASK, "--ccl-schedule", "off", "--ccl-alpha-warmup", 5], "--task ccl_translation"),
    ],
    ids=lambda value: " ".join(map(str, value)) if isinstance(value, list) else "",
)
def test_a_useless_or_wrong_setting_is_refused_with_its_remedy(data, tmp_path, flags, remedy):
    result = train(data, tmp_path, "--max-epoch", 3, *flags)
    assert remedy in result.refusal()
    assert not result.stats("train_inner") and not list(tmp_path.glob("[!.]*"))


def test_shards_are_refused(data, tmp_path):
    assert "one folder" in train(f"{data}:{data}", tmp_path, "--max-epoch", 3).refusal()
