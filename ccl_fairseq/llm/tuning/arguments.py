"""The Trainer's flags, as `ccl finetune` reads them."""

import logging
from collections.abc import Sequence
from dataclasses import fields
from typing import Any, NoReturn

import torch
from transformers import HfArgumentParser

from ...errors import CCLError
from ..trainer.argument_checks import check_ranges
from ..trainer.ccl_trainer import CCLTrainingArguments
from ..trainer.settings import TrainerSettings

logger = logging.getLogger(__name__)

# These serve a script's own stages, columns and metrics.
_FOR_SCRIPTS = ("do_predict", "length_column_name", "include_for_metrics", "batch_eval_metrics")
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
_NAMES = {option.name for option in fields(CCLTrainingArguments)}


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, which has a hundred flags."""
        raise CCLError(f"{message}. Besides those in ccl finetune --help, the flags are TrainingArguments'.")


def parse_training_flags(flags: Sequence[str], single_view: bool) -> Any:
    parser = _Parser(CCLTrainingArguments, allow_abbrev=False)
    on_cpu = not torch.cuda.is_available()
    open_choices = dict.fromkeys([*_BATCH, "eval_strategy", "save_strategy", "save_steps", "do_train", "do_eval"])
    parser.set_defaults(**open_choices, use_cpu=on_cpu, eval_on_start=True, logging_steps=10, save_total_limit=2)
    if on_cpu:
        parser.set_defaults(per_device_eval_batch_size=1)
    values = {name: value for name, value in vars(parser.parse_args(flags)).items() if name in _NAMES}

    if on_cpu and all(values[name] is None for name in _BATCH):
        # The stock 8 examples an update, with no padding and in an eighth of the activations' memory.
        values.update(zip(_BATCH, (1, 8), strict=True))
    for action in ("eval", "save"):
        values[f"{action}_strategy"] = values[f"{action}_strategy"] or (
            "steps" if values[f"{action}_steps"] else "epoch"
        )
    values = {name: value for name, value in values.items() if value is not None or name not in open_choices}
    for name in (*_BATCH, "per_device_eval_batch_size", "num_train_epochs"):
        if not values.get(name, 1) > 0:
            raise CCLError(f"--{name} must be above 0, not {values[name]}.")
    if values["max_steps"] == 0:
        raise CCLError("--max_steps must be above 0.")
    if values["metric_for_best_model"] not in (None, "loss", "eval_loss"):
        raise CCLError("The loss is the only metric of ccl finetune; use --metric_for_best_model loss.")
    check_ranges(values)
    _check_evaluation_and_saving(values)
    changed = [option.name for option in fields(TrainerSettings) if values[option.name] != option.default]
    if single_view and changed:
        raise CCLError(f"--single_view trains without consistency, and would ignore --{changed[0]}; drop one of them.")
    try:
        args = CCLTrainingArguments(**values)
    except (ImportError, TypeError, ValueError) as error:
        raise CCLError(" ".join(str(error).split())) from None
    if args.should_log:
        _warn_of_idle_flags(values, parser)
    return args


def _warn_of_idle_flags(values: dict[str, Any], parser: _Parser) -> None:
    """The Trainer itself names those that other flags make idle."""
    for name in _FOR_SCRIPTS:
        if values.get(name) and values[name] != parser.get_default(name):
            logger.warning("--%s has no effect in ccl finetune.", name)
    for name in ("do_train", "do_eval"):
        if values.get(name) is False:
            logger.warning("--%s has no effect in ccl finetune, which always trains and validates.", name)
    if values["fsdp_config"] and not values["fsdp"]:
        logger.warning("--fsdp_config has no effect without --fsdp.")


def _check_evaluation_and_saving(values: dict[str, Any]) -> None:
    for action in ("logging", "eval", "save"):
        steps = values.get(f"{action}_steps")
        if values[f"{action}_strategy"] == "steps" and steps is not None and steps < 0:
            raise CCLError(f"--{action}_steps must be above 0, not {steps}; to do without, use --{action}_strategy no.")
    if values["greater_is_better"]:
        raise CCLError("--greater_is_better would take the model with the highest loss for the best; drop it.")
    if values["label_names"] not in (None, ["labels"]):
        raise CCLError("The records' only labels are called labels; drop --label_names.")
    if values["save_strategy"] == "best" and values["eval_strategy"] == "no":
        raise CCLError("--save_strategy best would save nothing under --eval_strategy no; choose another.")
