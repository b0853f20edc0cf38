import shutil
from argparse import Namespace
from functools import partial

import pytest
import torch
from fairseq.models.lstm import LSTMModel
from fairseq.models.transformer import TransformerModel
from fairseq.tasks.translation import TranslationConfig
from fairseq_runs import (
    BLEU,
    PLUGIN,
    TEST_PAIRS,
    TRAIN_PAIRS,
    assert_resumes_exactly,
    assert_same_run,
    history,
    run,
    train,
    train_both,
)

from ccl_fairseq.criterions import CCLCipherDAugCriterion, ConsistencyCriterionConfig
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.tasks import CCLTranslationTask

CIPHER = ["--task", "ccl_translation", "--criterion", "ccl_cipherdaug"]
FLAGS = ["--ccl-duration", 17, "--ccl-alpha-warmup", 3, "--save-interval-updates", 10]


@pytest.fixture(scope="module")
def cipher_data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("cipher") / "bin"
    prefixes = {split: corpus / split for split in ("train", "valid", "test")}
    prepare_text(prefixes, folder, TextOptions("en", "xx", vocab_size=120, cipher_keys=[1, 2]))
    return folder


@pytest.fixture(scope="module")
def unbroken_run(cipher_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, train(cipher_data, folder, *FLAGS, "--max-epoch", 3, *BLEU, "--num-workers", 1, method=CIPHER).ok()


def load_dataset_and_criterion(folder, plain_loss=False, **options):
    settings = {"train_subset": "train", "dataset_impl": None, "required_seq_len_multiple": 1, **options}
    task = CCLTranslationTask.setup_task(TranslationConfig(data=str(folder), **settings))
    task.load_dataset("train")
    config = ConsistencyCriterionConfig(sentence_avg=False, ccl_plain_loss=plain_loss)
    return task, task.with_cipher_views("train", task.dataset("train")), CCLCipherDAugCriterion(config, task)


def collate_batch(dataset, indices):
    return dataset.collater([dataset[index] for index in indices])


def unpadded_sources(view):
    return [row[row != 1].tolist() for row in view["src_tokens"]]


@pytest.mark.parametrize("left", [True, False])
def test_each_sentence_meets_one_of_its_own_ciphertexts(cipher_data, left):
    _, dataset, criterion = load_dataset_and_criterion(cipher_data, left_pad_source=left, required_seq_len_multiple=4)
    batch = collate_batch(dataset, range(TRAIN_PAIRS))
    examples = [dataset[index] for index in batch["id"].tolist()]
    drawn = []
    for seed in (0, 1, 0):
        torch.manual_seed(seed)
        plain, cipher = criterion.two_views(batch)
        assert unpadded_sources(plain) == [example["source"].tolist() for example in examples]
        own = [[view.tolist() for view in example["cipher"]] for example in examples]
        drawn.append([views.index(row) for views, row in zip(own, unpadded_sources(cipher), strict=True)])
        for view in (plain, cipher):
            assert view["src_lengths"].tolist() == list(map(len, unpadded_sources(view)))
            assert (view["src_tokens"][:, -1 if left else 0] != 1).all() and view["src_tokens"].shape[1] % 4 == 0
    assert drawn[0] == drawn[2] != drawn[1] and 0.3 < sum(drawn[0]) / TRAIN_PAIRS < 0.7


def test_batches_go_by_the_longest_view_and_difficulty_by_the_source(cipher_data):
    _, dataset, _ = load_dataset_and_criterion(cipher_data)
    examples = [dataset[index] for index in range(TRAIN_PAIRS)]
    longest = [max(map(len, [example["source"], *example["cipher"]])) for example in examples]
    assert [dataset.size(index)[0] for index in range(TRAIN_PAIRS)] == longest
    assert dataset.src_sizes.tolist() == [len(example["source"]) for example in examples] != longest


def test_truncate_source_cuts_the_ciphertexts_too(cipher_data):
    _, dataset, _ = load_dataset_and_criterion(cipher_data, truncate_source=True, max_source_positions=6)
    views = [view for index in range(TRAIN_PAIRS) for view in dataset[index]["cipher"]]
    assert max(map(len, views)) == 6 and {int(view[-1]) for view in views} == {2}


@pytest.mark.parametrize("kind", ["fused", "plain", "lstm"])
def test_the_loss_is_that_of_each_sentence_run_alone(cipher_data, kind):
    task, dataset, criterion = load_dataset_and_criterion(cipher_data, plain_loss=kind == "plain")
    sizes = dict.fromkeys(["encoder_embed_dim", "decoder_embed_dim", "decoder_out_embed_dim"], 16)
    options = Namespace(dropout=0, criterion="ccl_cipherdaug", encoder_layers=1, decoder_layers=1, **sizes)
    torch.manual_seed(0)
    model = (LSTMModel if kind == "lstm" else TransformerModel).build_model(options, task).double()
    batch = collate_batch(dataset, range(9))
    criterion.sentence_losses(model, batch)  # its first call tries the model out
    torch.manual_seed(1)
    views = criterion.two_views(batch)
    torch.manual_seed(1)
    actual = criterion.sentence_losses(model, batch).cl

    for row, sources in enumerate(zip(*map(unpadded_sources, views), strict=True)):
        previous = batch["net_input"]["prev_output_tokens"][[row]][:, batch["target"][row] != 1]
        p, q = (model(torch.tensor([ids]), torch.tensor([len(ids)]), previous)[0].log_softmax(-1) for ids in sources)
        assert actual[row].item() == pytest.approx(((p.exp() - q.exp()) * (p - q)).sum().item() / 2, rel=0.02)


def test_it_trains_on_the_fused_loss_with_a_curriculum(unbroken_run):
    folder, result = unbroken_run
    assert "Using the fused loss" in result.log
    rows = history(folder)
    assert [row["scored"] for row in rows] == [TRAIN_PAIRS] * 3 and rows[0]["mean_weight"] != 1
    assert all(row["valid_cl"] > 0 and "valid_bleu" in row for row in rows)


def test_it_needs_no_dropout(cipher_data, tmp_path):
    train(cipher_data, tmp_path, *FLAGS, "--max-epoch", 1, "--dropout", 0, method=CIPHER).ok()
    assert history(tmp_path)[0]["valid_cl"] > 1e-4


@pytest.mark.parametrize("start", ["checkpoint_2_10.pt", "checkpoint2.pt"], ids=["mid-epoch", "epoch-end"])
def test_resume_is_exact(cipher_data, unbroken_run, tmp_path, start):
    flags = [*FLAGS, "--max-epoch", 3, *BLEU, "--restore-file", unbroken_run[0] / start]
    train(cipher_data, tmp_path, *flags, method=CIPHER).ok()
    assert_same_run(tmp_path, unbroken_run[0])


def test_two_ranks_resume_exactly(cipher_data, tmp_path):
    assert_resumes_exactly(partial(train_both, cipher_data, method=CIPHER), tmp_path, *FLAGS, "--max-update", 9, at=5)
    assert history(tmp_path / "whole")[0]["scored"] == TRAIN_PAIRS


@pytest.mark.parametrize("task", ["translation", "ccl_translation"])
def test_decoding_needs_no_cipher_data(cipher_data, unbroken_run, tmp_path, task):
    plain = shutil.copytree(cipher_data, tmp_path / "bin", ignore=shutil.ignore_patterns("cipher", "*.json"))
    flags = ["--path", unbroken_run[0] / "checkpoint_best.pt", "--max-len-b", 3, "--cpu", "--num-workers", 0]
    assert run("generate", plain, "--user-dir", PLUGIN, "--task", task, *flags).ok().log.count("\nD-") == TEST_PAIRS


def test_fairseq_validate_measures_the_cl_loss(cipher_data, unbroken_run):
    flags = ["--path", unbroken_run[0] / "checkpoint_last.pt", "--batch-size", 16, "--cpu", "--log-format", "json"]
    result = run("validate", cipher_data, "--user-dir", PLUGIN, "--task", "ccl_translation", *flags).ok()
    assert result.column("valid", "valid_cl") == [pytest.approx(history(unbroken_run[0])[-1]["valid_cl"], abs=1e-4)]


def test_plain_data_stops_with_the_command_that_mends_it(data, tmp_path):
    sentence = train(data, tmp_path, "--max-epoch", 2, method=CIPHER).refusal()
    assert "ccl prepare text" in sentence and "--vocab-size 120 --cipher-keys 1 2" in sentence


def test_added_training_files_are_refused(cipher_data, tmp_path):
    folder = shutil.copytree(cipher_data, tmp_path / "bin")
    for path in list(folder.glob("train.*")):
        shutil.copy(path, folder / path.name.replace("train", "train1"))
    assert (
        "train1.*"
        in train(folder, tmp_path / "run", "--max-epoch", 2, "--upsample-primary", 1, method=CIPHER).refusal()
    )


def test_the_stock_task_is_refused(cipher_data, tmp_path):
    flags = ["--max-epoch", 2, "--task", "translation", "--ccl-schedule", "off"]
    assert "--task ccl_translation" in train(cipher_data, tmp_path, *flags, method=CIPHER).refusal()
