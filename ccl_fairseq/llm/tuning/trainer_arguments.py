"""The Trainer's arguments for a tuning run: their defaults, and the checks of what the user gave."""

import argparse
import logging
from collections.abc import Mapping, Sequence
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any, NoReturn

import torch
from transformers import HfArgumentParser

from ...errors import CCLError
from ..families.search import METRICS
from ..trainer.argument_checks import check_ranges
from ..trainer.ccl_trainer import CCLTrainingArguments, show_log
from ..trainer.trainer_settings import TrainerSettings

logger = logging.getLogger(__name__)

# These serve a script's own stages, columns and metrics.
_FOR_SCRIPTS = ("do_predict", "length_column_name", "include_for_metrics", "batch_eval_metrics")
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
_DEFAULTS = {"eval_on_start": True, "logging_steps": 10, "save_total_limit": 2}
# These depend on the other settings, so they start as None.
_UNDECIDED = (*_BATCH, "eval_strategy", "save_strategy", "save_steps", "do_train", "do_eval", "load_best_model_at_end")


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Raise CCLError without argparse's usage text, which has a hundred flags."""
        raise CCLError(f"{message}. Besides those in ccl finetune --help, the flags are TrainingArguments'.")


def parse_trainer_flags(flags: Sequence[str]) -> dict[str, Any]:
    """Return the Trainer's settings that a command line gives, by name."""
    parser = _Parser(CCLTrainingArguments, allow_abbrev=False)
    for action in parser._actions:
        action.default = argparse.SUPPRESS
    return vars(parser.parse_args(flags))


def typed_settings(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return a caller's settings in the types that the same flags give, since a run's record stores them."""
    kinds = {action.dest: action.type for action in _Parser(CCLTrainingArguments)._actions}
    typed = {name.replace("-", "_"): value for name, value in settings.items()}
    for name, value in typed.items():
        if not callable(kind := kinds.get(name)):
            raise CCLError(f"{name} is no setting of ccl finetune or of TrainingArguments.")
        try:
            typed[name] = kind(str(value)) if isinstance(value, str | Path | int | float) else value
        except (ValueError, argparse.ArgumentTypeError):
            raise CCLError(f"The setting {name} cannot be {value!r}.") from None
    return typed


def training_arguments(given: Mapping[str, Any], single_view: bool, translator: Mapping[str, Any] | None = None) -> Any:
    """Return checked `CCLTrainingArguments`: the given settings, and `ccl finetune`'s defaults for the rest.

    `translator` holds the defaults that differ for a translator, which is also validated by BLEU and chrF.
    """
    on_cpu = not torch.cuda.is_available()
    own = {name: value for name, value in (translator or {}).items() if not (single_view and name.startswith("ccl_"))}
    metric = own.pop("metric_for_best_model", None)
    values = {each.name: each.default for each in fields(CCLTrainingArguments) if each.default is not MISSING}
    values |= _DEFAULTS | dict.fromkeys(_UNDECIDED) | {"use_cpu": on_cpu}
    values |= ({"per_device_eval_batch_size": 1} if on_cpu else {}) | own | dict(given)
    if on_cpu and "per_device_eval_batch_size" not in own and all(values[name] is None for name in _BATCH):
        # The stock 8 examples an update, with no padding and in an eighth of the activations' memory.
        values.update(zip(_BATCH, (1, 8), strict=True))
    _choose_checkpoints(values, metric, METRICS if translator is not None else ())
    values = {name: value for name, value in values.items() if value is not None or name not in _UNDECIDED}
    if values["num_train_epochs"] <= 0 or values["max_steps"] == 0:
        raise CCLError("--num_train_epochs and --max_steps must be above 0.")
    check_ranges(values)
    _check_evaluation_and_saving(values)
    changed = [option.name for option in fields(TrainerSettings) if values[option.name] != option.default]
    if single_view and changed:
        raise CCLError(f"--single_view trains without consistency, and would ignore --{changed[0]}; drop one of them.")
    try:
        args = CCLTrainingArguments(**values)
    except (ImportError, TypeError, ValueError) as error:
        raise CCLError(" ".join(str(error).split())) from None
    show_log(args.should_log)
    if args.should_log:
        _warn_of_idle_flags(given)
    return args


def _choose_checkpoints(values: dict[str, Any], default_metric: str | None, scores: Sequence[str]) -> None:
    """Set when to validate and save, and whether the best checkpoint or the last becomes the model."""
    given = values["metric_for_best_model"]
    metric = (given or default_metric or "loss").removeprefix("eval_")
    if metric not in ("loss", *scores):
        if scores:
            raise CCLError(f"--metric_for_best_model must be one of loss, {', '.join(scores)}, not {given!r}.")
        raise CCLError("The loss is the only metric for a language model; use --metric_for_best_model loss.")
    keeps_best = values["load_best_model_at_end"]
    chooses = keeps_best is not False and (metric in scores or default_metric is not None)
    for one, other in (("eval", "save"), ("save", "eval")):
        if chooses and not (values[f"{one}_strategy"] or values[f"{one}_steps"]):  # the best must have been saved
            values[f"{one}_steps"] = values[f"{other}_steps"]
    for action in ("eval", "save"):
        values[f"{action}_strategy"] = values[f"{action}_strategy"] or (
            "steps" if values[f"{action}_steps"] else "epoch"
        )
    if keeps_best is None:
        keeps_best = chooses and "no" not in (values["eval_strategy"], values["save_strategy"])
    values.update(load_best_model_at_end=keeps_best, metric_for_best_model=metric if keeps_best else given)
    if metric in scores and values["greater_is_better"] is False:
        raise CCLError(f"--greater_is_better false would take the model with the lowest {metric}; drop it.")
    if metric == "loss" and values["greater_is_better"]:
        raise CCLError("--greater_is_better would take the model with the highest loss for the best; drop it.")


def _warn_of_idle_flags(given: Mapping[str, Any]) -> None:
    """Warn of flags that `ccl finetune` never uses. The Trainer warns of those that other flags switch off."""
    for name in _FOR_SCRIPTS:
        if given.get(name):
            logger.warning("--%s has no effect in ccl finetune.", name)
    for name in ("do_train", "do_eval"):
        if given.get(name) is False:
            logger.warning("--%s has no effect in ccl finetune, which always trains and validates.", name)
    if given.get("fsdp_config") and not given.get("fsdp"):
        logger.warning("--fsdp_config has no effect without --fsdp.")


def _check_evaluation_and_saving(values: dict[str, Any]) -> None:
    for action in ("logging", "eval", "save"):
        steps = values.get(f"{action}_steps")
        if values[f"{action}_strategy"] == "steps" and steps is not None and steps < 0:
            raise CCLError(f"--{action}_steps must be above 0, not {steps}; to do without, use --{action}_strategy no.")
    if values["label_names"] not in (None, ["labels"]):
        raise CCLError("The records' only labels are called labels; drop --label_names.")
    if values["save_strategy"] == "best" and values["eval_strategy"] == "no":
        raise CCLError("--save_strategy best would save nothing under --eval_strategy no; choose another.")
