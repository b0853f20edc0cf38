"""Cheaper forms of what fairseq repeats at each update, where a small model feels it. No result changes."""

from typing import Any

import torch
from fairseq.models import BaseFairseqModel, FairseqEncoder
from fairseq.trainer import Trainer
from torch import nn

from ..core.probe import all_modules
from .patching import Function, around


@around(BaseFairseqModel, "train")
def _keep_mode_if_set(original: Function, model: nn.Module, mode: bool = True) -> nn.Module:
    is_set = (each.training is mode and type(each).train is nn.Module.train for each in all_modules(model)[1:])
    return model if model.training is mode and all(is_set) else original(model, mode)


@around(BaseFairseqModel, "set_num_updates")
def _pass_count_on_only_if_used(original: Function, model: nn.Module, num_updates: int) -> None:
    name, passing_on = "set_num_updates", (None, FairseqEncoder.set_num_updates)
    if any(name in vars(each) or getattr(type(each), name, None) not in passing_on for each in all_modules(model)[1:]):
        original(model, num_updates)


@around(Trainer, "_set_seed")
def _seed_only_the_cpu(original: Function, trainer: Any) -> None:
    """Avoid torch.manual_seed on a CPU, where it formats a stack trace for each kind of device that is not in use."""
    if trainer.cuda or trainer.tpu:
        original(trainer)
    else:
        torch.default_generator.manual_seed(trainer.cfg.common.seed + trainer.get_num_updates())
