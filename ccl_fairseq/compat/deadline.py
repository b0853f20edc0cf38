"""Lets `ccl train --minutes` change the length of a run of fairseq-train while it trains."""

import functools
import json
import os
import time
from typing import Any

import torch
from fairseq.trainer import Trainer

from ..core.pacer import ENVIRONMENT_VARIABLE, Pacer, RepeatingPacer
from .patching import Function, around

_NO_INTERVAL = 10**9


@around(Trainer, "train_step")
def _train_step_then_follow_pacer(original: Function, trainer: Any, *args: Any, **kwargs: Any) -> Any:
    output = original(trainer, *args, **kwargs)
    if output is not None and (setting := os.environ.get(ENVIRONMENT_VARIABLE)):
        _follow_pacer(trainer, _pacer_from_env_value(setting))
    return output


@functools.cache
def _pacer_from_env_value(setting: str) -> Pacer | RepeatingPacer:
    return Pacer(**json.loads(setting)) if setting.startswith('{"') else RepeatingPacer(setting)


def _follow_pacer(trainer: Any, pacer: Pacer | RepeatingPacer) -> None:
    """Pass the pacer's length on to the limit, the learning rate and the stages, and validate when it says so."""
    cfg, done, now = trainer.cfg, trainer.get_num_updates(), time.time()
    if trainer.data_parallel_world_size > 1:  # all ranks must decide alike, so they use the first one's clock
        clock = torch.tensor(now, dtype=torch.float64, device=trainer.device)
        torch.distributed.broadcast(clock, 0)
        now = clock.item()
    before = pacer.updates
    pacer.after_update(done, now)
    if pacer.updates != before:
        cfg.optimization.max_update = pacer.updates
        if cfg.lr_scheduler._name == "polynomial_decay":
            trainer.lr_scheduler.total_num_update = pacer.updates
            trainer.lr_scheduler.cfg.warmup_updates = int(pacer.warmup * pacer.updates)
            trainer.lr_step_update()  # as a run does that resumes here
        trainer.task.set_run_length(pacer.updates)
    interval = done if pacer.should_validate else _NO_INTERVAL
    cfg.checkpoint.save_interval_updates = cfg.dataset.validate_interval_updates = interval
    if isinstance(pacer, Pacer) and pacer.should_validate and trainer.is_data_parallel_master:
        pacer.save()
