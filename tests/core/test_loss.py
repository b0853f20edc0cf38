"""The plain loss against numbers worked by hand, and the fused loss against the plain one."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from loss_inputs import inputs, objectives, reference
from torch.nn.functional import cross_entropy, kl_div
from torch.overrides import TorchFunctionMode

from ccl_fairseq.core.batch_plan import BatchPlan
from ccl_fairseq.core.consistency_loss import ConsistencyLoss
from ccl_fairseq.core.loss import Objective, by_sentence, plain_loss
from ccl_fairseq.kernels.consistency_loss import FusedConsistencyLoss
from ccl_fairseq.kernels.fused_loss import fused_loss


def fused_loss_of_logits(logits, target, weights, objective):
    return fused_loss(logits, torch.eye(logits.size(-1), dtype=logits.dtype), None, target, weights, objective)


both_losses = pytest.mark.parametrize("loss", [plain_loss, fused_loss_of_logits], ids=["plain", "fused"])


@both_losses
def test_a_logit_far_below_the_rest_gives_no_nan(loss):
    logits = torch.tensor([[[0.0, -110, 1]], [[0.5, -110, 0]]], requires_grad=True)
    with_cl, without = (loss(logits, torch.tensor([0]), torch.ones(1), Objective(alpha)) for alpha in (1, 0))
    (grad,) = torch.autograd.grad(with_cl.total - without.total, logits)
    assert with_cl.cl.item() == pytest.approx(0.26514, abs=1e-5)
    assert grad[0, 0].tolist() == pytest.approx([-0.3242, 0, 0.3242], abs=1e-4)


@both_losses
@pytest.mark.parametrize(
    ("divergence", "cl"),
    [("kl", math.log(3) / 2), ("js", 0.75 * math.log(1.5) + 0.25 * math.log(0.5))],
)
def test_equation_6_by_hand(loss, divergence, cl):
    logits = torch.tensor([[[0.75, 0.25]], [[0.25, 0.75]]]).log()
    result = loss(logits, torch.tensor([0]), torch.tensor([0.5]), Objective(5, 0, divergence))
    assert result.cl.item() == pytest.approx(cl)
    assert result.total.item() == pytest.approx(0.5 * (-math.log(0.75 * 0.25) + 5 * cl))


@both_losses
def test_smoothing_is_spread_over_the_wrong_types(loss):
    logits, _, _, target, weights = inputs(width=13)
    theirs = sum(cross_entropy(view, target, reduction="none", label_smoothing=0.1 * 13 / 12) for view in logits)
    torch.testing.assert_close(loss(logits, target, weights, Objective(5, 0.1)).ce, theirs)


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("views", [1, 2])
def test_simcut_is_the_first_views_cross_entropy_and_its_kl_to_the_second(fused, views):
    torch.manual_seed(0)
    head, features = torch.nn.Linear(5, 13), torch.randn(views * 2, 3, 5, requires_grad=True)
    target, options = torch.tensor([[1, 2, 3], [4, 5, -100]]), {"label_smoothing": 0.1, "divergence": "simcut"}
    plan = BatchPlan(torch.arange(2), torch.tensor([0.5, 2]), alpha=3, views=views)
    loss = FusedConsistencyLoss(head, **options) if fused else ConsistencyLoss(**options)
    ours = loss.of_model(lambda: head(features), target, plan)

    first, second = (head(each).log_softmax(-1) for each in (features[:2], features[-2:]))
    ce, nll = (cross_entropy(first.mT, target, reduction="none", label_smoothing=each).sum(1) for each in (0.1, 0))
    kl = (kl_div(second, first, reduction="none", log_target=True).sum(2) * (target >= 0)).sum(1)
    total = plan.weights @ (ce + 3 * kl)
    torch.testing.assert_close((ours.total, ours.sentences.nll, ours.sentences.cl), (total, nll, kl))
    grads = (torch.autograd.grad(each, [features, *head.parameters()]) for each in (ours.total, total))
    torch.testing.assert_close(*grads)


@both_losses
@pytest.mark.parametrize("divergence", ["kl", "js", "simcut"])
def test_one_view_gives_what_the_same_view_twice_gives(loss, divergence):
    logits, _, _, _, weights = inputs(width=3, views=1)
    rest = (torch.arange(9) % 3, weights, Objective(5, 0.1, divergence))
    once, twice = loss(logits, *rest), loss(logits.expand(2, -1, -1), *rest)
    torch.testing.assert_close(once, twice)
    torch.testing.assert_close(*(torch.autograd.grad(each.total, logits) for each in (once, twice)))


@given(
    shape=st.tuples(st.integers(0, 40), st.integers(1, 9), st.integers(2, 70)),
    seed=st.integers(0, 2**16),
    scale=st.sampled_from([0.01, 1, 8]),
    objective=objectives,
    chunk=st.sampled_from([None, 1, 3, 16]),
    has_bias=st.booleans(),
    views=st.sampled_from([2, 1]),
)
def test_fused_equals_plain(shape, seed, scale, objective, chunk, has_bias, views):
    hidden, weight, bias, target, weights = inputs(*shape, views=views, seed=seed, scale=scale)
    arguments = (hidden, weight, bias if has_bias else None, target, weights, objective)
    leaves = [hidden, weight, bias][: 2 + has_bias]
    fused, plain = fused_loss(*arguments, count_correct=True, chunk_tokens=chunk), reference(*arguments)
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(*(torch.autograd.grad(3 * result.total, leaves) for result in (fused, plain)))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("divergence", ["kl", "js"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.usefixtures("products_that_keep_their_sums")
def test_fused_equals_plain_on_10000_types_in_each_precision(dtype, divergence, device):
    arguments = (*inputs(150, 16, 10_000, scale=0.5, dtype=dtype, device=device), Objective(5, 0.1, divergence))
    with torch.autocast("cpu", torch.bfloat16):  # which lowers no precision where bf16 is not faster
        fused = fused_loss(*arguments)
    plain = reference(*arguments)
    torch.testing.assert_close(fused[:4], plain[:4], check_dtype=False, rtol=1e-4, atol=1e-6)
    grads = [torch.autograd.grad(result.total, arguments[:3]) for result in (fused, plain)]
    tolerance = max(1e-4, 2 * torch.finfo(dtype).eps)
    for ours, theirs in zip(*grads, strict=True):  # a GPU rounds the logits' gradient before it multiplies
        floor = tolerance * theirs.abs().max().item() if device == "cuda" else 1e-5
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=floor)


def test_a_faint_difference_between_views_is_measured_in_fp32():
    hidden, *rest = inputs(50, 16, 5_000, dtype=torch.float32)
    arguments = (torch.stack([hidden[0], hidden[0] + 1e-3 * hidden[1]]), *rest, Objective(1))
    plain = reference(*arguments).cl
    assert plain.mean() < 1e-5
    assert fused_loss(*arguments).cl.sum().item() == pytest.approx(plain.sum().item(), rel=0.01)


def test_the_loss_scale_saves_gradients_that_fp16_would_lose():
    hidden, weight, bias, target, weights = inputs(dtype=torch.float16)
    arguments = (hidden, weight, bias, target, 1e-9 * weights, Objective(5))
    fused, plain = (torch.autograd.grad(2**24 * loss(*arguments).total, weight)[0] for loss in (fused_loss, reference))
    assert fused.count_nonzero() == fused.numel()
    torch.testing.assert_close(fused, plain)


def test_fused_equals_plain_with_a_frozen_head_or_no_grad():
    hidden, weight, bias, *rest = inputs()
    frozen = (hidden, weight.detach(), bias.detach(), *rest, Objective(5, 0.1))
    torch.testing.assert_close(*(torch.autograd.grad(loss(*frozen).total, hidden) for loss in (fused_loss, reference)))
    with torch.no_grad():
        torch.testing.assert_close(fused_loss(hidden, weight, bias, *frozen[3:])[:4], reference(*frozen)[:4])


def test_a_retained_graph_gives_its_gradient_again():
    arguments = (*inputs(), Objective(5, 0.1))
    total, expected = fused_loss(*arguments).total, torch.autograd.grad(reference(*arguments).total, arguments[1])[0]
    (2 * total).backward(retain_graph=True)
    (3 * total).backward()
    torch.testing.assert_close(arguments[1].grad, 5 * expected)


def test_no_tensor_grows_with_tokens_times_types():
    class Largest(TorchFunctionMode):
        elements = 0

        def __torch_function__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            if isinstance(result, torch.Tensor):
                self.elements = max(self.elements, result.numel())
            return result

    with Largest() as largest:
        fused_loss(*inputs(2_000, 4, 1_000), Objective(5, 0.1))
    assert largest.elements <= 10**7 / 8  # a chunk of 10 MB, where all the logits would be 4 million numbers


def test_token_losses_sum_into_their_sentences():
    counted = torch.tensor([[True, True, False], [False, False, False], [False, True, False]])
    logits, _, _, target, weights = inputs(tokens=3, width=13)
    tokens = plain_loss(logits, target, weights, Objective(5))
    sentences = by_sentence(tokens, counted)
    first, second, third = tokens.cl.tolist()
    assert sentences.cl.tolist() == pytest.approx([first + second, 0, third])
    assert sentences.nll[2] == tokens.nll[2] / 2 and sentences.tokens.tolist() == [2, 0, 1]
