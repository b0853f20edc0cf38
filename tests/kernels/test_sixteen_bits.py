"""The fused loss on 16-bit inputs: what its rounding does, and what it asks of a GPU."""

from collections import Counter

import pytest
import torch
from loss_inputs import inputs, reference
from scipy.stats import spearmanr
from torch.nn.functional import linear
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from ccl_fairseq.core.batch_plan import BatchPlan
from ccl_fairseq.core.consistency_loss import ConsistencyLoss
from ccl_fairseq.core.loss import Objective, plain_loss
from ccl_fairseq.kernels import products
from ccl_fairseq.kernels.consistency_loss import FusedConsistencyLoss
from ccl_fairseq.kernels.fused_loss import fused_loss

OBJECTIVE = Objective(5, 0.1)
SHAPES = {
    "tiny": (4096, 128, 10_000),
    "iwslt": (4096, 512, 10_000),
    "llama3": (8192, 4096, 128_000),
    "few": (9, 64, 999),
}
needs_out_dtype = pytest.mark.skipif(torch.__version__ < "2.13", reason="an older meta device mistakes out_dtype")


class Work(TorchDispatchMode):
    """Counts the operations that a device would launch, the bytes that they move, and the products by dtype."""

    def __init__(self):
        super().__init__()
        self.launches, self.bytes, self.products = 0, 0, Counter()

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        result, name = operation(*args, **(kwargs or {})), operation.overloadpacket.__name__
        if operation.is_view or "empty" in name or name == "_unsafe_view":
            return result
        self.launches += 1
        if name not in ("gather", "index", "scatter_add_"):  # these touch a few elements only
            tensors = [each for each in tree_leaves((args, result)) if isinstance(each, torch.Tensor)]
            self.bytes += sum(min(each.nbytes, each.untyped_storage().nbytes()) for each in tensors)
        if name in ("mm", "addmm", "addmm_"):
            left, right = [each for each in args if isinstance(each, torch.Tensor)][-2:]
            self.products[left.dtype, right.dtype, result.dtype] += left.numel() * right.shape[1]
        return result


def work_of(loss, shape, dtype, device="meta"):
    """Return the `Work` of one loss and its gradient. On the meta device, waiting for a value raises."""
    tokens, width, types = shape
    hidden, weight = (
        torch.zeros(each, dtype=dtype, device=device).requires_grad_() for each in ((2, tokens, width), (types, width))
    )
    rest = (torch.zeros(tokens, dtype=torch.long, device=device), torch.ones(tokens, device=device), OBJECTIVE)
    with Work() as work:
        losses = (
            fused_loss(hidden, weight, None, *rest) if loss == "fused" else plain_loss(linear(hidden, weight), *rest)
        )
        losses.total.backward()
    return work


@needs_out_dtype
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_on_a_gpu_the_fused_loss_multiplies_no_more_and_moves_fewer_bytes(shape, dtype):
    fused, plain = (work_of(loss, SHAPES[shape], dtype) for loss in ("fused", "plain"))
    assert fused.products == {(dtype, dtype, torch.float32): plain.products[dtype, dtype, dtype]}
    # At 3 TB/s, 5 microseconds of a launch are 15 MB.
    assert fused.bytes + 15e6 * fused.launches < plain.bytes + 15e6 * plain.launches or shape == "few"
    assert fused.launches <= {"few": 60, "tiny": 90, "iwslt": 90, "llama3": 1400}[shape]


@pytest.fixture
def pretend_cpu_has_bf16(monkeypatch):
    monkeypatch.setattr(products.cpu, "multiplies_bf16", lambda: True)


@pytest.mark.usefixtures("pretend_cpu_has_bf16")
def test_a_processor_with_bf16_gets_bf16_products_under_autocast_too(monkeypatch):
    monkeypatch.setattr(products, "library", lambda _: None)  # torch cannot count those in C
    narrow = {(torch.bfloat16,) * 3: 3 * 2 * 32 * 64 * 999}  # with the filler tokens
    assert work_of("fused", SHAPES["few"], torch.bfloat16, "cpu").products == narrow
    hidden, weight, _, *rest = inputs(*SHAPES["few"], dtype=torch.float32)
    with torch.autocast("cpu", torch.bfloat16), Work() as work:
        fused_loss(hidden, weight, None, *rest, OBJECTIVE)
    assert work.products == narrow


