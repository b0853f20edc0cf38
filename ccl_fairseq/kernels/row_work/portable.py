"""The row work in PyTorch, for any device, precision and divergence."""

import math

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from ...core.loss import Objective, excess_mass

# On a CPU it takes a block at a time: 2 x 8 x 10,000 logits = 640 kB a thread, which stays in cache.
CPU_BLOCK_LOGITS = 160_000
# On a GPU a block only bounds the temporary tensors, to 128 MB each.
GPU_BLOCK_LOGITS = 2**25


def row_work(logits: Tensor, target: Tensor, objective: Objective, grad: Tensor | None, scale: float) -> Tensor:
    """Compute each token's loss sums and gradient in torch, in place: `grad` must be the logits, and `scale` 1."""
    _, views, types = logits.shape
    work = _one_view_sums if views == 1 else _simcut_sums if objective.divergence == "simcut" else _two_view_sums
    most_logits = CPU_BLOCK_LOGITS * torch.get_num_threads() if logits.is_cpu else GPU_BLOCK_LOGITS
    block = max(1, most_logits // (views * types))
    on_target, spread = objective.target_shares(types)
    index = target[:, None, None].expand(-1, min(views, objective.taught_views), 1)
    spans = (slice(start, start + block) for start in range(0, len(target), block))
    sums = torch.cat(
        [work(logits[span], index[span], objective.of_tokens(span), spread, grad is not None) for span in spans]
    )
    if grad is not None:
        grad.scatter_add_(2, index, grad.new_full(index.shape, -on_target))
    return sums.sum(1).T


def _one_view_sums(logits: Tensor, index: Tensor, objective: Objective, spread: float, differentiate: bool) -> Tensor:
    log_probs = logits.log_softmax(-1)
    target_log_prob, all_log_probs = log_probs.gather(2, index), log_probs.sum(2, keepdim=True)
    if differentiate:
        torch.sub(log_probs.exp_(), spread, out=logits)
    return torch.cat([target_log_prob, all_log_probs, torch.zeros_like(all_log_probs)], 2)


def _simcut_sums(logits: Tensor, index: Tensor, objective: Objective, spread: float, differentiate: bool) -> Tensor:
    log_p, log_q = logits.log_softmax(-1).split(1, 1)
    target_log_prob, all_log_probs = log_p.gather(2, index), log_p.sum(2, keepdim=True)
    rounding = excess_mass(log_p, log_q)[..., None]
    ratio, p = torch.sub(log_p, log_q, out=logits[:, :1]), log_p.exp_()
    divergence = ratio.mul_(p).sum(2, keepdim=True)
    if differentiate:
        alpha = objective.alpha[:, None, None] if isinstance(objective.alpha, Tensor) else objective.alpha
        ratio.addcmul_(p, divergence, value=-1).mul_(alpha).add_(p).sub_(spread)
        torch.sub(log_q.exp_(), p, out=logits[:, 1:]).mul_(alpha)
    return torch.cat([target_log_prob, all_log_probs, divergence + rounding], 2)


def _two_view_sums(logits: Tensor, index: Tensor, objective: Objective, spread: float, differentiate: bool) -> Tensor:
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

    half = objective.alpha / 2
    if differentiate and isinstance(half, Tensor):
        pull = ratio.addcmul_(probs, int(symmetric) - divergence)
        if symmetric:
            pull.sub_(probs.flip(1))
        pull.mul_(half[:, None, None]).add_(probs).sub_(spread)
    elif differentiate and not isinstance(half, Tensor):
        grad = torch.add(ratio.new_full((), -spread), ratio, alpha=half, out=ratio)
        grad.addcmul_(probs, torch.rsub(divergence, 1 + half * symmetric, alpha=half))
        if symmetric:
            grad[:, 0].sub_(probs[:, 1], alpha=half)
            grad[:, 1].sub_(probs[:, 0], alpha=half)
    return torch.cat([target_log_prob, all_log_probs, divergence], 2)
