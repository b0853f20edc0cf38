"""The output projection and the loss in one pass, a chunk of tokens at a time."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from ..core.loss import Objective, TokenLosses, check_divergence, working_dtype
from . import products
from .products import add_product, fastest_product, zeros_for_products
from .row_work import Kernel, choose_kernel, native, portable

# A chunk is what one matrix product handles: on a CPU, 10 MB of logits, or at least 2 views of 128 tokens.
CPU_CHUNK_BYTES, CPU_CHUNK_TOKENS = 10**7, 128
# A GPU wants few, large launches: 512 MB, which is 6,700 tokens of 10,000 types, or 524 of 128,000.
GPU_CHUNK_LOGITS = 2**27


class _ChunkOptions(NamedTuple):
    kernel: Kernel
    factor_dtype: torch.dtype  # of what goes into the matrix products
    chunk: int
    count_correct: bool
    writes_narrow: bool  # whether the kernel itself rounds the logits' gradient
    reads_narrow: bool  # whether it also takes the logits as a 16-bit product gives them, which saves three passes
    soft_cap: float | None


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
    low_rank: tuple[Tensor, Tensor] | None = None,
    soft_cap: float | None = None,
) -> TokenLosses:
    """Compute `plain_loss(F.linear(hidden, weight, bias), target, weights, objective)` in less time and memory.

    `hidden` is [views, tokens, width]. No more than `chunk_tokens` tokens' logits exist at once. When the inputs or
    autocast are in 16 bits, and the device is faster in them, the three matrix products take 16-bit factors. Their
    sums, and all other arithmetic, are in at least fp32.

    `low_rank` is an adapter's own hidden states and weight, which add `F.linear(*low_rank)` to the logits.
    `soft_cap` then turns the logits into `soft_cap * tanh(logits / soft_cap)`.

    Example:
        >>> hidden, weight, target = torch.randn(2, 5, 8), torch.randn(20, 8), torch.randint(20, (5,))
        >>> fused_loss(hidden, weight, None, target, torch.ones(5), Objective(alpha=5)).cl.shape
        torch.Size([5])
    """
    leaves = [bias, hidden, weight, *(low_rank or ())]
    if not torch.is_grad_enabled():
        leaves = [None if leaf is None else leaf.detach() for leaf in leaves]
    if hidden.shape[:2] not in ((1, len(target)), (2, len(target))):  # the C and Triton kernels would read past an end
        raise ValueError(f"hidden is {list(hidden.shape)}; {len(target)} targets need [1 or 2, {len(target)}, width].")
    check_divergence(objective.divergence)
    if isinstance(objective.alpha, Tensor) and objective.alpha.shape != target.shape:
        raise ValueError(f"alpha is {list(objective.alpha.shape)}; give one number, or one for each target.")
    row_work = choose_kernel(kernel, hidden.device, working_dtype(hidden), objective.divergence, len(hidden))
    kind = "cuda" if hidden.is_cuda else "cpu"
    autocast = torch.is_autocast_enabled(kind) and hidden.dtype is not torch.float64
    narrow = torch.get_autocast_dtype(kind) if autocast else torch.promote_types(hidden.dtype, weight.dtype)
    if kernel != "triton" and not products.is_faster_in(narrow, hidden.device):
        narrow = working_dtype(hidden)
    chunk = chunk_tokens or _tokens_per_chunk(weight, narrow) * 2 // len(hidden)
    is_bare = bias is None and low_rank is None and soft_cap is None and not count_correct
    reads_narrow = is_bare and narrow is torch.bfloat16 and row_work is native.row_work and native.library(narrow)
    writes_narrow = row_work not in (native.row_work, portable.row_work)
    options = _ChunkOptions(row_work, narrow, chunk, count_correct, writes_narrow, bool(reads_narrow), soft_cap)
    tokens = len(target)
    if filler := -tokens % products.filler_multiple(hidden.new_empty(1, dtype=narrow)):  # tokens of weight 0
        target, weights = pad(target, (0, filler)), pad(weights, (0, filler))
        leaves[1::2] = [pad(each, (0, 0, 0, filler)) for each in leaves[1::2]]  # type: ignore[arg-type]
        if isinstance(objective.alpha, Tensor):
            objective = objective._replace(alpha=pad(objective.alpha, (0, filler)))
    with torch.autocast(kind, enabled=False):
        total, losses = _FusedLoss.apply(target, weights, objective, options, *leaves)
    ce, nll, cl, correct = losses[:, :tokens]
    return TokenLosses(total, ce, nll, cl, correct.long() if count_correct else None)


def _tokens_per_chunk(weight: Tensor, narrow: torch.dtype) -> int:
    types, width = weight.shape
    if not weight.is_cpu:
        return max(1, GPU_CHUNK_LOGITS // (2 * types))
    # Each chunk adds to the projection's whole gradient, which beside 16-bit products is no longer cheap.
    least = min(max(2 * CPU_CHUNK_TOKENS, width), 4 * CPU_CHUNK_TOKENS) if narrow.itemsize == 2 else CPU_CHUNK_TOKENS
    return max(least, CPU_CHUNK_BYTES // (2 * types * narrow.itemsize) // 32 * 32)


def _chunk_logits(rows: Tensor, weight: Tensor, views: int, as_given: bool) -> Tensor:
    """Return a chunk's logits [tokens, views, types], in at least fp32 unless `as_given` keeps the product's dtype.

    To round each view's logits by itself would put a floor under the CL loss. So where the product rounds, it is
    given the second view as its difference from the first: the two then share the first's rounding.
    """
    if as_difference := views == 2 and products.rounds_its_sums(rows):
        rows = rows.clone()
        rows[1::2] -= rows[::2]
    logits = fastest_product(rows, weight.T).view(-1, views, len(weight))
    if as_given:
        return logits
    logits = logits.to(working_dtype(rows))
    if as_difference:
        logits[:, 1] += logits[:, 0]
    return logits


class _Projection:
    """One term of the logits, `F.linear(hidden, weight)`, and the gradients of those two that are wanted."""

    def __init__(self, hidden: Tensor, weight: Tensor, narrow: torch.dtype, like: Tensor) -> None:
        self.hidden, self.weight = hidden.to(narrow), weight.to(narrow)
        self.grad_hidden = like.new_empty(hidden.shape) if hidden.requires_grad else None
        self.grad_weight = zeros_for_products(self.weight, *weight.T.shape).T if weight.requires_grad else None

    def rows(self, span: slice) -> Tensor:
        """Return the hidden states of a span of tokens as a matrix, with each token's views side by side."""
        return self.hidden[:, span].transpose(0, 1).flatten(0, 1).contiguous()

    def add_gradients(self, span: slice, rows: Tensor, grad: Tensor, row_weights: Tensor) -> None:
        """Turn the gradient of a chunk's logits into those of the hidden states and the weight."""
        if self.grad_hidden is not None:
            by_row = fastest_product(grad, self.weight) * row_weights
            self.grad_hidden[:, span] = by_row.unflatten(0, (-1, len(self.hidden))).transpose(0, 1)
        if self.grad_weight is not None:
            add_product(self.grad_weight.T, (rows * row_weights).to(rows.dtype).T, grad)


