"""The loss as a module: from a batch's logits and its plan to Eq. 6 and each sentence's share."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..errors import CCLError
from . import loss
from .batch_plan import BatchPlan
from .loss import Objective, SentenceLosses, TokenLosses


class Losses(NamedTuple):
    """The result of `ConsistencyLoss` for one batch.

    Attributes:
        total: Eq. 6, summed over the batch. It carries the gradient; divide it by the number of target tokens.
        sentences: Each sentence's unweighted losses, for `Engine.record`.
        tokens: Each token's, for a log.

    Example:
        >>> losses = ConsistencyLoss()(torch.zeros(2, 3, 4), torch.tensor([[0, 1, -100]]))
        >>> losses.total / losses.sentences.tokens.sum()
        tensor(2.7726)
    """

    total: Tensor
    sentences: SentenceLosses
    tokens: TokenLosses


class ConsistencyLoss(nn.Module):
    """Both views' cross-entropy plus alpha times their divergence, with each sentence weighted as the plan says.

    Args:
        ignore_index: The target of the positions that have no loss.
        label_smoothing: As in `torch.nn.CrossEntropyLoss`.
        divergence: "kl" (symmetric Kullback-Leibler), "js" (Jensen-Shannon), or "simcut", which is the first view's
            cross-entropy alone and its KL to the second.
        smooth_wrong_types_only: Spread the smoothing over the V - 1 wrong types, as fairseq does.
        never_wait: On a GPU, compute the ignored positions too and mask them. Finding them makes the host wait.

    Example:
        >>> logits, target = torch.randn(3, 5, 20), torch.randint(20, (3, 5))
        >>> losses = ConsistencyLoss()(torch.cat([logits, logits]), target)
        >>> losses.sentences.cl  # the same view twice
        tensor([0., 0., 0.])
    """

    def __init__(
        self,
        ignore_index: int = -100,
        label_smoothing: float = 0.0,
        divergence: str = "kl",
        *,
        smooth_wrong_types_only: bool = False,
        never_wait: bool = False,
    ) -> None:
        super().__init__()
        loss.check_divergence(divergence)
        self.ignore_index, self.label_smoothing, self.divergence = ignore_index, label_smoothing, divergence
        self.smooth_wrong_types_only, self.never_wait = smooth_wrong_types_only, never_wait

    def forward(
        self, outputs: Tensor, target: Tensor, plan: BatchPlan | None = None, rows: Tensor | None = None
    ) -> Losses:
        """Compute the losses of a batch from the model's outputs.

        Args:
            outputs: Logits [views * sentences, positions, types]: all first views, and then all second views.
            target: [sentences, positions].
            plan: By default two views, with alpha and every weight 1.
            rows: [views, sentences]: each one's row in `outputs`, if they are in another order.
        """
        plan = plan or BatchPlan.unweighted(torch.arange(len(target), device=target.device))
        if outputs.dim() != 3 or len(outputs) != plan.views * len(target) or outputs.shape[1] < target.shape[1]:
            raise CCLError(
                f"{plan.views} views of a target {list(target.shape)} need outputs "
                f"[{plan.views * len(target)}, {target.shape[1]}, ...], not {list(outputs.shape)}."
            )
        if rows is None:
            rows = torch.arange(len(outputs), device=target.device).view(plan.views, -1)
        counted = target != self.ignore_index
        sentence, position = loss.loss_positions(counted) if self.never_wait else counted.nonzero(as_tuple=True)
        counts = counted[sentence, position]
        # Counted from the end, since prompt tuning puts positions of its own in front.
        chosen = outputs[rows[:, sentence], position - target.shape[1]]
        alpha = plan.alpha[sentence].float() if isinstance(plan.alpha, Tensor) else plan.alpha
        wanted = target[sentence, position].long() * counts
        tokens = loss.only_counted(self._token_losses(chosen, wanted, plan.weights[sentence] * counts, alpha), counts)
        taught_views = Objective(alpha, divergence=self.divergence).taught_views
        return Losses(tokens.total, loss.by_sentence(tokens, counted, taught_views), tokens)

    def of_model(
        self, logits: Callable[[], Tensor], target: Tensor, plan: BatchPlan | None = None, rows: Tensor | None = None
    ) -> Losses:
        """Compute the losses from `logits`, a function that runs the model, whose last layer a subclass may replace."""
        return self(logits(), target, plan, rows)

    def _token_losses(self, outputs: Tensor, target: Tensor, weights: Tensor, alpha: float | Tensor) -> TokenLosses:
        return loss.plain_loss(outputs, target, weights, self._objective(alpha, outputs.shape[-1]))

    def _objective(self, alpha: float | Tensor, types: int) -> Objective:
        smoothing = self.label_smoothing if self.smooth_wrong_types_only else self.label_smoothing * (types - 1) / types
        return Objective(alpha, smoothing, self.divergence)
