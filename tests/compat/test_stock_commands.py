"""The faults that compat/ cures, seen through the stock commands."""

import subprocess
import sys

import pytest
import torch
from fairseq_runs import CCL, PLUGIN, TEST_PAIRS, VALID_PAIRS, checkpoint, run, train, train_args, write_user_dir


def run_generate(data, model, *flags):
    return run("generate", data, "--path", model, "--beam", 2, "--max-len-b", 8, "--cpu", "--num-workers", 0, *flags)


def translations_in_log(result):
    return sorted(line for line in result.ok().log.splitlines() if line.startswith("D-"))


def test_every_sentence_is_translated_and_validated(data, default_run):
    folder, result = default_run
    assert (
        len(translations_in_log(run_generate(data, folder / "checkpoint_best.pt", "--user-dir", PLUGIN))) == TEST_PAIRS
    )
    assert result.column("valid", "bsz")[0] * 2 == VALID_PAIRS  # the mean of two batches


def test_our_checkpoints_decode_with_no_plugin(data, default_run):
    from fairseq.modules.transformer_layer import TransformerEncoderLayerBase

    if "can_use_fastpath" in TransformerEncoderLayerBase.forward.__code__.co_names:
        pytest.skip("official 0.12.2 cannot decode any Transformer on a current torch without the plugin")
    model, flags = default_run[0] / "checkpoint_best.pt", ["--required-batch-size-multiple", 1]
    stock = run_generate(data, model, *flags, "--task", "translation")
    ours = run_generate(data, model, *flags, "--task", "ccl_translation", "--user-dir", PLUGIN)
    assert len(translations_in_log(stock)) == TEST_PAIRS and translations_in_log(stock) == translations_in_log(ours)


def test_our_checkpoints_hold_nothing_that_torch_must_be_told_to_allow(default_run):
    load = "import sys, torch; print(*torch.load(sys.argv[1], weights_only=True)['task_state'])"
    result = subprocess.run([sys.executable, "-c", load, default_run[0] / "checkpoint_last.pt"], capture_output=True)
    assert result.stdout.split() == [b"ccl"], result.stderr


def test_a_stock_checkpoint_with_bleu_counts_decodes_and_resumes(data, baseline_run, tmp_path):
    model = baseline_run / "checkpoint_last.pt"
    assert len(translations_in_log(run_generate(data, model, "--user-dir", PLUGIN))) == TEST_PAIRS
    method = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy"]
    result = train(data, tmp_path, "--restore-file", model, "--max-update", 12, method=method).ok()
    assert result.column("train_inner", "num_updates") == [11, 12]


def test_averaged_weights_decode(data, default_run, tmp_path):
    first, second = (checkpoint(default_run[0], f"checkpoint{epoch}.pt") for epoch in (4, 5))
    first["model"].update({name: (value + second["model"][name]) / 2 for name, value in first["model"].items()})
    torch.save(first, tmp_path / "average.pt")
    assert len(translations_in_log(run_generate(data, tmp_path / "average.pt", "--user-dir", PLUGIN))) == TEST_PAIRS


def test_a_refusal_ends_with_status_1_while_batches_are_being_loaded(data, tmp_path):
    """A real process, since the forked ones skip Python's exit."""
    slow = "import torch, ccl_fairseq.tasks\nfrom fairseq.data import LanguagePairDataset as Pairs\n"
    slow += "get = Pairs.__getitem__\nPairs.__getitem__ = lambda *args: (torch.rand(300_000).sort(), get(*args))[1]\n"
    flags = train_args(data, tmp_path, "--ccl-t-max", "absent", user_dir=write_user_dir(tmp_path / "slow", slow))
    command = [sys.executable, "-m", "fairseq_cli.train", *map(str, flags), "--max-epoch", "2", "--batch-size", "1"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and result.stderr.splitlines()[-1].startswith("ccl: error: --ccl-t-max")


@pytest.mark.parametrize(
    "model",
    [
        "--arch transformer_iwslt_de_en --encoder-layers 1 --decoder-layers 1 --encoder-learned-pos "
        "--encoder-embed-dim 16 --decoder-embed-dim 16 --encoder-ffn-embed-dim 16 --decoder-ffn-embed-dim 16",
        "--arch fconv --encoder-layers [(16,3)] --decoder-layers [(16,3)] "
        "--encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16",
        "--arch lstm --encoder-embed-dim 16 --decoder-embed-dim 16 --decoder-out-embed-dim 16",
    ],
    ids=lambda model: model.split()[1],
)
def test_other_architectures_train_and_decode(data, tmp_path, model):
    flags = (
        "--dropout 0.1 --optimizer adam --batch-size 64 --max-epoch 2 --num-workers 0 --cpu --distributed-world-size 1"
    )
    run("train", data, "--user-dir", PLUGIN, *CCL, *model.split(), *flags.split(), "--save-dir", tmp_path).ok()
    assert (
        len(translations_in_log(run_generate(data, tmp_path / "checkpoint_last.pt", "--user-dir", PLUGIN)))
        == TEST_PAIRS
    )
