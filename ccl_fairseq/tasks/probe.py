"""Measuring sentences' CL losses without training, for valid_cl, prescoring and `ccl difficulty`."""

from collections.abc import Iterator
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


def score_batches(
    model: nn.Module, criterion: ConsistencyCriterion, batches: Any, seed: int, group: Any = None
) -> Iterator[tuple[Tensor, SentenceLosses]]:
    """Yield the ids and `probe_batch`'s losses for this rank's share of an EpochBatchIterator's batches."""
    dataset, own, parameter = batches.dataset, batches.frozen_batches, next(model.parameters())
    if group is not None:
        own = own[dist.get_rank(group) :: dist.get_world_size(group)]
        for name, buffer in model.named_buffers():  # the first rank's BatchNorm statistics, which a checkpoint holds
            if name.endswith(("running_mean", "running_var")):
                dist.broadcast(buffer, dist.get_global_rank(group, 0), group)

    def cast(tensor: Tensor) -> Tensor:
        return tensor.to(parameter.device, parameter.dtype if tensor.dtype is torch.float32 else None)

    for ids in own:
        sample = utils.apply_to_sample(cast, dataset.collater([dataset[index] for index in ids]))
        yield sample["id"], probe_batch(model, criterion, sample, seed)