@pytest.mark.parametrize("fused", [False, True])
def test_one_view_takes_half_of_the_work_of_two(fused, monkeypatch):
    monkeypatch.setattr(products, "onednn_is_faster", lambda: False)
    head, target, works = torch.nn.Linear(8, 999), torch.zeros(3, 50, dtype=torch.long), []
    for views in (1, 2):
        features = torch.zeros(3 * views, 50, 8, requires_grad=True)
        plan = BatchPlan(torch.arange(3), torch.ones(3), views=views)
        with Work() as work:
            loss = FusedConsistencyLoss(head, "torch") if fused else ConsistencyLoss()
            loss(features if fused else head(features), target, plan).total.backward()
        works.append(work)
    assert 2 * works[0].products.total() == works[1].products.total() and 2 * works[0].bytes < works[1].bytes


def test_a_processor_without_bf16_gets_fp32_products(monkeypatch):
    monkeypatch.setattr(products, "library", lambda _: None)  # torch cannot count those in C
    monkeypatch.setattr(products.cpu, "multiplies_bf16", lambda: False)
    monkeypatch.setattr(products, "onednn_is_faster", lambda: False)
    assert work_of("fused", SHAPES["few"], torch.bfloat16, "cpu").products.keys() == {(torch.float32,) * 3}


@pytest.mark.usefixtures("pretend_cpu_has_bf16")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("kernel", ["auto", "torch"])
@pytest.mark.parametrize("difference", [0.5, 0.004], ids=["strong view", "faint view"])
def test_rounding_leaves_the_cl_loss_its_gradient_and_the_order_of_sentences(device, kernel, difference):
    hidden, weight, bias, *rest = inputs(400, 32, 500, dtype=torch.bfloat16, device=device)
    hidden = torch.stack([hidden[0], hidden[0] + difference * hidden[1]]).detach().requires_grad_()
    arguments = (hidden, weight, bias, *rest, OBJECTIVE)
    ours, exact = fused_loss(*arguments, kernel=kernel), reference(*arguments)
    sentences = [each.cl.view(-1, 8).sum(1).cpu() for each in (ours, exact)]
    assert ours.cl.sum().item() == pytest.approx(exact.cl.sum().item(), rel=0.01)
    assert ours.ce.sum().item() == pytest.approx(exact.ce.sum().item(), rel=0.001)
    assert spearmanr(*sentences).statistic > 0.995
    for mine, theirs in zip(*(torch.autograd.grad(each.total, arguments[:3]) for each in (ours, exact)), strict=True):
        assert (mine.float() - theirs.float()).norm() < 0.02 * theirs.float().norm()
    if difference < 0.01:  # as the plain loss rounds, the same figure would be useless
        assert plain_loss(linear(hidden, weight, bias), *rest, OBJECTIVE).cl.sum() > 2 * exact.cl.sum()


@pytest.mark.usefixtures("pretend_cpu_has_bf16")
@pytest.mark.parametrize(("views", "divergence"), [(1, "kl"), (2, "kl"), (2, "simcut")])
def test_the_c_kernel_gives_the_same_on_bf16_logits_and_their_fp32_copy(views, divergence):
    hidden, weight, bias, *rest = inputs(300, 32, 501, dtype=torch.bfloat16)
    results = []
    for no_bias in (None, torch.zeros_like(bias)):  # a bias is added to the copy
        losses = fused_loss(hidden[:views], weight, no_bias, *rest, Objective(3, 0.1, divergence))
        results.append((losses.ce, losses.cl, *torch.autograd.grad(losses.total, (hidden, weight))))
    torch.testing.assert_close(*results)


@pytest.mark.usefixtures("pretend_cpu_has_bf16")
def test_the_same_view_twice_has_no_cl_loss_and_the_inputs_stay_as_they_are():
    hidden, *rest = inputs(1, 32, 500, dtype=torch.bfloat16)
    same = hidden[[0, 0]].detach()
    assert fused_loss(same, *rest, OBJECTIVE).cl.abs().max() < 1e-10 and torch.equal(same[1], hidden[0])


@pytest.mark.parametrize(
    ("capability", "fast"),
    [((6, 1), []), ((7, 0), [torch.float16]), ((7, 5), [torch.float16]), ((8, 0), [torch.float16, torch.bfloat16])],
    ids=["GTX 1080", "V100", "T4", "A100"],
)
def test_a_gpu_is_taken_to_be_fast_only_in_the_types_that_its_tensor_cores_have(capability, fast, monkeypatch):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda: True)  # as it says of emulation
    dtypes = (torch.float32, torch.float16, torch.bfloat16)
    assert [dtype for dtype in dtypes if products.is_faster_in(dtype, torch.device("cuda", 0))] == fast
