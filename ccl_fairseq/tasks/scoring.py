"""Two-view passes without gradients: the validation probe, and prescoring."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from fairseq import utils
from fairseq.data.data_utils import numpy_seed
from torch import Tensor, nn

from ..core.difficulty import reduce_tokens
from ..core.loss import SentenceLosses
from ..core.probe import probing
from ..criterions import ConsistencyCriterion


def probe_batch(model: nn.Module, criterion: ConsistencyCriterion, sample: dict[str, Any], seed: int) -> SentenceLosses:
    # Seeded by the batch, so the result is the same every time and on any number of ranks.
    seed = (seed * 1_000_003 + int(sample["id"].min())) % 2**32
    with probing(model, seed), numpy_seed(seed):
        return criterion.sentence_losses(model, sample)


def sum_and_count(losses: SentenceLosses, reduction: str) -> Tensor:
    """The two terms of a mean over the sentences whose score is finite."""
    scores = reduce_tokens(losses.cl, losses.tokens, reduction).double()
    finite = scores.isfinite()
    return torch.stack([scores[finite].sum(), finite.sum()])


class Scorer:
    """Scores this rank's share of a dataset's batches."""

    def __init__(self, model: nn.Module, criterion: ConsistencyCriterion, seed: int, group: Any) -> None:
        self._model, self._criterion, self._seed, self._group = model, criterion, seed, group
        self._parameter = next(model.parameters())

    def score(self, dataset: Any, batches: Sequence[Any]) -> Iterator[tuple[Tensor, SentenceLosses]]:
        if self._group is not None:
            self._share_batch_statistics()
            batches = batches[dist.get_rank(self._group) :: dist.get_world_size(self._group)]
        for batch in batches:
            sample = utils.apply_to_sample(self._like_model, dataset.collater([dataset[index] for index in batch]))
            yield sample["id"], probe_batch(self._model, self._criterion, sample, self._seed)

    def mean_cl(self, dataset: Any, batches: Sequence[Any]) -> float | None:
        terms = self._parameter.new_zeros(2, dtype=torch.float64)
        for _, losses in self.score(dataset, batches):
            terms += sum_and_count(losses, self._criterion.settings.ccl_reduction)
        if self._group is not None:
            dist.all_reduce(terms, group=self._group)
        total, count = terms.tolist()
        return total / count if count else None

    def _share_batch_statistics(self) -> None:
        """Each rank's BatchNorm keeps its own, but a checkpoint holds only the first rank's."""
        for name, buffer in self._model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer, dist.get_global_rank(self._group, 0), self._group)

    def _like_model(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._parameter.device, self._parameter.dtype if tensor.dtype is torch.float32 else None)
