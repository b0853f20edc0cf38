"""Our matrix products and dropout against torch's."""

from unittest.mock import patch

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from ccl_fairseq.kernels import products
from ccl_fairseq.kernels.dropout import fast_dropout


@pytest.fixture(scope="module", params=[False, True], ids=["blas", "onednn"])
def blas_or_onednn(request):
    """Force each routine for matrix products in turn, whichever this processor would choose."""
    if request.param and not hasattr(torch.ops.mkldnn, "_linear_pointwise"):
        pytest.skip("needs oneDNN")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(products, "onednn_is_faster", lambda: request.param)
        patch.setattr(products, "library", lambda _: None)
        patch.setattr(products, "_FEW_MULTIPLICATIONS", 0)
        yield


@given(
    sizes=st.tuples(*[st.sampled_from([1, 2, 7, 33])] * 4),
    bias=st.booleans(),
    transposed=st.booleans(),
    summed=st.booleans(),
)
def test_fast_linear_equals_the_layer(blas_or_onednn, sizes, bias, transposed, summed):
    torch.manual_seed(0)
    layer, leaf = torch.nn.Linear(*sizes[2:], bias=bias), torch.randn(sizes[:3], requires_grad=True)
    features, results = leaf.transpose(0, 1) if transposed else leaf, []
    for output in (products.fast_linear(layer, features), layer(features)):
        # An in-place operation follows in fairseq's attention, and a sum hands back an expanded gradient.
        loss = output.mul_(2).sum() if summed else output.sin().sum()
        results.append((output, torch.autograd.grad(loss, [leaf, *layer.parameters()])))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 9), (5, 9), (9, 2**20)])
@pytest.mark.usefixtures("products_that_keep_their_sums")
def test_products_add_up_in_either_layout(blas_or_onednn, dtype, shape):
    torch.manual_seed(0)
    left, right = torch.randn(shape[0], 3).to(dtype), torch.randn(3, shape[1]).to(dtype)
    total = products.zeros_for_products(torch.ones(1), *shape)
    for _ in range(2):
        products.add_product(total, left, right)
    torch.testing.assert_close(total, 2 * left.float() @ right.float())


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@given(
    sizes=st.tuples(*[st.sampled_from([0, 1, 2, 7, 8, 32, 33, 64, 75, 483])] * 3),
    layouts=st.tuples(*[st.sampled_from(["rows", "columns", "sliced", "expanded"])] * 2),
    has_bias=st.booleans(),
    threads=st.sampled_from([1, 3]),
)
@example(sizes=(33, 483, 75), layouts=("columns", "rows"), has_bias=True, threads=3)
@example(sizes=(483, 64, 75), layouts=("rows", "columns"), has_bias=True, threads=3)
def test_the_product_in_c_is_the_exact_one_rounded(dtype, sizes, layouts, has_bias, threads):
    if products.library(dtype) is None:
        pytest.skip("needs a processor that gains by it, and a C compiler")

    def factor(rows, columns, layout):
        values = torch.randint(-4, 5, (rows + 1, columns + 1)).to(dtype)  # so that sums in fp32 are exact
        sliced = values[1:, 1:]
        forms = {"rows": sliced.contiguous(), "columns": sliced.T.contiguous().T, "sliced": sliced}
        return forms.get(layout, values[:1, :1].expand(rows, columns))

    torch.manual_seed(0)
    left, right = factor(*sizes[:2], layouts[0]), factor(*sizes[1:], layouts[1])
    bias = factor(1, sizes[2], "rows")[0] if has_bias else None
    with patch.object(torch, "get_num_threads", lambda: threads):
        ours = products.product(left, right, bias)
    exact = left.double() @ right.double() + (bias if has_bias else 0)
    rounds_parts = dtype is torch.bfloat16 and threads > 1 and sizes[1] == 483 and left.stride(1) != 1
    torch.testing.assert_close(ours, exact.to(dtype), rtol=0.01 * rounds_parts, atol=4 * rounds_parts)


@pytest.mark.parametrize("probability", [0.001, 0.1, 0.3, 0.9])
def test_dropout_has_its_rate_and_masks_are_independent(probability):
    torch.manual_seed(0)
    views, later = (fast_dropout(torch.ones(2, 500_001), probability) for _ in range(2))
    assert views.unique().tolist() == [0, pytest.approx(1 / (1 - probability))]
    dropped = torch.stack([views[0], views[1], later[0], views[0].roll(1)]) == 0
    error = (probability * (1 - probability) / 500_001) ** 0.5
    assert (dropped.double().mean(1) - probability).abs().max() < 4 * error
    assert (dropped.double().corrcoef() - torch.eye(4)).abs().max() < 4 / 500_001**0.5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_dropout_follows_torchs_generator_and_passes_gradients_through_its_mask(dtype):
    features = torch.ones(3, 5, 7, dtype=dtype, requires_grad=True)
    state = torch.get_rng_state()
    first = fast_dropout(features.transpose(0, 1), 0.5)
    torch.set_rng_state(state)
    assert torch.equal(first, fast_dropout(features.transpose(0, 1), 0.5)) and first.dtype == dtype
    assert torch.equal(torch.autograd.grad(first.sum(), features)[0].transpose(0, 1), first)
    assert not fast_dropout(features, 1).any() and fast_dropout(features[:0], 0.5).shape == (0, 5, 7)
