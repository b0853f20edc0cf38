"""The stages, through fairseq."""

import random

import pytest
import torch
from fairseq.tasks.translation import TranslationConfig
from fairseq_runs import (
    ANY_TINY,
    PLUGIN,
    TINY,
    assert_same_run,
    checkpoint,
    history,
    model_weights,
    run,
    train,
    train_both,
)
from image_runs import TINY_WITH_IMAGES, with_images
from speech_runs import FRAMEMASK, S2T

from ccl_fairseq.core import BatchPlan
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.tasks import CCLTranslationTask

EVERY_PART = [
    *("--ccl-recipe", "staged", "--ccl-views", "1,2@0.2", "--ccl-view", "cutoff", "--ccl-cutoff", "0.1,0@1"),
    *("--ccl-dropout-scale", "0.5,1@1", "--ccl-average", 0.3, "--optimizer", "ccl_muon"),
    *("--ccl-swapped", 0.3, "--ccl-reversed", "0.5,0@1", "--ccl-subword-dropout", 0.1),
]


def unpadded_rows(batch):
    return [tuple(row[row != 1].tolist()) for row in batch]


@pytest.mark.parametrize("left_pad", [True, False])
def test_a_staged_batch_is_what_fairseq_would_collate(data, left_pad):
    options = {"left_pad_source": left_pad, "dataset_impl": None, "required_seq_len_multiple": 1}
    task = CCLTranslationTask.setup_task(TranslationConfig(data=str(data), **options))
    task.load_dataset("train")
    pairs = task.dataset("train")
    sample = pairs.collater([pairs[index] for index in range(40)])
    torch.manual_seed(0)
    staged = task.staged_sample(sample, BatchPlan(sample["id"], torch.ones(40), reversed=0.5, subword_dropout=0.3))

    def texts(batch):
        sides = (unpadded_rows(batch["net_input"]["src_tokens"]), unpadded_rows(batch["target"]))
        return list(zip(*(["".join(task.src_dict[id] for id in row) for row in side] for side in sides), strict=True))

    kept = [new == old for new, old in zip(texts(staged), texts(sample), strict=True) if new in (old, old[::-1])]
    assert len(kept) == 40 and 10 < sum(kept) < 30 and staged["ntokens"] > sample["ntokens"]

    sides = zip(unpadded_rows(staged["net_input"]["src_tokens"]), unpadded_rows(staged["target"]), strict=True)
    items = [{"id": id, "source": torch.tensor(a), "target": torch.tensor(b)} for id, (a, b) in enumerate(sides)]
    theirs = pairs.collater(items)
    assert theirs["ntokens"] == staged["ntokens"] and torch.equal(theirs["target"], staged["target"][theirs["id"]])
    torch.testing.assert_close(
        theirs["net_input"], {key: each[theirs["id"]] for key, each in staged["net_input"].items()}
    )


@pytest.mark.parametrize(("fit", "flags"), [(train, []), (train_both, ["--bf16"])], ids=["one", "two-ranks-bf16"])
def test_every_part_resumes_exactly(data, tmp_path, fit, flags):
    flags = [*EVERY_PART, *flags, "--max-update", 10, "--save-interval-updates", 3]
    fit(data, tmp_path / "whole", *flags)
    fit(data, tmp_path / "broken", *flags, "--restore-file", tmp_path / "whole" / "checkpoint_1_3.pt")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    assert history(tmp_path / "whole")[-1]["settings"]["stages"]["curves"]["views"] == "1,2@0.2"


def test_the_average_is_what_is_validated_and_saved_and_it_leaves_training_alone(data, default_run, tmp_path):
    result = train(data, tmp_path, "--max-epoch", 5, "--ccl-average", 0.5).ok()
    trained, plain = checkpoint(tmp_path)["task_state"]["ccl"]["average"]["trained"], model_weights(default_run[0])
    assert all(torch.equal(trained[name], plain[name]) for name in trained.keys() & plain.keys())
    assert not torch.equal(model_weights(tmp_path)["decoder.embed_tokens.weight"], plain["decoder.embed_tokens.weight"])
    flags = ["--user-dir", PLUGIN, "--path", tmp_path / "checkpoint_last.pt", "--batch-size", 16, "--num-workers", 0]
    again = run("validate", data, *flags, "--task", "ccl_translation", "--log-format", "json", "--cpu").ok()
    assert (
        again.column("valid", "loss")
        == result.column("valid", "loss")[-1:]
        != default_run[1].column("valid", "loss")[-1:]
    )


