"""Keeping the host's work off a captured step's path: it stages batches ahead, and waits once in an update."""

import functools
from dataclasses import dataclass
from itertools import chain, islice
from types import MethodType
from typing import Any

import torch
from fairseq import utils
from torch import Tensor, nn

from ..core.batch_plan import HOST_NOISES, BatchPlan
from ..criterions.net_inputs import CAPTURED_KEY, CIPHER_KEY
from ..kernels.captured.shapes import Lengths
from .captured import CapturedStep

_AHEAD_KEY = "ccl_ahead"


@dataclass
class _Staged:
    """What the stages changed in a batch. It travels in the batch, and fairseq leaves it on the host."""

    asked: list[float]
    changes: dict[str, Any]
    lengths: Lengths


class Lookahead:
    """Prepares a task's batches for the captured step, each while the device is busy with the update before."""

    def __init__(self, task: Any, optimizer: Any, step: CapturedStep) -> None:
        self._task, self._step = task, step
        self._unread_logs: list[dict[str, Any]] = []
        optimizer.clip_grad_norm = functools.partial(self._clip_and_read, optimizer.clip_grad_norm)
        # fairseq calls these in each update, and each walks the whole model. A captured one ignores the count.
        model = task._ccl_model
        vars(model).update(train=MethodType(_change_mode, model), set_num_updates=lambda _: None)
        # A user's own method may change the batch first, or read more of the plan than is known ahead.
        methods = (task.train_step, task.staged_sample)
        self._can_stage_ahead = all(method.__module__.startswith(f"{__package__}.") for method in methods)

    def staged_sample(self, sample: dict[str, Any], plan: BatchPlan) -> dict[str, Any]:
        """Return the task's `staged_sample`, together with the captured step if that can take it."""
        staged = sample.pop(_AHEAD_KEY, None)
        if staged is None or staged.asked != _asked(plan):  # an epoch's first batch, or after a skipped update
            staged = self._stage(sample, plan)
        changes = utils.apply_to_sample(lambda tensor: tensor.to(plan.ids.device, non_blocking=True), staged.changes)
        if not self._step.is_hindered(plan):
            changes[CAPTURED_KEY] = functools.partial(self._step.losses, staged.lengths)
        return {**sample, **changes, "net_input": sample["net_input"] | changes["net_input"]}

    def after_backward(self, log: dict[str, Any], engine: Any) -> None:
        """Note a batch's log for reading, and stage the next update's batches."""
        self._unread_logs.append(log)
        batches, frequencies = self._task._ccl_batches, self._task._ccl_cfg.optimization.update_freq
        epoch, frequency = batches._cur_epoch_itr, frequencies[min(batches.epoch, len(frequencies)) - 1]
        count = min(frequency, epoch.total - epoch.n) if self._can_stage_ahead else 0
        # They are put back beneath fairseq's count of the batches, which a checkpoint holds.
        rest, upcoming = vars(epoch).setdefault("ccl_rest", epoch._itr), list(islice(epoch._itr, count))
        epoch._itr = chain(upcoming, rest)
        for batch in upcoming:
            if batch and _AHEAD_KEY not in batch:
                engine.stages.adjust(plan := BatchPlan.unweighted(batch["id"], num_updates=engine.num_updates + 1))
                batch[_AHEAD_KEY] = self._stage(batch, plan)

    def _stage(self, sample: dict[str, Any], plan: BatchPlan) -> _Staged:
        with torch.random.fork_rng([]):  # the same draws ahead as after resuming
            seed = hash((self._task._ccl_cfg.common.seed, plan.num_updates, int(sample["id"][0])))
            torch.default_generator.manual_seed(seed % 2**32)
            staged = self._task.staged_sample(sample, plan)
        sources, padding = staged["net_input"]["src_lengths"], self._task.target_dictionary.pad()
        if CIPHER_KEY in staged:  # the key is drawn on the device, so there must be room for any
            sources = sources.maximum((staged[CIPHER_KEY] != padding).sum(2).amax(1))
        lengths = torch.stack([sources, (staged["target"] != padding).sum(1)]).cpu().numpy()
        changes = _changes(sample, staged) | {"net_input": _changes(sample["net_input"], staged["net_input"])}
        return _Staged(_asked(plan), changes, lengths)

    def _clip_and_read(self, clip: Any, *args: Any, **kwargs: Any) -> Tensor:
        """Clip, and read the norm and the logs in one transfer. fairseq would wait for each value by itself."""
        norm, logs, self._unread_logs = clip(*args, **kwargs), self._unread_logs, []
        unread = [(log, key) for log in logs for key in log if torch.is_tensor(log[key]) and not log[key].dim()]
        norm, *values = torch.stack([norm.float(), *(log[key].float() for log, key in unread)]).tolist()
        for (log, key), value in zip(unread, values, strict=True):
            log[key] = value
        return torch.tensor(norm)


def _change_mode(model: nn.Module, mode: bool = True) -> nn.Module:
    return model if model.training == mode else type(model).train(model, mode)


def _asked(plan: BatchPlan) -> list[float]:
    """Return the part of a plan that the stages read."""
    return [plan.num_updates, *(getattr(plan, name) for name in HOST_NOISES)]


def _changes(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in after.items() if value is not before.get(key)}
