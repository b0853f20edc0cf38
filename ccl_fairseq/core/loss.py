"""The loss in plain PyTorch: the specification that the fused loss is held to."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import CCLError

DIVERGENCES = ("kl", "js", "simcut")
# Identical views differ by rounding alone, near 1e-13 a token; the faintest real view gives about 1e-6.
ROUNDING_CL = 1e-10


def check_divergence(name: str) -> None:
    if name not in DIVERGENCES:
        raise CCLError(f"--ccl-divergence must be one of {', '.join(DIVERGENCES)}, not {name!r}.")


class Objective(NamedTuple):
    """The constants of Eq. 6. Smoothing is spread over the V - 1 wrong types, as in fairseq.

    Example:
        >>> Objective(alpha=5, smoothing=0.2).target_shares(types=5)
        (0.75, 0.05)
    """

    alpha: float | Tensor  # one number, or one for each token
    smoothing: float = 0.0
    divergence: str = "kl"

    @property
    def taught_views(self) -> int:
        """The number of views that have a cross-entropy and a KL of their own: 2, or 1 under SimCut."""
        return 1 if self.divergence == "simcut" else 2

    def target_shares(self, types: int) -> tuple[float, float]:
        """Return (on_target, spread): the smoothed target gives each type `spread`, and the right one both."""
        spread = self.smoothing / (types - 1)
        return 1 - self.smoothing - spread, spread

    def of_tokens(self, span: slice) -> "Objective":
        """Return the objective for a slice of the tokens."""
        return self._replace(alpha=self.alpha[span]) if isinstance(self.alpha, Tensor) else self


class TokenLosses(NamedTuple):
    """A batch's losses by token. `total` is Eq. 6 and carries the gradient; the rest are unweighted.

    Example:
        >>> plain_loss(torch.zeros(2, 1, 4), torch.tensor([0]), torch.ones(1), Objective(alpha=5)).nll  # 2 log 4
        tensor([2.7726])
    """

    total: Tensor
    ce: Tensor  # CE1 + CE2, or under SimCut CE1
    nll: Tensor  # the same without smoothing
    cl: Tensor  # Eq. 2, without alpha
    correct: Tensor | None  # how many of the two views rank the target first


class SentenceLosses(NamedTuple):
    """A batch's losses by sentence: unweighted sums over each one's target tokens.

    Example:
        >>> losses = SentenceLosses(cl=torch.tensor([3.0]), nll=torch.tensor([12.0]), tokens=torch.tensor([6]))
        >>> losses.cl / losses.tokens
        tensor([0.5000])
    """

    cl: Tensor
    nll: Tensor  # the mean of the two views, or under SimCut the first's
    tokens: Tensor


def plain_loss(logits: Tensor, target: Tensor, weights: Tensor, objective: Objective) -> TokenLosses:
    """Compute Eq. 6 from logits [views, tokens, types], with one target and one weight for each token.

    One view gives what the same view twice would give.
    """
    check_divergence(objective.divergence)
    log_probs = logits.to(working_dtype(logits)).log_softmax(-1)
    taught = log_probs[: objective.taught_views]
    repeats = objective.taught_views // len(taught)
    nll = -repeats * taught[:, torch.arange(len(target), device=target.device), target].sum(0)
    on_target, spread = objective.target_shares(logits.size(-1))
    ce = on_target * nll - repeats * spread * taught.sum((0, 2))
    cl = _divergence_between_views(log_probs, objective.divergence) if len(logits) == 2 else torch.zeros_like(ce)
    total = (weights * (ce + objective.alpha * cl)).sum()
    correct = (logits.argmax(-1) == target).expand(2, -1).sum(0)
    return TokenLosses(total, ce.detach(), nll.detach(), cl.detach(), correct)


def _divergence_between_views(log_probs: Tensor, divergence: str) -> Tensor:
    if divergence == "simcut":
        first, second = log_probs
        return (first.exp() * (first - second)).sum(-1) + excess_mass(first.detach(), second.detach())
    # Eq. 2: each view's KL to the other view or, for Jensen-Shannon, to their mixture.
    other = log_probs.flip(0) if divergence == "kl" else log_probs.logsumexp(0) - math.log(2)
    return (log_probs.exp() * (log_probs - other)).sum((0, 2)) / 2


def excess_mass(log_p: Tensor, log_q: Tensor) -> Tensor:
    """Return the sum of q - p, which is 0 but for the softmaxes' rounding.

    That rounding moves KL(p||q) by 1e-7, as much as a faint view does. Adding this takes it out again.
    """
    ratio = log_p - log_q
    return torch.maximum(log_p, log_q).exp_().mul_(ratio.sign()).mul_(ratio.abs_().neg_().expm1_()).sum(-1)


def working_dtype(tensor: Tensor) -> torch.dtype:
    """Return the tensor's dtype, widened to fp32: 16-bit logits would put a floor under the CL loss."""
    return torch.promote_types(tensor.dtype, torch.float32)


def loss_positions(counted: Tensor) -> tuple[Tensor, Tensor]:
    """Return the sentence and position of each token to take the loss at, for `counted` [sentences, positions].

    Off the CPU that is all of them: finding the counted ones would make the host wait for the device.
    """
    if counted.is_cpu:
        sentence, position = counted.nonzero(as_tuple=True)
        return sentence, position
    places = torch.arange(counted.numel(), device=counted.device)
    return places // counted.shape[1], places % counted.shape[1]


def only_counted(losses: TokenLosses, counts: Tensor) -> TokenLosses:
    """Zero the losses of the tokens that do not count. In `total` their weight of 0 has done so."""
    values = (None if value is None else value.where(counts, 0) for value in losses[1:])
    return TokenLosses(losses.total, *values)  # type: ignore[arg-type]


def by_sentence(losses: TokenLosses, counted: Tensor, taught_views: int = 2) -> SentenceLosses:
    """Sum token losses into sentences. `losses` cover the `counted` positions, or all with the others zeroed."""

    def summed(values: Tensor) -> Tensor:
        if len(values) == counted.numel():
            return values.view(counted.shape).sum(1)
        return values.new_zeros(counted.shape).masked_scatter_(counted, values).sum(1)

    return SentenceLosses(summed(losses.cl), summed(losses.nll) / taught_views, counted.sum(1))


def reduce_tokens(sums: Tensor, tokens: Tensor, reduction: str) -> Tensor:
    """Return each sentence's loss as the "sum" or the "mean" over its tokens. One choice serves Eq. 3 and Eq. 4."""
    return sums if reduction == "sum" else sums / tokens
