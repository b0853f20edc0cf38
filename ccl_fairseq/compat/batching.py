"""Faults in how fairseq's main branch, and the forks made from it, build batches."""

import functools
from typing import Any

import numpy as np
from fairseq.data import data_utils
from fairseq.tasks import FairseqTask


def keep_last_batch() -> None:
    """The last batch is dropped unless its size is a multiple of --required-batch-size-multiple.

    fairseq-generate then translates 48 of 50 sentences, and training and validation lose theirs too.
    """
    original = data_utils.batch_by_size

    @functools.wraps(original)
    def batch_by_size(indices: Any, *args: Any, **kwargs: Any) -> Any:
        if not isinstance(indices, np.ndarray):
            indices = np.fromiter(indices, dtype=np.int64)
        batches = original(indices, *args, **kwargs)
        batched = sum(map(len, batches))
        return batches if batched == len(indices) else [*batches, indices[batched:]]

    data_utils.batch_by_size = batch_by_size


def resume_with_same_batches() -> None:
    """Batches are built once and reused, but with a seed that depends on the epoch they are built in.

    A run resumed in epoch 3 then groups its sentences otherwise than the unbroken run did.
    """
    original = FairseqTask.get_batch_iterator

    @functools.wraps(original)
    def get_batch_iterator(task: FairseqTask, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        epoch = kwargs.get("epoch", 1)
        rebuilt = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
        if epoch <= 1 or rebuilt or not task.can_reuse_epoch_itr(dataset) or dataset in task.dataset_to_epoch_iter:
            return original(task, dataset, *args, **kwargs)
        iterator = original(task, dataset, *args, **{**kwargs, "epoch": 1})
        iterator.epoch = epoch
        dataset.set_epoch(epoch)
        return iterator

    FairseqTask.get_batch_iterator = get_batch_iterator
