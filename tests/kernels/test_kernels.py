"""Each kernel of the fused loss against the specification. Without a GPU, Triton's runs in its interpreter."""

import math
import os
import subprocess
import sys

import pytest
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from loss_inputs import inputs, objectives, reference
from torch.nn.functional import linear

from ccl_fairseq.core.loss import ROUNDING_CL, Objective, plain_loss
from ccl_fairseq.errors import CCLError
from ccl_fairseq.kernels import row_work
from ccl_fairseq.kernels.fused_loss import fused_loss
from ccl_fairseq.kernels.row_work import choose_kernel, native, portable

pytestmark = pytest.mark.usefixtures("products_that_keep_their_sums")

CPU = torch.device("cpu")
KERNELS = {"auto": "cpu", "torch": "cpu", "triton": "cpu", "gpu-torch": "cuda", "gpu-triton": "cuda"}


@pytest.fixture(
    scope="module", params=[pytest.param(name, marks=[pytest.mark.gpu] * ("gpu" in name)) for name in KERNELS]
)
def kernel(request):
    """Give each kernel's name, and the device to run it on."""
    if "triton" in request.param:
        pytest.importorskip("triton")
    if request.param == "triton" and torch.cuda.is_available():
        pytest.skip("a process cannot both interpret and compile, and this one has a GPU")
    return request.param.removeprefix("gpu-"), KERNELS[request.param]


def assert_follows_the_specification(arguments, tolerance, **options):
    """Compare with the plain loss: values to fp32's precision, each gradient to a share of its largest element."""
    fused, plain = fused_loss(*arguments, **options), reference(*arguments)
    torch.testing.assert_close(fused[:4], plain[:4], check_dtype=False, rtol=1e-4, atol=2e-5)
    leaves = [leaf for leaf in arguments[:3] if leaf is not None]
    for ours, theirs in zip(*(torch.autograd.grad(each.total, leaves) for each in (fused, plain)), strict=True):
        largest = theirs.abs().max().item() if theirs.numel() else 0
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest + 1e-5)


@settings(max_examples=30)
@given(
    shape=st.tuples(st.integers(0, 7), st.integers(1, 9), st.integers(2, 70) | st.sampled_from([2048, 4096, 4097])),
    seed=st.integers(0, 2**16),
    scale=st.sampled_from([0.01, 1, 2]),
    objective=objectives,
    chunk=st.sampled_from([None, 1, 3]),
    has_bias=st.booleans(),
    views=st.sampled_from([2, 1]),
)
def test_each_kernel_equals_the_plain_loss_at_awkward_shapes(
    kernel, shape, seed, scale, objective, chunk, has_bias, views
):
    assume((kernel[0], objective.divergence) != ("triton", "simcut"))
    hidden, weight, bias, *rest = inputs(
        *shape, views=views, seed=seed, scale=scale, dtype=torch.float32, device=kernel[1]
    )
    arguments = (hidden, weight, bias if has_bias else None, *rest, objective)
    assert_follows_the_specification(arguments, 1e-4, chunk_tokens=chunk, kernel=kernel[0])