def _soft_cap(logits: Tensor, cap: float) -> Tensor:
    """Replace the logits by cap * tanh(logits / cap), in place, and return that function's slope."""
    slope = logits.div_(cap).tanh_().square().neg_().add_(1)
    logits.mul_(cap)
    return slope


class _FusedLoss(torch.autograd.Function):
    """The loss, with its gradients taken in the forward pass: three matrix products, where recomputing costs four."""

    @staticmethod
    def forward(
        ctx: Any,
        target: Tensor,
        weights: Tensor,
        objective: Objective,
        options: _ChunkOptions,
        bias: Tensor | None,
        *factors: Tensor,  # the hidden states and the weight, and then any adapter's
    ) -> tuple[Tensor, Tensor]:
        row_work, narrow, chunk, count_correct, writes_narrow, reads_narrow, soft_cap = options
        is_wanted = any(ctx.needs_input_grad[4:])
        ctx.dtypes = [None if tensor is None else tensor.dtype for tensor in (bias, *factors)]
        (views, tokens, _), types, wide = factors[0].shape, len(factors[1]), working_dtype(factors[0])
        weights = weights.to(wide)
        repeats = objective.taught_views if views == 1 else 1  # a lone view stands for each that is taught
        on_target, spread = objective.target_shares(types)
        scale, alpha = 1.0, objective.alpha
        # Most of the logits' gradient is under 1e-5, which fp16 would round away. None of it reaches 60 (1 + alpha).
        if narrow is torch.float16:
            scale = 1024 / (1 + (max(alpha.tolist(), default=0.0) if isinstance(alpha, Tensor) else alpha))

        losses = weights.new_zeros(4, tokens)
        terms = [_Projection(*pair, narrow, weights) for pair in zip(factors[::2], factors[1::2], strict=True)]
        grad_bias = weights.new_zeros(types) if ctx.needs_input_grad[4] else None

        for start in range(0, tokens, chunk):
            span = slice(start, start + chunk)
            rows = [term.rows(span) for term in terms]
            logits = _chunk_logits(rows[0], terms[0].weight, views, reads_narrow)
            if len(terms) == 2:
                logits.view(-1, types).addmm_(rows[1].to(wide), terms[1].weight.to(wide).T)
            if bias is not None:
                logits += bias
            slope = None if soft_cap is None else _soft_cap(logits, soft_cap)
            if count_correct:
                losses[3, span] = (logits.argmax(-1) == target[span, None]).expand(-1, 2).sum(1)
            in_place = narrow is wide or reads_narrow
            grad = None if not is_wanted else logits if in_place else torch.empty_like(logits, dtype=narrow)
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

            grad = (grad if slope is None else grad.mul_(slope)).view(-1, types)
            row_weights = (repeats * weights[span, None]).expand(-1, views).reshape(-1, 1)
            for term, its_rows in zip(terms, rows, strict=True):
                term.add_gradients(span, its_rows, grad, row_weights)
            if grad_bias is not None:
                add_product(grad_bias[None], row_weights.to(narrow).T, grad)
            del grad, slope

        ctx.scale = scale
        ctx.save_for_backward(grad_bias, *(grad for term in terms for grad in (term.grad_hidden, term.grad_weight)))
        ctx.mark_non_differentiable(losses)
        return (weights * (losses[0] + objective.alpha * losses[2])).sum(), losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # Scale, then round: under fp16 `grad_total` is the loss scale that keeps small gradients alive.
        factor = grad_total / ctx.scale
        is_last = not torch._C._autograd._get_current_graph_task_keep_graph()  # `retain_graph` has no public getter

        def scaled(grad: Tensor, dtype: torch.dtype) -> Tensor:
            """Scale in place if possible: at 256,000 types of width 1,024, a copy is another gigabyte."""
            in_place = is_last and grad.dtype is dtype
            return torch.mul(grad, factor, out=grad if in_place else torch.empty_like(grad, dtype=dtype))

        saved = zip(ctx.saved_tensors, ctx.dtypes, strict=True)
        return (None, None, None, None, *(None if grad is None else scaled(grad, dtype) for grad, dtype in saved))
