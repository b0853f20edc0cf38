"""Two-view passes without gradients: the validation probe, and prescoring."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
import torch.distributed as dist
from fairseq import utils
from fairseq.data.data_utils import numpy_seed
from torch import Tensor, nn

from ..core.loss import SentenceLosses
from ..core.probe import batch_seed, mean_cl, probing
from ..criterions import ConsistencyCriterion
from ..kernels.fairseq_layers import sped_up


def probe_batch(model: nn.Module, criterion: ConsistencyCriterion, sample: dict[str, Any], seed: int) -> SentenceLosses:
    seed = batch_seed(seed, sample["id"])
    with probing(model, seed), numpy_seed(seed), sped_up(model, criterion.speeds_up_model):
        return criterion.sentence_losses(model, sample)


def source_gains(model: nn.Module, criterion: ConsistencyCriterion, sample: dict[str, Any], turn: int) -> Tensor:
    """How much lower each target's NLL is, for each token, under its own source than under another of the batch.

    NaN where that one has the same source or target.
    """
    inputs, target = sample["net_input"], sample["target"]
    shift = 1 + turn % max(1, len(target) - 1)
    others = {
        name: value.roll(shift, 0)
        for name, value in inputs.items()
        if name != "prev_output_tokens" and isinstance(value, Tensor) and value.dim()
    }
    with probing(model, seed=0, dropout=False), sped_up(model, criterion.speeds_up_model):
        own, other = (criterion.likelihoods(model, {**sample, "net_input": inputs | each}) for each in ({}, others))
    same_source, same_target = (
        (each == each.roll(shift, 0)).flatten(1).all(1) for each in (inputs["src_tokens"], target)
    )
    return ((other.nll - own.nll) / own.tokens).masked_fill(same_source | same_target, torch.nan)


class Scorer:
    """Scores this rank's share of a dataset's batches."""

    def __init__(self, model: nn.Module, criterion: ConsistencyCriterion, seed: int, group: Any) -> None:
        self._model, self._criterion, self._seed, self._group = model, criterion, seed, group
        self._parameter = next(model.parameters())

    def score(self, dataset: Any, batches: Sequence[Any]) -> Iterator[tuple[Tensor, SentenceLosses]]:
        for sample in self._samples(dataset, batches):
            yield sample["id"], probe_batch(self._model, self._criterion, sample, self._seed)

    def source_gains(self, dataset: Any, batches: Sequence[Any], turn: int) -> Iterator[tuple[Tensor, Tensor]]:
        for sample in self._samples(dataset, batches):
            yield sample["id"], source_gains(self._model, self._criterion, sample, turn)

    def sample(self, dataset: Any, ids: Sequence[int]) -> dict[str, Any]:
        return utils.apply_to_sample(self._like_model, dataset.collater([dataset[index] for index in ids]))

    def _samples(self, dataset: Any, batches: Sequence[Any]) -> Iterator[dict[str, Any]]:
        if self._group is not None:
            self._share_batch_statistics()
            batches = batches[dist.get_rank(self._group) :: dist.get_world_size(self._group)]
        for batch in batches:
            yield self.sample(dataset, batch)

    def mean_cl(self, dataset: Any, batches: Sequence[Any]) -> float | None:
        losses = (losses for _, losses in self.score(dataset, batches))
        return mean_cl(losses, self._criterion.settings.ccl_reduction, self._parameter.device, self._group)

    def _share_batch_statistics(self) -> None:
        """Each rank's BatchNorm keeps its own, but a checkpoint holds only the first rank's."""
        for name, buffer in self._model.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer, dist.get_global_rank(self._group, 0), self._group)

    def _like_model(self, tensor: Tensor) -> Tensor:
        return tensor.to(self._parameter.device, self._parameter.dtype if tensor.dtype is torch.float32 else None)
