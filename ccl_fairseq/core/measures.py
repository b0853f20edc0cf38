"""Measures of difficulty: what makes a sentence hard. Higher is harder, and no score is below 0."""

import torch
from torch import Tensor

from ..errors import CCLError
from .difficulty import reduce_tokens
from .host import Corpus
from .loss import SentenceLosses
from .registry import Registry


class Measure:
    """A score from a sentence's losses, taken anew each time that the model trains on it.

    Attributes:
        reduction: --ccl-reduction, for a measure that can be a sum or a mean over tokens.

    Example:
        >>> @register_measure("cl_share")
        ... class ShareOfCL(Measure):
        ...     def score(self, losses):
        ...         return losses.cl / (losses.cl + losses.nll)
    """

    def __init__(self, reduction: str = "sum") -> None:
        self.reduction = reduction

    def score(self, losses: SentenceLosses) -> Tensor:
        """One for each sentence of the batch. NaN leaves a sentence the score that it had."""
        raise NotImplementedError(f"{type(self).__name__} needs a method score(self, losses).")

    def of_batch(self, losses: SentenceLosses) -> Tensor:
        scores = self.score(losses)
        if not isinstance(scores, Tensor) or scores.shape != losses.cl.shape or (scores < 0).any():
            raise CCLError(f"{type(self).__name__}.score must give each sentence a score of at least 0, as a tensor.")
        return scores


class FixedMeasure:
    """A score from the sentence alone, taken once before training.

    Example:
        >>> @register_measure("expansion")
        ... class Expansion(FixedMeasure):
        ...     def score(self, source, target):
        ...         return len(target) / len(source)
    """

    def score(self, source: Tensor, target: Tensor) -> float:
        """From one pair's token ids, with no padding. The source of speech is its frames or samples."""
        raise NotImplementedError(f"{type(self).__name__} needs a method score(self, source, target).")

    def of_corpus(self, corpus: Corpus) -> Tensor:
        scores = torch.tensor([float(self.score(source, target)) for source, target in corpus.sentence_pairs()])
        if len(wrong := (~(scores.isfinite() & (scores >= 0))).nonzero()):
            raise CCLError(
                f"{type(self).__name__}.score gave {scores[wrong[0]].item()} for training sentence "
                f"{wrong[0].item() + 1}; a score must be a number of at least 0."
            )
        return scores


MEASURES: Registry[Measure | FixedMeasure] = Registry("--ccl-difficulty", Measure, FixedMeasure)
register_measure = MEASURES.register


class _Loss(Measure):
    def of_batch(self, losses: SentenceLosses) -> Tensor:
        return self.score(losses)  # unchecked, so that a GPU is not waited for


@register_measure("cl")
class CLMeasure(_Loss):
    """The paper's: how far the two views' predictions disagree."""

    def score(self, losses: SentenceLosses) -> Tensor:
        return reduce_tokens(losses.cl, losses.tokens, self.reduction)


@register_measure("nll")
class NLLMeasure(_Loss):
    """How unlikely the model finds the target."""

    def score(self, losses: SentenceLosses) -> Tensor:
        return reduce_tokens(losses.nll, losses.tokens, self.reduction)


@register_measure("file")
@register_measure("frames")
@register_measure("objects")
@register_measure("length")
class HostMeasure(FixedMeasure):
    """What only the host can count, or read from the user's file."""

    def of_corpus(self, corpus: Corpus) -> Tensor:
        return corpus.fixed_difficulty()


def make_measure(name: str, reduction: str) -> Measure | FixedMeasure:
    kind = MEASURES.find(name)
    return kind(reduction) if issubclass(kind, Measure) else kind()
