"""The output projection and the loss in one pass, a chunk of tokens at a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..core.loss import Objective, TokenLosses, working_dtype
from . import products
from .products import add_product, fastest_product, product, zeros_for_products
from .row_work import Kernel, choose_kernel

# A chunk is what one matrix product handles: on a CPU, 2 views x 128 tokens x 10,000 types = 10 MB.
CPU_CHUNK_TOKENS = 128
# A GPU wants few, large launches: 512 MB, which is 6,700 tokens of 10,000 types, or 524 of 128,000.
GPU_CHUNK_LOGITS = 2**27


class _Arrangement(NamedTuple):
    kernel: Kernel
    factor_dtype: torch.dtype  # of what goes into the matrix products
    chunk: int
    count_correct: bool
    writes_narrow: bool  # whether the kernel itself rounds the logits' gradient


def fused_loss(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    target: Tensor,
    weights: Tensor,
    objective: Objective,
    *,
    count_correct: bool = False,
    chunk_tokens: int | None = None,
    kernel: str = "auto",
) -> TokenLosses:
    """Equals `plain_loss(F.linear(hidden, weight, bias), target, weights, objective)`.

    `hidden` is [views, tokens, width]. No more than `chunk_tokens` tokens' logits exist at once. When the inputs or
    autocast are in 16 bits, and the device is faster in them, the three matrix products take 16-bit factors. Their
    sums, and all other arithmetic, are in at least fp32.

    Example:
        >>> hidden, weight, target = torch.randn(2, 5, 8), torch.randn(20, 8), torch.randint(20, (5,))
        >>> fused_loss(hidden, weight, None, target, torch.ones(5), Objective(alpha=5)).cl.shape
        torch.Size([5])
    """
    if not torch.is_grad_enabled():
        hidden, weight, bias = hidden.detach(), weight.detach(), None if bias is None else bias.detach()
    if hidden.shape[:2] not in ((1, len(target)), (2, len(target))):  # the C and Triton kernels would read past an end
        raise ValueError(
            f"hidden is {list(hidden.shape)}, and {len(target)} targets need [1 or 2, {len(target)}, width]."
        )
    objective.check()
    if isinstance(objective.alpha, Tensor) and objective.alpha.shape != target.shape:
        raise ValueError(f"alpha is {list(objective.alpha.shape)}; give one number, or one for each target.")
    row_work = choose_kernel(kernel, hidden.device, working_dtype(hidden), objective.divergence, len(hidden))
    kind = "cuda" if hidden.is_cuda else "cpu"
    autocast = torch.is_autocast_enabled(kind) and hidden.dtype is not torch.float64
    narrow = torch.get_autocast_dtype(kind) if autocast else torch.promote_types(hidden.dtype, weight.dtype)
    if kernel != "triton" and not products.is_faster_in(narrow, hidden.device):
        narrow = working_dtype(hidden)
    chunk = chunk_tokens or _chunk_tokens(weight, narrow) * 2 // len(hidden)
    arrangement = _Arrangement(row_work, narrow, chunk, count_correct, writes_narrow=kernel == "triton")
    with torch.autocast(kind, enabled=False):
        total, (ce, nll, cl, correct) = _FusedLoss.apply(hidden, weight, bias, target, weights, objective, arrangement)
    return TokenLosses(total, ce, nll, cl, correct.long() if count_correct else None)


def _chunk_tokens(weight: Tensor, narrow: torch.dtype) -> int:
    types, width = weight.shape
    if not weight.is_cpu:
        return max(1, GPU_CHUNK_LOGITS // (2 * types))
    # Each chunk adds to the projection's whole gradient, which beside 16-bit products is no longer cheap.
    return min(max(CPU_CHUNK_TOKENS, width), 4 * CPU_CHUNK_TOKENS) if narrow.itemsize == 2 else CPU_CHUNK_TOKENS


def _logits(rows: Tensor, weight: Tensor, views: int) -> Tensor:
    """[tokens, views, types], in at least fp32.

    To round each view's logits by itself would put a floor under the CL loss. So where the product rounds, it is
    given the second view as its difference from the first: the two then share the first's rounding.
    """
    if views == 1 or not products.rounds_its_sums(rows):
        return fastest_product(rows, weight.T).view(-1, views, len(weight)).to(working_dtype(rows))
    rows = rows.clone()
    rows[1::2] -= rows[::2]
    logits = product(rows, weight.T).view(-1, 2, len(weight)).float()
    logits[:, 1] += logits[:, 0]
    return logits


def _largest(alpha: float | Tensor) -> float:
    return max(alpha.tolist(), default=0.0) if isinstance(alpha, Tensor) else alpha


class _FusedLoss(torch.autograd.Function):
    """Takes the gradients during the forward pass: three matrix products, where recomputing costs four."""

    @staticmethod
    def forward(
        ctx: Any,
        hidden: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        target: Tensor,
        weights: Tensor,
        objective: Objective,
        arrangement: _Arrangement,
    ) -> tuple[Tensor, Tensor]:
        row_work, narrow, chunk, count_correct, writes_narrow = arrangement
        wanted = ctx.needs_input_grad[:3]
        ctx.dtypes = [None if tensor is None else tensor.dtype for tensor in (hidden, weight, bias)]
        wide = working_dtype(hidden)
        hidden, weight, weights = hidden.to(narrow), weight.to(narrow), weights.to(wide)
        (views, tokens, width), types = hidden.shape, len(weight)
        repeats = objective.taught_views if views == 1 else 1  # a lone view stands for each that is taught
        on_target, spread = objective.target_shares(types)
        # Most of the logits' gradient is under 1e-5, which fp16 would round away. None of it reaches 60 (1 + alpha).
        scale = 1024 / (1 + _largest(objective.alpha)) if narrow is torch.float16 else 1.0

        losses = weights.new_zeros(4, tokens)
        grad_hidden = weights.new_empty(hidden.shape) if wanted[0] else None
        grad_weight = zeros_for_products(weights, width, types) if wanted[1] else None  # transposed
        grad_bias = weights.new_zeros(types) if wanted[2] else None

        for start in range(0, tokens, chunk):
            span = slice(start, start + chunk)
            # A token's two views are neighbours, so that a block of tokens is contiguous.
            rows = hidden[:, span].transpose(0, 1).reshape(-1, width)
            logits = _logits(rows, weight, views)
            if bias is not None:
                logits += bias
            if count_correct:
                losses[3, span] = (logits.argmax(-1) == target[span, None]).expand(-1, 2).sum(1)
            grad = None if not any(wanted) else logits if narrow is wide else torch.empty_like(logits, dtype=narrow)
            if writes_narrow or grad is None or grad is logits:
                sums = row_work(logits, target[span], objective.of_tokens(span), grad, scale)
            else:
                sums = row_work(logits, target[span], objective.of_tokens(span), logits, 1)
                grad = grad.copy_(logits) if scale == 1 else torch.mul(logits, scale, out=grad)
            target_log_probs, all_log_probs, divergences = repeats * sums
            losses[0, span] = -on_target * target_log_probs - spread * all_log_probs
            losses[1, span] = -target_log_probs
            losses[2, span] = divergences / objective.taught_views
            del logits
            if grad is None:
                continue

            # The weights go on the narrow side of each product.
            grad, row_weights = grad.view(-1, types), (repeats * weights[span, None]).expand(-1, views).reshape(-1, 1)
            if grad_hidden is not None:
                grad_hidden[:, span] = (
                    (fastest_product(grad, weight) * row_weights).view(-1, views, width).transpose(0, 1)
                )
            if grad_weight is not None:
                add_product(grad_weight, (rows * row_weights).to(narrow).T, grad)
            if grad_bias is not None:
                add_product(grad_bias[None], row_weights.to(narrow).T, grad)
            del grad

        ctx.scale = scale
        grad_weight = None if grad_weight is None else grad_weight.T
        ctx.save_for_backward(grad_hidden, grad_weight, grad_bias)
        ctx.mark_non_differentiable(losses)
        return (weights * (losses[0] + objective.alpha * losses[2])).sum(), losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # Scale, then round: under fp16 `grad_total` is the loss scale that keeps small gradients alive.
        factor = grad_total / ctx.scale
        grads = [
            None if grad is None else torch.mul(grad, factor, out=torch.empty_like(grad, dtype=dtype))
            for grad, dtype in zip(ctx.saved_tensors, ctx.dtypes, strict=True)
        ]
        return (*grads, None, None, None, None)
