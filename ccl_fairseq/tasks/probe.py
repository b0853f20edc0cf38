"""Two-view passes without gradients: the validation probe, and prescoring."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from fairseq import utils
from fairseq.data.data_utils import numpy_seed
from torch import Tensor, nn

from ..core.loss import SentenceLosses
from ..core.probe import batch_seed, probing
from ..criterions import ConsistencyCriterion
from ..kernels.fairseq_layers import sped_up


def probe_batch(model: nn.Module, criterion: ConsistencyCriterion, sample: dict[str, Any], seed: int) -> SentenceLosses:
    """Return each sentence's losses under two views, drawn the same way each time, without gradients."""
    seed = batch_seed(seed, sample["id"])
    with probing(model, seed), numpy_seed(seed), sped_up(model, criterion.speeds_up_model):
        return criterion.sentence_losses(model, sample)


class BatchScorer:
    """Runs `probe_batch` on this rank's share of a dataset's batches."""

    def __init__(self, model: nn.Module, criterion: ConsistencyCriterion, seed: int, group: Any) -> None:
        self._model, self._criterion, self._seed, self._group = model, criterion, seed, group
        self._parameter = next(model.parameters())

    def score(self, dataset: Any, batches: Sequence[Any]) -> Iterator[tuple[Tensor, SentenceLosses]]:
        """Yield each batch's sentence ids and their losses."""
        if self._group is not None:
            self._share_batch_statistics()
            batches = batches[dist.get_rank(self._group) :: dist.get_world_size(self._group)]
        for ids in batches:
            sample = utils.apply_to_sample(self._cast_like_model, dataset.collater([dataset[index] for index in ids]))
            yield sample["id"], probe_batch(self._model, self._criterion, sample, self._seed)

    def _share_batch_statistics(self) -> None:
        """Give every rank the first one's BatchNorm statistics, which are the ones that a checkpoint holds."""
        for name, buffer in self._model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer, dist.get_global_rank(self._group, 0), self._group)

    def _cast_like_model(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._parameter.device, self._parameter.dtype if tensor.dtype is torch.float32 else None)