@pytest.mark.parametrize("divergence", ["kl", "js"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_each_kernel_equals_the_plain_loss_on_50000_types(kernel, dtype, divergence):
    arguments = (*inputs(3, 16, 50_000, scale=0.7, dtype=dtype, device=kernel[1]), Objective(5, 0.1, divergence))
    assert_follows_the_specification(arguments, max(1e-4, 2 * torch.finfo(dtype).eps), kernel=kernel[0])


@pytest.mark.parametrize("divergence", ["kl", "js"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_each_kernel_takes_an_alpha_for_each_token(kernel, dtype, divergence, monkeypatch):
    monkeypatch.setattr(portable, "CPU_BLOCK_LOGITS", 200)  # several blocks in a chunk
    alpha = torch.linspace(0, 6, 7, device=kernel[1])
    arguments = (*inputs(7, 5, 50, dtype=dtype, device=kernel[1]), Objective(alpha, 0.1, divergence))
    assert_follows_the_specification(arguments, max(1e-4, 2 * torch.finfo(dtype).eps), kernel=kernel[0], chunk_tokens=4)


@pytest.mark.parametrize("name", ["auto", "torch"])
@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_simcut_equals_the_plain_loss_on_50000_types(name, views, dtype):
    objective = Objective(torch.linspace(0, 6, 5), 0.1, "simcut")
    arguments = (*inputs(5, 16, 50_000, views=views, scale=0.7, dtype=dtype), objective)
    assert_follows_the_specification(arguments, max(1e-4, 2 * torch.finfo(dtype).eps), kernel=name, chunk_tokens=3)


@pytest.mark.parametrize("name", ["auto", "torch", "plain"])
def test_simcut_tells_a_faint_view_from_rounding(name):
    hidden, weight, bias, *rest = inputs(20, 16, 5_000, dtype=torch.float32)
    rest.append(Objective(1, 0, "simcut"))

    def cl(views):
        if name == "plain":
            return plain_loss(linear(views, weight, bias), *rest).cl
        return fused_loss(views, weight, bias, *rest, kernel=name).cl

    faint, rounded = (torch.stack([hidden[0], hidden[0] + size * hidden[1]]) for size in (1e-3, 1e-7))
    torch.testing.assert_close(cl(faint).double(), reference(faint, weight, bias, *rest).cl, rtol=0.01, atol=0)
    assert cl(rounded).abs().max() < ROUNDING_CL


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_low_rank_adapter_and_a_soft_cap_equal_the_plain_loss(kernel, views, dtype):
    hidden, weight, bias, *rest = inputs(7, 5, 50, views=views, dtype=dtype, device=kernel[1])
    low_rank, objective = inputs(7, 2, 50, views=views, seed=1, dtype=dtype, device=kernel[1])[:2], Objective(5, 0.1)
    fused = fused_loss(
        hidden, weight, bias, *rest, objective, kernel=kernel[0], chunk_tokens=3, low_rank=low_rank, soft_cap=4
    )
    leaves = (hidden, weight, bias, *low_rank)
    exact = [leaf.double() for leaf in leaves]
    plain = plain_loss(4 * ((linear(*exact[:3]) + linear(*exact[3:])) / 4).tanh(), *rest, objective)
    torch.testing.assert_close(fused[:4], plain[:4], check_dtype=False, rtol=1e-4, atol=2e-5)
    for ours, theirs in zip(*(torch.autograd.grad(each.total, leaves) for each in (fused, plain)), strict=True):
        assert (ours - theirs).norm() < max(1e-5, 2 * torch.finfo(dtype).eps) * theirs.norm()


def test_triton_refuses_simcut():
    with pytest.raises(CCLError, match="does not compute --ccl-divergence simcut"):
        fused_loss(*inputs(), Objective(3, 0, "simcut"), kernel="triton")


def test_fp16_keeps_the_gradient_of_unlikely_types(kernel):
    arguments = (*inputs(3, 4, 50_000, scale=0.7, dtype=torch.float16, device=kernel[1]), Objective(5))
    fused, plain = fused_loss(*arguments, kernel=kernel[0]), reference(*arguments)
    ours, theirs = (torch.autograd.grad(1024 * each.total, arguments[2])[0].float() for each in (fused, plain))
    assert ((ours - theirs) / theirs).nan_to_num(0).abs().median() < 2e-3


def test_faint_views_are_measured_and_equal_views_have_no_cl_loss(kernel):
    hidden, *rest = inputs(20, 16, 5_000, dtype=torch.float32, device=kernel[1])
    faint, same = (torch.stack([hidden[0], hidden[0] + size * hidden[1]]) for size in (1e-3, 0))
    with torch.no_grad():
        cl = fused_loss(faint, *rest, Objective(1), kernel=kernel[0]).cl.sum().item()
        assert cl == pytest.approx(reference(faint, *rest, Objective(1)).cl.sum().item(), rel=0.01)
        assert fused_loss(same, *rest, Objective(1), kernel=kernel[0]).cl.abs().max() < 1e-10


def loss_of_logits(kernel, first, second):
    bias = torch.tensor(first, device=kernel[1], requires_grad=True)
    hidden, weight = torch.tensor([[[0.0]], [[1.0]]]), torch.tensor(second) - torch.tensor(first).nan_to_num(0, 0, 0)
    rest = (hidden, weight[:, None], bias, torch.tensor([0]), torch.ones(1))
    losses = fused_loss(*(each.to(kernel[1]) for each in rest), Objective(1), kernel=kernel[0])
    return losses, torch.autograd.grad(losses.total, bias)[0]


def test_a_logit_far_below_the_rest_gives_the_right_loss_and_no_gradient(kernel):
    losses, grad = loss_of_logits(kernel, [0.0, -110, 1], [0.5, -110, 0])
    assert losses.cl.item() == pytest.approx(0.26514, abs=1e-5) and abs(grad[1]) < 1e-20


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_an_overflow_reaches_the_loss_and_the_gradient(kernel, bad):
    losses, grad = loss_of_logits(kernel, [0.0, bad, 1], [0.5, 0, 0])
    assert not losses.total.isfinite() and not losses.cl.isfinite() and not grad.isfinite().all()


@pytest.fixture
def needs_c_compiler():
    if native.library() is None:
        pytest.skip("needs a C compiler")


def test_the_c_kernel_gives_the_same_bits_on_any_number_of_threads(needs_c_compiler):
    logits, target, results = torch.randn(7, 2, 999), torch.arange(7), []
    for threads in (3, 1):
        torch.set_num_threads(threads)
        grad = logits.clone()
        results.append((native.row_work(grad, target, Objective(5, 0.1), grad, 1), grad))
    torch.testing.assert_close(*results, rtol=0, atol=0)
    assert choose_kernel("auto", CPU, torch.float32, "kl") is native.row_work
    with pytest.raises(IndexError):
        native.row_work(logits, target - 1, Objective(5), None, 1)
    with pytest.raises(ValueError, match="7 targets need"):
        fused_loss(torch.ones(2, 9, 3), torch.ones(8, 3), None, target, torch.ones(7), Objective(5))


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false"])
def test_without_a_compiler_torch_runs_and_the_log_says_so(compiler, monkeypatch, caplog):
    monkeypatch.setenv("CC", compiler)
    monkeypatch.setattr(native, "library", native.library.__wrapped__)
    assert choose_kernel("auto", CPU, torch.float32, "kl") is portable.row_work
    assert "could not be built" in caplog.text and compiler in caplog.text


@pytest.mark.parametrize(
    ("capability", "compiler", "dtype", "divergence", "expected"),
    [
        ((9, 0), "gcc", torch.float32, "kl", "gpu"),
        ((8, 0), "clang", torch.float32, "js", "gpu"),
        ((7, 5), "gcc", torch.float32, "kl", "portable"),
        ((9, 0), None, torch.float32, "kl", "portable"),
        ((9, 0), "gcc", torch.float64, "kl", "portable"),
        ((9, 0), "gcc", torch.float32, "simcut", "portable"),
    ],
)
def test_triton_is_a_gpus_default_where_it_runs(capability, compiler, dtype, divergence, expected, monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setattr("shutil.which", lambda name: name == compiler)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
    monkeypatch.setattr(row_work, "_triton_runs_on", row_work._triton_runs_on.__wrapped__)
    assert choose_kernel("auto", torch.device("cuda"), dtype, divergence).__module__.endswith(expected)


def test_triton_is_refused_without_a_gpu(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(CCLError, match="needs a GPU"):
        choose_kernel("triton", CPU, torch.float32, "kl")


COMPILE = """
import triton
from triton.backends.compiler import GPUTarget
from ccl_fairseq.kernels.row_work.gpu import MAX_BLOCK, WARPS, one_token

for grad, symmetric in (("*bf16", True), ("*fp16", False), ("*fp32", True)):
    constants = {"types": 128_000, "symmetric": symmetric, "differentiate": True, "block": MAX_BLOCK}
    constants["views"] = 1 if grad == "*bf16" else 2
    constants["alpha_by_token"] = grad == "*fp32"
    alpha = "*fp32" if constants["alpha_by_token"] else "fp32"
    kinds = ["*fp32", "*i64", grad, "*fp32", "i32", "fp32", "fp32", alpha, "fp32", *["constexpr"] * 6]
    source = triton.compiler.ASTSource(one_token, dict(zip(one_token.arg_names, kinds)), constants)
    assert triton.compile(source, GPUTarget("cuda", 90, 32), {"num_warps": WARPS}).asm["cubin"]
"""


def test_the_triton_kernel_compiles_for_an_h100(tmp_path):
    pytest.importorskip("triton")
    environment = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    result = subprocess.run([sys.executable, "-c", COMPILE], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
