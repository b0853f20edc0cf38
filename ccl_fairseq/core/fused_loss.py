"""The output projection and the loss in one pass, a chunk of tokens at a time."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import logsigmoid

from .loss import Objective, TokenLosses, working_dtype

# A chunk is what one matrix product handles: on a CPU, 2 views x 128 tokens x 10,000 types = 10 MB.
CPU_CHUNK_TOKENS = 128
# A block is what the row work handles: 2 x 8 x 10,000 logits = 640 kB a thread, which stays in cache.
CPU_BLOCK_LOGITS = 160_000
# A GPU wants few, large launches, so there a block is a whole chunk: 128 MB.
GPU_CHUNK_LOGITS = 2**25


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
) -> TokenLosses:
    """Equals `plain_loss(F.linear(hidden, weight, bias), target, weights, objective)`.

    `hidden` is [2, tokens, width], with padding already dropped. No more than `chunk_tokens`
    tokens' logits exist at once. All arithmetic is in at least fp32, whatever the inputs are.
    """
    if not torch.is_grad_enabled():
        hidden, weight, bias = hidden.detach(), weight.detach(), None if bias is None else bias.detach()
    with torch.autocast(hidden.device.type, enabled=False):
        total, (ce, nll, cl, correct) = _FusedLoss.apply(
            hidden, weight, bias, target, weights, objective, count_correct, chunk_tokens
        )
    return TokenLosses(total, ce, nll, cl, correct.long() if count_correct else None)


def _chunk_and_block(device: torch.device, types: int, chunk: int | None) -> tuple[int, int]:
    if device.type == "cpu":
        return chunk or CPU_CHUNK_TOKENS, max(1, CPU_BLOCK_LOGITS * torch.get_num_threads() // (2 * types))
    chunk = chunk or max(1, GPU_CHUNK_LOGITS // (2 * types))
    return chunk, chunk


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
        count_correct: bool,
        chunk_tokens: int | None,
    ) -> tuple[Tensor, Tensor]:
        wanted = ctx.needs_input_grad[:3]
        ctx.dtypes = [None if tensor is None else tensor.dtype for tensor in (hidden, weight, bias)]
        dtype = working_dtype(hidden)
        hidden, weight, weights = hidden.to(dtype), weight.to(dtype), weights.to(dtype)
        tokens, (types, width) = len(target), weight.shape
        chunk, block = _chunk_and_block(hidden.device, types, chunk_tokens)

        grad_hidden = torch.empty_like(hidden) if wanted[0] else None
        grad_weight = torch.zeros_like(weight) if wanted[1] else None
        grad_bias = weight.new_zeros(types) if wanted[2] else None
        spread = objective.smoothing / (types - 1)
        on_target = 1 - objective.smoothing - spread
        losses = hidden.new_zeros(4, tokens)
        buffer = hidden.new_empty(2 * min(chunk, tokens), types)

        for start in range(0, tokens, chunk):
            span = slice(start, start + chunk)
            # A token's two views are neighbours, so that a block of tokens is contiguous.
            rows = hidden[:, span].transpose(0, 1).reshape(-1, width)
            flat = torch.mm(rows, weight.T, out=buffer[: len(rows)])
            if bias is not None:
                flat += bias
            logits = flat.view(-1, 2, types)
            index = target[span, None, None].expand(-1, 2, 1)
            if count_correct:
                losses[3, span] = (logits.argmax(-1, keepdim=True) == index).sum((1, 2))

            blocks = zip(logits.split(block), index.split(block), strict=True)
            sums = torch.cat([_row_work(*part, objective, spread, any(wanted)) for part in blocks])
            target_log_prob, all_log_probs, divergences = sums.sum(1).T
            losses[0, span] = -on_target * target_log_prob - spread * all_log_probs
            losses[1, span] = -target_log_prob
            losses[2, span] = divergences / 2
            if not any(wanted):
                continue

            # The buffer now holds the logits' gradient. The weights go on the narrow side of each product.
            logits.scatter_add_(2, index, logits.new_full(index.shape, -on_target))
            row_weights = weights[span].repeat_interleave(2)[:, None]
            if grad_hidden is not None:
                grad_hidden[:, span] = (flat @ weight).mul_(row_weights).view(-1, 2, width).transpose(0, 1)
            if grad_weight is not None:
                grad_weight.addmm_(flat.T, rows * row_weights)
            if grad_bias is not None:
                grad_bias.addmv_(flat.T, row_weights[:, 0])

        ctx.save_for_backward(grad_hidden, grad_weight, grad_bias)
        ctx.mark_non_differentiable(losses)
        return (weights * (losses[0] + objective.alpha * losses[2])).sum(), losses

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_total: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
        # Scale, then round: under fp16 `grad_total` is the loss scale that keeps small gradients alive.
        grads = [
            None if grad is None else (grad * grad_total).to(dtype)
            for grad, dtype in zip(ctx.saved_tensors, ctx.dtypes, strict=True)
        ]
        return (*grads, None, None, None, None, None)


def _row_work(logits: Tensor, index: Tensor, objective: Objective, spread: float, differentiate: bool) -> Tensor:
    """For logits [tokens, 2, types], each row's target log-probability, sum of log-probabilities and KL.

    With `differentiate`, overwrite the logits with the gradient of CE1 + CE2 + alpha * CL, but
    for its one-hot term. With r the log-ratio inside a view's KL, that is, for the view p:

        p - spread + alpha / 2 * (p * (r - KL) + (p - q))        Jensen-Shannon has no (p - q)
    """
    log_probs = logits.log_softmax(-1)
    target_log_prob, all_log_probs = log_probs.gather(2, index), log_probs.sum(2, keepdim=True)
    ratio = logits
    torch.sub(log_probs[:, 0], log_probs[:, 1], out=ratio[:, 0])
    torch.neg(ratio[:, 0], out=ratio[:, 1])
    symmetric = objective.divergence == "kl"
    if not symmetric:
        torch.add(logsigmoid(ratio), math.log(2), out=ratio)  # log(p / ((p + q) / 2))
    probs = log_probs.exp_()
    divergence = ratio.mul_(probs).sum(2, keepdim=True)

    if differentiate:
        half = objective.alpha / 2
        grad = torch.add(ratio.new_full((), -spread), ratio, alpha=half, out=ratio)
        grad.addcmul_(probs, torch.rsub(divergence, 1 + half * symmetric, alpha=half))
        if symmetric:
            grad[:, 0].sub_(probs[:, 1], alpha=half)
            grad[:, 1].sub_(probs[:, 0], alpha=half)
    return torch.cat([target_log_prob, all_log_probs, divergence], 2)
