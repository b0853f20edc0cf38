"""The criterion on real fairseq models."""

import copy
import math
from argparse import Namespace

import pytest
import torch
from fairseq.criterions.label_smoothed_cross_entropy import LabelSmoothedCrossEntropyCriterion
from fairseq.logging import metrics
from fairseq.models.lstm import LSTMModel
from fairseq.models.transformer import TransformerModel
from torch.nn.functional import pad
from torch.nn.parallel import DistributedDataParallel
from toy_models import (
    DICTIONARY,
    LENGTHS,
    TASK,
    ShiftedSource,
    assert_same_step,
    make_batch,
    make_criterion,
    make_model,
    step,
    with_plan,
)

from ccl_fairseq.criterions.net_inputs import CCL_KEY
from ccl_fairseq.criterions.output_layer import log_probabilities

both_paths = pytest.mark.parametrize("plain", [False, True], ids=["fused", "plain"])


@both_paths
@pytest.mark.parametrize("alpha", [0.9, 5])
def test_equals_fairseqs_rdrop(plain, alpha):
    rdrop = pytest.importorskip("fairseq.criterions.label_smoothed_cross_entropy_with_rdrop")
    stock = rdrop.RdropLabelSmoothedCrossEntropyCriterion(TASK, False, 0.1, report_accuracy=True, rdrop_alpha=alpha)
    criterion, model = make_criterion(ccl_alpha=alpha, ccl_plain_loss=plain, report_accuracy=True), make_model()
    ours, theirs = step(criterion, model, with_plan(make_batch(), alpha=alpha)), step(stock, model, make_batch())
    assert_same_step(ours, theirs)
    assert ours.size == theirs.size == sum(LENGTHS) + 8
    assert ours.log["cl_loss"].item() == pytest.approx(theirs.log["rdrop_kl_loss"], rel=1e-5)
    for key in ("loss", "nll_loss", "n_correct", "total"):
        assert float(ours.log[key]) == pytest.approx(float(theirs.log[key]), rel=1e-5)


def logged(criterion, *logs):
    """Return the figures that fairseq prints for these logging outputs."""
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([{key: value for key, value in log.items() if key != CCL_KEY} for log in logs])
        return meters.get_smoothed_values()


@both_paths
@pytest.mark.parametrize("divergence", ["kl", "js", "simcut"])
@pytest.mark.parametrize("views", [[1], [2], [1, 2, 1]], ids=str)
def test_the_log_has_the_perplexity_of_fairseqs_criterion_for_any_number_of_views(plain, divergence, views):
    criterion = make_criterion(ccl_plain_loss=plain, ccl_divergence=divergence, report_accuracy=True)
    criterion._has_trained = True  # without dropout the views are equal, which a run's first batch would refuse
    stock, model = LabelSmoothedCrossEntropyCriterion(TASK, False, 0.1, report_accuracy=True), make_model(dropout=0)
    ours = logged(criterion, *(step(criterion, model, with_plan(make_batch(), views=each)).log for each in views))
    theirs = logged(stock, step(stock, model, make_batch()).log)
    keys = ["ppl", "accuracy", *(["loss", "nll_loss", "n_correct", "total"] if views == [1] else [])]
    assert [float(ours[key]) for key in keys] == pytest.approx([float(theirs[key]) for key in keys], rel=1e-3)
    assert float(ours["weighted_loss"]) == pytest.approx(float(ours["loss"]), rel=1e-3)
    assert logged(criterion, criterion(model.eval(), make_batch())[2]) == pytest.approx(theirs)  # in validation


@both_paths
def test_the_ratio_of_cl_to_nll_ignores_batch_size_and_padding(plain):
    criterion, model = make_criterion(ShiftedSource, ccl_plain_loss=plain), make_model(dropout=0)
    padded = make_batch([*range(8)] * 4)
    padded["target"] = pad(padded["target"], (0, 5), value=DICTIONARY.pad())
    net_input = padded["net_input"]
    net_input["prev_output_tokens"] = pad(net_input["prev_output_tokens"], (0, 5), value=DICTIONARY.pad())
    small, large = (step(criterion, model, batch).log for batch in (make_batch(), padded))
    torch.testing.assert_close(*(log["cl_loss"] / log["nll_loss"] for log in (small, large)), rtol=1e-4, atol=0)


@both_paths
def test_a_weighted_update_is_the_same_however_it_is_split(plain):
    criterion, model = make_criterion(ShiftedSource, ccl_plain_loss=plain), make_model(dropout=0)
    weights = torch.linspace(0, 1.7, 8)

    def update(groups):
        batches = [make_batch(ids) for ids in groups]
        steps = [step(criterion, model, with_plan(batch, weights=weights[batch["id"]])) for batch in batches]
        return [sum(grads) / sum(s.size for s in steps) for grads in zip(*(s.grads for s in steps), strict=True)]

    torch.testing.assert_close(update([range(8)]), update([[0, 1], [2, 3], [4, 5], [6, 7]]))


