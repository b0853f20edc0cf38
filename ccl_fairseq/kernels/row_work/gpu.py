"""The row work in Triton, for a GPU: a program for each token, with fp32 arithmetic whatever it reads and writes."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...core.loss import Objective

# A program holds about ten vectors of this many types in its registers.
MAX_BLOCK, WARPS = 4096, 16


def row_work(logits: Tensor, target: Tensor, objective: Objective, grad: Tensor | None, scale: float) -> Tensor:
    """Compute each token's loss sums, and the logits' gradient if `grad` is given, in Triton."""
    tokens, views, types = logits.shape
    sums = logits.new_empty(3, tokens, dtype=torch.float32)
    alpha = objective.alpha.float().contiguous() if isinstance(objective.alpha, Tensor) else float(objective.alpha)
    with torch.cuda.device_of(logits):
        one_token[(tokens,)](
            *(logits, target.contiguous(), logits if grad is None else grad, sums, tokens),
            *(*objective.target_shares(types), alpha, float(scale)),
            views=views,
            alpha_by_token=isinstance(alpha, Tensor),
            types=types,
            symmetric=objective.divergence == "kl",
            differentiate=grad is not None,
            block=min(MAX_BLOCK, triton.next_power_of_2(types)),
            num_warps=WARPS,
        )
    return sums if views == 2 else sums / 2


@triton.jit
def _load_views(
    rows: tl.tensor, columns: tl.tensor, views: tl.constexpr, types: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """Load a block of both views' logits, or of a lone view twice. Past the row's end their probability is 0."""
    inside = columns < types
    first = tl.load(rows + columns, mask=inside, other=0).to(tl.float32)
    second = tl.load(rows + (views - 1) * types + columns, mask=inside, other=0).to(tl.float32)
    return tl.where(inside, first, -1e30), tl.where(inside, second, -1e30)  # -inf would make NaNs


@triton.jit
def _log_ratios(log_p: tl.tensor, log_q: tl.tensor, symmetric: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """Return each view's log-ratio to the other view or, for Jensen-Shannon, to their mixture."""
    ratio = log_p - log_q
    if symmetric:
        return ratio, -ratio
    else:  # noqa: RET505, since Triton compiles what follows a return too
        shared = tl.log(2 / (1 + tl.exp(-tl.abs(ratio))))
        return shared + tl.minimum(ratio, 0), shared + tl.minimum(-ratio, 0)


@triton.jit(do_not_specialize=["tokens"])
def one_token(
    logits: tl.tensor,
    targets: tl.tensor,
    grad: tl.tensor,
    sums: tl.tensor,
    tokens: tl.tensor,
    on_target: tl.tensor,
    spread: tl.tensor,
    alpha: tl.tensor,
    scale: tl.tensor,
    types: tl.constexpr,
    symmetric: tl.constexpr,
    differentiate: tl.constexpr,
    block: tl.constexpr,
    views: tl.constexpr,
    alpha_by_token: tl.constexpr,
) -> None:
    """Compute the loss sums and the gradient of one token: the one that this Triton program's id names."""
    token = tl.program_id(0).to(tl.int64)
    rows, target = logits + views * token * types, tl.load(targets + token)
    half_alpha = (tl.load(alpha + token) if alpha_by_token else alpha) / 2

    # One pass finds both normalisers, rescaling a sum whenever its maximum rises.
    max_a, max_b = tl.full((), -1e30, tl.float32), tl.full((), -1e30, tl.float32)
    z_a, z_b = tl.zeros((), tl.float32), tl.zeros((), tl.float32)
    for start in range(0, types, block):
        a, b = _load_views(rows, start + tl.arange(0, block), views, types)
        new_a, new_b = tl.maximum(max_a, tl.max(a)), tl.maximum(max_b, tl.max(b))
        z_a = z_a * tl.exp(max_a - new_a) + tl.sum(tl.exp(a - new_a))
        z_b = z_b * tl.exp(max_b - new_b) + tl.sum(tl.exp(b - new_b))
        max_a, max_b = new_a, new_b
    log_z_a, log_z_b = tl.log(z_a), tl.log(z_b)

    at_target, everywhere = tl.zeros((block,), tl.float32), tl.zeros((block,), tl.float32)
    terms_p, terms_q = tl.zeros((block,), tl.float32), tl.zeros((block,), tl.float32)
    for start in range(0, types, block):
        columns = start + tl.arange(0, block)
        a, b = _load_views(rows, columns, views, types)
        log_p, log_q = a - max_a - log_z_a, b - max_b - log_z_b
        r_p, r_q = _log_ratios(log_p, log_q, symmetric)
        at_target += tl.where(columns == target, log_p + log_q, 0)
        everywhere += tl.where(columns < types, log_p + log_q, 0)
        terms_p += tl.exp(log_p) * r_p
        terms_q += tl.exp(log_q) * r_q
    kl_p, kl_q = tl.sum(terms_p), tl.sum(terms_q)
    tl.store(sums + token, tl.sum(at_target))
    tl.store(sums + tokens + token, tl.sum(everywhere))
    tl.store(sums + 2 * tokens + token, tl.sum(terms_p + terms_q))

    if differentiate:
        tl.debug_barrier()  # `grad` may be the logits, which another warp may still be reading
        for start in range(0, types, block):
            columns = start + tl.arange(0, block)
            a, b = _load_views(rows, columns, views, types)
            log_p, log_q = a - max_a - log_z_a, b - max_b - log_z_b
            r_p, r_q = _log_ratios(log_p, log_q, symmetric)
            p, q = tl.exp(log_p), tl.exp(log_q)
            wanted = spread + tl.where(columns == target, on_target, 0)
            pull_p, pull_q = p * (r_p - kl_p), q * (r_q - kl_q)
            if symmetric:
                pull_p, pull_q = pull_p + (p - q), pull_q + (q - p)
            out = grad + views * token * types + columns
            tl.store(out, scale * (p - wanted + half_alpha * pull_p), mask=columns < types)
            if views == 2:
                tl.store(out + types, scale * (q - wanted + half_alpha * pull_q), mask=columns < types)
