"""Repairs to how fairseq builds batches and optimisers, decodes, and ends a run."""

import atexit
import logging
import threading
import time
from typing import Any

import numpy as np
from fairseq import checkpoint_utils
from fairseq.data import data_utils
from fairseq.data.iterators import BackgroundConsumer
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from fairseq.optim import OPTIMIZER_REGISTRY
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from .patching import Function, around

logger = logging.getLogger(__name__)

_SECONDS_TO_STOP_LOADERS = 10


@around(data_utils, "batch_by_size")
def _keep_last_batch(original: Function, indices: Any, *args: Any, **kwargs: Any) -> Any:
    """Keep the last batch, which fairseq's main branch drops unless its size is a multiple of 8."""
    if not isinstance(indices, np.ndarray):
        indices = np.fromiter(indices, dtype=np.int64)
    batches = original(indices, *args, **kwargs)
    batched = sum(map(len, batches))
    return batches if batched == len(indices) else [*batches, indices[batched:]]


@around(FairseqTask, "get_batch_iterator")
def _resume_with_same_batches(original: Function, task: FairseqTask, dataset: Any, *args: Any, **kwargs: Any) -> Any:
    """Build reusable batches as in epoch 1. Their seed depends on the epoch, so a resumed run would get others."""
    epoch = kwargs.get("epoch", 1)
    rebuilt = kwargs.get("disable_iterator_cache") or kwargs.get("update_epoch_batch_itr")
    if epoch <= 1 or rebuilt or not task.can_reuse_epoch_itr(dataset) or dataset in task.dataset_to_epoch_iter:
        return original(task, dataset, *args, **kwargs)
    iterator = original(task, dataset, *args, **{**kwargs, "epoch": 1})
    iterator.epoch = epoch
    dataset.set_epoch(epoch)
    return iterator


@around(TransformerEncoderLayerBase, "__init__")
def _switch_off_fast_path(original: Function, layer: Any, *args: Any, **kwargs: Any) -> None:
    """Stop official 0.12.2 from decoding by a private torch kernel, which fails with "Mask Type should be defined"."""
    original(layer, *args, **kwargs)
    if hasattr(layer, "can_use_fastpath"):
        layer.can_use_fastpath = False


@around(Trainer, "_build_optimizer")
def _show_optimizer_the_model(original: Function, trainer: Any) -> None:
    """Call the optimiser class's `prepare_trainer`, if it has one. fairseq gives an optimiser only bare tensors."""
    if hasattr(kind := OPTIMIZER_REGISTRY.get(getattr(trainer.cfg.optimizer, "_name", None)), "prepare_trainer"):
        kind.prepare_trainer(trainer)
    original(trainer)


@around(checkpoint_utils, "load_checkpoint")
def _leave_finished_runs(original: Function, cfg: Any, trainer: Any, **passed_on: Any) -> Any:
    """Train no further if --max-update is reached. fairseq looks at that limit only after an update."""
    loaded, limits = original(cfg, trainer, **passed_on), trainer.cfg.optimization
    if 0 < limits.max_update <= trainer.get_num_updates():
        logger.info("The checkpoint has reached --max-update %d; raise that to train on.", limits.max_update)
        limits.max_epoch = -1  # the one limit that fairseq looks at before it trains
    return loaded


@atexit.register
def _stop_loader_threads() -> None:
    """End the threads that load batches ahead. If Python exits while one is inside torch, the process aborts."""
    deadline = time.monotonic() + _SECONDS_TO_STOP_LOADERS
    for thread in threading.enumerate():
        while isinstance(thread, BackgroundConsumer) and thread.is_alive() and time.monotonic() < deadline:
            thread._max_len = 0  # it stops after its next batch, for which the queue must have room
            while not thread._queue.empty():
                thread._queue.get_nowait()
            thread.join(0.01)