def test_implausible_pairs_are_listed_and_in_no_batch_on_any_rank_or_after_a_resume(tmp_path):
    draw, words = random.Random(0), [a + b for a in "bcdfghjklm" for b in "aeiouy"]
    sources = [" ".join(draw.choices(words, k=10)) for _ in range(400)]
    targets = [sources[(row + 10) % 400 if row % 10 == 0 else row].upper() for row in range(400)]
    for lang, lines in (("en", sources), ("xx", targets)):
        (tmp_path / f"text.{lang}").write_text("\n".join(lines))
    prepare_text(dict.fromkeys(("train", "valid"), tmp_path / "text"), tmp_path / "bin", TextOptions("en", "xx", 180))
    flags = ["--ccl-drop-implausible", "--ccl-swapped", 0.3, "--batch-size", 40, "--max-epoch", 2]
    result, _ = train_both(tmp_path / "bin", tmp_path / "whole", *flags)
    listed = [line.split("\t") for line in (tmp_path / "whole" / "ccl_implausible.tsv").read_text().splitlines()[1:]]
    assert [int(line) for _, line, _ in listed] == list(range(1, 401, 10))
    assert sum(result.column("train_inner", "bsz")) == 2 * 360
    train_both(tmp_path / "bin", tmp_path / "broken", *flags, "--restore-file", tmp_path / "whole" / "checkpoint1.pt")
    assert_same_run(tmp_path / "broken", tmp_path / "whole")


def test_simcut_needs_no_dropout_and_an_rnn_takes_the_stages(data, tmp_path):
    simcut = ["--ccl-view", "cutoff", "--ccl-divergence", "simcut", "--dropout", 0, "--ccl-views", "2,1@0.5"]
    rnn = [*ANY_TINY[:6], *ANY_TINY[14:], "--arch", "lstm", "--encoder-embed-dim", 8, "--decoder-embed-dim", 8]
    result = train(
        data, tmp_path, "--ccl-recipe", "staged", *simcut, "--max-update", 4, model=[*rnn, "--decoder-out-embed-dim", 8]
    ).ok()
    (row,) = history(tmp_path)
    assert row["scored"] <= 2 * 16 and row["train_cl"] > 0 and result.column("train_inner", "cl_loss")[2:] == [0, 0]


def test_speech_and_images_get_the_parts_that_apply(filterbanks, illustrated, tmp_path):
    flags = ["--ccl-recipe", "staged", "--max-update", 2]
    refused = train(filterbanks, tmp_path, *flags, "--ccl-drop-implausible", method=FRAMEMASK, model=S2T)
    assert "--ccl-drop-implausible cannot be used here: only text" in refused.refusal()
    train(filterbanks, tmp_path / "speech", *flags, method=FRAMEMASK, model=S2T).ok()
    images = {"method": with_images(illustrated / "features.h5"), "model": TINY_WITH_IMAGES}
    train(illustrated / "bin", tmp_path / "images", *flags, "--criterion", "ccl_rdrop", **images).ok()
    speech, images = (history(tmp_path / name)[-1]["settings"]["stages"] for name in ("speech", "images"))
    assert speech["average"] and images["curves"].keys() - speech["curves"].keys() == {"reversed", "subword_dropout"}


@pytest.mark.gpu
@pytest.mark.parametrize("precision", [[], ["--bf16"], ["--fp16", "--fp16-init-scale", 4]], ids=str)
def test_every_part_learns_and_resumes_on_a_gpu(data, tmp_path, precision):
    flags = [*EVERY_PART, *precision, "--max-update", 21, "--save-interval-updates", 3]
    model = [flag for flag in TINY if flag != "--cpu"]
    whole = train(data, tmp_path / "whole", *flags, model=model).ok().column("valid", "nll_loss")
    start = tmp_path / "whole" / "checkpoint_2_9.pt"
    broken = train(data, tmp_path / "broken", *flags, "--restore-file", start, model=model).ok()
    assert whole[-1] < whole[0] and broken.column("valid", "nll_loss")[-1] == pytest.approx(whole[-1], abs=0.01)
