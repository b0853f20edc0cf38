import shutil

import pytest
import torch
from fairseq_runs import TEST_PAIRS, ccl, ccl_refusal, checkpoint, run, train


def save_weights(path, **weights):
    torch.save({"model": weights}, path)
    return path


def test_the_last_epochs_mean_decodes_without_the_plugin(data, default_run, tmp_path):
    folder = default_run[0]
    ccl("average", folder, "--last", 3, "--out", tmp_path / "mean.pt")
    mean = checkpoint(tmp_path, "mean.pt")
    for name in ("encoder.embed_tokens.weight", "decoder.output_projection.weight", "decoder.layers.0.fc1.bias"):
        values = [checkpoint(folder, f"checkpoint{epoch}.pt")["model"][name] for epoch in (3, 4, 5)]
        torch.testing.assert_close(mean["model"][name], torch.stack(values).mean(0))
    assert "last_optimizer_state" not in mean and "ccl" not in mean["task_state"]
    flags = ["--max-len-b", 3, "--cpu", "--num-workers", 0, "--required-batch-size-multiple", 1]
    assert run("generate", data, "--path", tmp_path / "mean.pt", *flags).ok().log.count("\nD-") == TEST_PAIRS


def test_stock_checkpoints_average_and_can_be_fine_tuned(data, baseline_run, tmp_path):
    ccl("average", baseline_run / "checkpoint1.pt", baseline_run / "checkpoint_last.pt", "--out", tmp_path / "mean.pt")
    result = train(data, tmp_path / "run", "--finetune-from-model", tmp_path / "mean.pt", "--max-epoch", 2).ok()
    assert "Prescoring" in result.log


@pytest.mark.parametrize(("by", "pattern"), [("epoch", "checkpoint{}.pt"), ("update", "checkpoint_1_{}.pt")])
def test_numbers_sort_as_numbers_and_halves_do_not_overflow(tmp_path, by, pattern):
    for number in (2, 9, 10):
        save_weights(
            tmp_path / pattern.format(number), w=torch.tensor([number * 6400.0]).half(), steps=torch.tensor(number)
        )
    ccl("average", tmp_path, "--last", 2, "--by", by, "--out", tmp_path / "new" / "mean.pt")
    expected = {"w": torch.tensor([60800.0]).half(), "steps": torch.tensor(10)}
    torch.testing.assert_close(checkpoint(tmp_path / "new", "mean.pt")["model"], expected, rtol=0, atol=0)


def test_unfit_inputs_are_refused(tmp_path):
    good, out = save_weights(tmp_path / "checkpoint1.pt", w=torch.ones(2)), tmp_path / "mean.pt"
    (tmp_path / "cut.pt").write_bytes(good.read_bytes()[:-99])
    (tmp_path / "empty.pt").touch()
    (tmp_path / "notes.txt").write_text("hello")
    torch.save({"model": shutil.Error()}, tmp_path / "pickle.pt")
    for inputs, cause in [
        ([tmp_path], "--last N"),
        ([tmp_path, "--last", 2], "last 2 of 1 epoch checkpoints"),
        ([good, good], "named twice"),
        ([good, save_weights(tmp_path / "wider.pt", w=torch.ones(3))], "differ in w"),
        ([good, tmp_path / "cut.pt"], "cut.pt is damaged"),
        ([good, tmp_path / "empty.pt"], "empty.pt is damaged"),
        ([good, tmp_path / "notes.txt"], "notes.txt is"),
        ([good, tmp_path / "pickle.pt"], "was not opened"),
        ([good, tmp_path / "absent.pt"], "No such file"),
    ]:
        assert cause in ccl_refusal("average", *inputs, "--out", out)
    assert not out.exists() and "is the input" in ccl_refusal("average", good, "--out", good)


def test_only_an_earlier_average_is_replaced(default_run, tmp_path):
    command = ["average", default_run[0], "--last", 2, "--out"]
    for _ in range(2):
        ccl(*command, tmp_path / "mean.pt")
    (tmp_path / "notes.txt").write_text("hello")
    model = save_weights(tmp_path / "model.pt", w=torch.ones(2))
    for path in (model, default_run[0] / "checkpoint1.pt", tmp_path / "notes.txt"):
        before = path.read_bytes()
        assert "not marked as an earlier average" in ccl_refusal(*command, path) and path.read_bytes() == before


def test_an_unmarked_average_of_the_same_run_is_replaced(default_run, baseline_run, tmp_path):
    command, out = ["average", default_run[0], "--last", 2, "--out"], tmp_path / "mean.pt"
    ccl(*command, out)
    unmarked = {key: value for key, value in checkpoint(tmp_path, out.name).items() if key != "ccl_is_average"}
    for path in (out, tmp_path / "model.pt"):
        torch.save(unmarked, path)
    assert "not marked" in ccl_refusal("average", baseline_run / "checkpoint_last.pt", "--out", out)
    assert "not marked" in ccl_refusal(*command, tmp_path / "model.pt")
    ccl(*command, out)
    assert checkpoint(tmp_path, out.name)["ccl_is_average"]