def test_weights_scale_whole_sentences_and_leave_the_recorded_losses_alone():
    criterion, model, batch = make_criterion(ShiftedSource, label_smoothing=0), make_model(dropout=0), make_batch()
    weights = torch.linspace(0, 1.7, 8)
    plain, weighted = step(criterion, model, batch), step(criterion, model, with_plan(batch, weights=weights))
    sentences = weighted.log[CCL_KEY]
    torch.testing.assert_close(sentences, plain.log[CCL_KEY])
    torch.testing.assert_close(weighted.loss, (weights * (2 * sentences.nll + 5 * sentences.cl)).sum())
    assert weighted.size == plain.size and weighted.log["loss"] == plain.log["loss"]


def test_an_ignored_prefix_is_left_out_of_the_cl_loss_too():
    model, batch = make_model(), make_batch()
    unpadded = step(make_criterion(ignore_prefix_size=2), model, batch)
    batch["target"][:, :2] = DICTIONARY.pad()
    assert_same_step(unpadded, step(make_criterion(), model, batch))


def test_the_sample_is_not_changed_and_evaluation_has_one_view():
    criterion, model, batch = make_criterion(), make_model(), make_batch()
    before = copy.deepcopy(batch)
    training = step(criterion, model, batch)
    torch.testing.assert_close(*({**each, CCL_KEY: each[CCL_KEY].weights} for each in (batch, before)))
    _, size, log = criterion(model.eval(), batch)
    assert "cl_loss" not in log and log["nll_loss"].item() / size == pytest.approx(math.log(30), rel=0.3)
    assert training.log["nll_loss"].item() / size == pytest.approx(2 * math.log(30), rel=0.3)


def test_schedule_off_trains_under_a_task_without_the_hook():
    model, batch = make_model(), make_batch()
    hooked = step(make_criterion(), model, batch)
    del batch[CCL_KEY]
    assert_same_step(hooked, step(make_criterion(ccl_schedule="off"), model, batch))


class ScaledLogitsModel(TransformerModel):
    def forward(self, **net_input):
        logits, extra = super().forward(**net_input)
        return logits.mul_(2), extra


class TemperedSoftmaxModel(TransformerModel):
    def get_normalized_probs(self, net_output, log_probs, sample=None):
        return (net_output[0] / 2).log_softmax(-1)


@pytest.mark.parametrize(
    "options",
    [{"kind": ScaledLogitsModel}, {"kind": TemperedSoftmaxModel}, {"adaptive_softmax_cutoff": "10,20"}],
    ids=["scaled", "tempered", "adaptive"],
)
def test_a_head_that_cannot_be_fused_takes_the_plain_loss_and_says_so(options, caplog):
    model = make_model(**options)
    default = step(make_criterion(), model, make_batch())
    assert "Using the plain loss" in caplog.text
    assert_same_step(default, step(make_criterion(ccl_plain_loss=True), model, make_batch()))


def test_under_autocast_the_first_step_is_like_any_other():
    criterion, model = make_criterion(), make_model()
    under_autocast = torch.autocast("cpu", torch.bfloat16)(criterion.forward)
    first, second = (step(under_autocast, model, make_batch()) for _ in range(2))
    assert first.loss.dtype == torch.float32
    assert_same_step(first, second)


def test_an_lstms_sorted_views_are_paired_by_sentence():
    sizes = dict.fromkeys(["encoder_embed_dim", "decoder_embed_dim", "decoder_out_embed_dim"], 16)
    model = LSTMModel.build_model(Namespace(dropout=0, criterion="ccl_rdrop", **sizes), TASK).double()
    criterion, batch = make_criterion(ShiftedSource), make_batch()
    p, q = (model(**view)[0].log_softmax(-1) for view in criterion.two_views(batch))
    expected = (((p.exp() - q.exp()) * (p - q)).sum(-1) * (batch["target"] != DICTIONARY.pad())).sum(1) / 2
    torch.testing.assert_close(criterion.sentence_losses(model, batch).cl.double(), expected, rtol=0.01, atol=0)


def test_an_adaptive_softmax_gives_fairseqs_own_distribution():
    model = make_model(adaptive_softmax_cutoff="10,20").eval()
    output = model(**make_batch()["net_input"])
    torch.testing.assert_close(log_probabilities(model, output), model.get_normalized_probs(output, log_probs=True))


def test_the_fused_loss_works_under_ddp_with_find_unused_parameters(tmp_path):
    from fairseq.distributed import ModuleProxyWrapper

    model = make_model()
    model.decoder.output_projection = torch.nn.Linear(16, len(DICTIONARY))  # used by the loss alone
    expected = step(make_criterion(), model, make_batch())
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/rendezvous", rank=0, world_size=1)
    try:
        wrapped = ModuleProxyWrapper(DistributedDataParallel(model, find_unused_parameters=True))
        criterion = make_criterion()
        for _ in range(2):
            actual = step(criterion, wrapped, make_batch())
            torch.testing.assert_close(actual.loss, expected.loss)
            torch.testing.assert_close(actual.grads[-2:], expected.grads[-2:])
    finally:
        torch.distributed.destroy_process_group()


def test_likelihoods_are_the_sentence_losses_of_one_view():
    model, criterion, batch = make_model().eval(), make_criterion(), make_batch()
    one, two = criterion.likelihoods(model, batch), criterion.sentence_losses(model, batch)
    torch.testing.assert_close(one.nll, two.nll)
    assert not one.cl.any()
