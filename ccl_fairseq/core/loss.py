"""The loss in plain PyTorch: the specification that the fused loss is held to."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from .settings import CHOICES, check_choice

# Identical views differ by rounding alone, near 1e-13 a token; the faintest real view gives about 1e-6.
ROUNDING_CL = 1e-10


class Objective(NamedTuple):
    """The constants of Eq. 6. Smoothing is spread over the V - 1 wrong types, as in fairseq.

    Example:
        >>> Objective(alpha=5, smoothing=0.2).target_shares(types=5)
        (0.75, 0.05)
    """

    alpha: float | Tensor  # one number, or one for each token
    smoothing: float = 0.0
    divergence: str = "kl"

    def target_shares(self, types: int) -> tuple[float, float]:
        """The smoothed target gives each type `spread`, and the right one `on_target` more: (on_target, spread)."""
        spread = self.smoothing / (types - 1)
        return 1 - self.smoothing - spread, spread

    def of_tokens(self, span: slice) -> "Objective":
        return self._replace(alpha=self.alpha[span]) if isinstance(self.alpha, Tensor) else self

    def check(self) -> None:
        check_choice("ccl_divergence", self.divergence, CHOICES["ccl_divergence"])


class TokenLosses(NamedTuple):
    """`total` is Eq. 6 and carries the gradient. The rest are unweighted, one value a token.

    Example:
        >>> plain_loss(torch.zeros(2, 1, 4), torch.tensor([0]), torch.ones(1), Objective(alpha=5)).nll  # 2 log 4
        tensor([2.7726])
    """

    total: Tensor
    ce: Tensor  # CE1 + CE2
    nll: Tensor  # the same without smoothing
    cl: Tensor  # Eq. 2, without alpha
    correct: Tensor | None  # how many of the two views rank the target first


class SentenceLosses(NamedTuple):
    """Unweighted sums over each sentence's target tokens.

    Example:
        >>> losses = SentenceLosses(cl=torch.tensor([3.0]), nll=torch.tensor([12.0]), tokens=torch.tensor([6]))
        >>> losses.cl / losses.tokens
        tensor([0.5000])
    """

    cl: Tensor
    nll: Tensor  # the mean of the two views
    tokens: Tensor


def plain_loss(logits: Tensor, target: Tensor, weights: Tensor, objective: Objective) -> TokenLosses:
    """Eq. 6 from logits [2, tokens, types], with one target and one weight for each token."""
    objective.check()
    log_probs = logits.to(working_dtype(logits)).log_softmax(-1)
    nll = -log_probs[:, torch.arange(len(target), device=target.device), target].sum(0)
    on_target, spread = objective.target_shares(logits.size(-1))
    ce = on_target * nll - spread * log_probs.sum((0, 2))
    # Eq. 2: each view's KL to the other view or, for Jensen-Shannon, to their mixture.
    other = log_probs.flip(0) if objective.divergence == "kl" else log_probs.logsumexp(0) - math.log(2)
    cl = (log_probs.exp() * (log_probs - other)).sum((0, 2)) / 2
    total = (weights * (ce + objective.alpha * cl)).sum()
    return TokenLosses(total, ce.detach(), nll.detach(), cl.detach(), (logits.argmax(-1) == target).sum(0))


def working_dtype(tensor: Tensor) -> torch.dtype:
    """At least fp32: rounding logits to 16 bits would put a floor under the CL loss."""
    return torch.promote_types(tensor.dtype, torch.float32)


def loss_positions(counted: Tensor) -> tuple[Tensor, Tensor]:
    """The sentence and the position of each token to take the loss at, for `counted` [sentences, positions].

    Off the CPU that is all of them: finding the counted ones would make the host wait for the device.
    """
    if counted.is_cpu:
        sentence, position = counted.nonzero(as_tuple=True)
        return sentence, position
    places = torch.arange(counted.numel(), device=counted.device)
    return places // counted.shape[1], places % counted.shape[1]


def only_counted(losses: TokenLosses, counts: Tensor) -> TokenLosses:
    """Zero the values of the tokens that do not count. In `total` their weight of 0 has done so."""
    values = (None if value is None else value.where(counts, 0) for value in losses[1:])
    return TokenLosses(losses.total, *values)  # type: ignore[arg-type]


def by_sentence(losses: TokenLosses, counted: Tensor) -> SentenceLosses:
    """Sum token losses into sentences. They are those of the `counted` positions, or of all and `only_counted`."""

    def summed(values: Tensor) -> Tensor:
        if len(values) == counted.numel():
            return values.view(counted.shape).sum(1)
        return values.new_zeros(counted.shape).masked_scatter_(counted, values).sum(1)

    return SentenceLosses(summed(losses.cl), summed(losses.nll) / 2, counted.sum(1))
