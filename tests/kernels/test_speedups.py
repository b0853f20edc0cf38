"""The faster layers change the masks that are drawn, and nothing else."""

import pytest
import torch
from fairseq.models.lstm import LSTMModel
from fairseq.modules import MultiheadAttention
from fairseq_runs import checkpoint, train
from toy_models import ShiftedSource, assert_same_step, make_batch, make_criterion, make_model, step

from ccl_fairseq.compat.checkpoints import allow_stock_checkpoints
from ccl_fairseq.kernels.fairseq_layers import sped_up


def step_with_fast_layers(criterion, model):
    with sped_up(model, True):
        return step(criterion, model, make_batch())


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"decoder_normalize_before": True, "activation_fn": "gelu"},
        {"kind": LSTMModel, "decoder_out_embed_dim": 16, "criterion": "ccl_rdrop"},
    ],
)
def test_without_dropout_the_step_is_the_stock_one(options):
    criterion, model = make_criterion(ShiftedSource), make_model(dropout=0, **options)
    before = [dict(vars(module)) for module in model.modules()]
    fast = step_with_fast_layers(criterion, model)
    for module, attributes in zip(model.modules(), before, strict=True):
        assert vars(module).keys() == attributes.keys() and not getattr(module, "skip_embed_dim_check", False)
    assert_same_step(fast, step(criterion, model, make_batch()))


@pytest.mark.parametrize("where", ["dropout", "attention_dropout", "activation_dropout"])
def test_each_dropout_gives_the_cl_loss_that_the_stock_one_does(where):
    criterion, model, means = make_criterion(), make_model(**{"dropout": 0, where: 0.3}), []
    batch = make_batch([*range(8)] * 200)
    for enabled in (True, False):
        with sped_up(model, enabled), torch.no_grad():
            means.append(criterion.sentence_losses(model, batch).cl.mean().item())
    assert means[0] != means[1] and means[0] == pytest.approx(means[1], rel=0.05)


def test_checkpointed_activations_draw_the_same_masks_again():
    plain, checkpointed = (make_model(attention_dropout=0.2, checkpoint_activations=flag) for flag in (False, True))
    assert_same_step(
        step_with_fast_layers(make_criterion(), plain), step_with_fast_layers(make_criterion(), checkpointed)
    )


@pytest.mark.parametrize("case", ["boolean mask", "mask for each head", "another value", "quantisation noise"])
def test_calls_that_fairseqs_own_attention_would_get_wrong_stay_with_torchs(case):
    attention = MultiheadAttention(8, 2, self_attention=True, q_noise=0.5 * (case == "quantisation noise"))
    query, mask = torch.randn(5, 3, 8), torch.ones(5, 5).triu(1)
    masks = {"boolean mask": mask.bool(), "mask for each head": mask.expand(6, 5, 5)}
    inputs = {"query": query, "key": query, "value": -query if case == "another value" else query}
    stock = attention(**inputs, attn_mask=masks.get(case))
    with sped_up(attention, True):
        torch.testing.assert_close(attention(**inputs, attn_mask=masks.get(case)), stock)


def test_stock_layers_give_the_losses_of_fairseqs_rdrop(data, baseline_run, tmp_path):
    pytest.importorskip("fairseq.criterions.label_smoothed_cross_entropy_with_rdrop")
    stock = ["--task", "translation", "--criterion", "label_smoothed_cross_entropy_with_rdrop", "--rdrop-alpha", 5]
    theirs = train(data, tmp_path / "theirs", "--max-update", 4, method=stock).ok().column("train_inner", "loss")
    ours, fast = (
        train(data, tmp_path / name, "--max-update", 4, "--ccl-schedule", "off", *flags)
        .ok()
        .column("train_inner", "loss")
        for name, flags in (("ours", ["--ccl-stock-layers"]), ("fast", []))
    )
    assert ours == pytest.approx(theirs, abs=2e-3) and fast != pytest.approx(theirs, abs=2e-3)
    allow_stock_checkpoints()  # the baseline was saved without the plugin
    assert checkpoint(tmp_path / "fast")["model"].keys() == checkpoint(baseline_run)["model"].keys()


@pytest.mark.parametrize("enabled", [True, False])
def test_cudnn_attention_is_off_for_the_length_of_a_step(enabled):
    with sped_up(torch.nn.Linear(2, 2, device="meta"), enabled):
        assert torch.backends.cuda.cudnn_sdp_enabled() is not enabled
    assert torch.backends.cuda.cudnn_sdp_enabled()
