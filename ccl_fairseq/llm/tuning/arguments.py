"""The Trainer's flags, as `ccl finetune` reads them.

MERGED: What a `ccl finetune` command asks for: the Trainer's arguments, the examples, and the form to give them in.
"""

import argparse
import logging
from collections.abc import Mapping, Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

import torch
from transformers import HfArgumentParser

from ...core.settings import flag
from ...errors import CCLError
from ..families.examples import add_languages_to, check_layout_is_used, read_pairs
from ..families.family import Family
from ..families.published import family_for, find_family, unless_prompted
from ..families.search import METRICS
from ..models import holds_model, load_config, load_tokenizer
from ..options import FinetuneOptions
from ..provenance import was_tuned_on_prompts
from ..records.reading import parse_direction, read_examples
from ..trainer.argument_checks import check_ranges
from ..trainer.ccl_trainer import CCLTrainingArguments, show_log
from ..trainer.checkpoints import last_checkpoint
from ..trainer.settings import TrainerSettings
from .forms import Form, OwnForm, Prompts, translator_defaults

logger = logging.getLogger(__name__)

# These serve a script's own stages, columns and metrics.
_FOR_SCRIPTS = ("do_predict", "length_column_name", "include_for_metrics", "batch_eval_metrics")
_BATCH = ("per_device_train_batch_size", "gradient_accumulation_steps")
_NAMES = {option.name for option in fields(CCLTrainingArguments)}


class _Parser(HfArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Without the usage, which has a hundred flags."""
        raise CCLError(f"{message}. Besides those in ccl finetune --help, the flags are TrainingArguments'.")


def earlier_runs(flags: Sequence[str]) -> list[Path]:
    """The folders that a run may go on from. The other flags' defaults depend on what they hold."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    for name in ("output_dir", "resume_from_checkpoint"):
        parser.add_argument(f"--{name}", flag(name), type=Path, nargs="?")
    return [path for path in vars(parser.parse_known_args(flags)[0]).values() if path]


def parse_training_flags(flags: Sequence[str], single_view: bool, translator: Mapping[str, Any] | None = None) -> Any:
    """`translator` holds the defaults that differ, for a model that is validated by BLEU and chrF too."""
    parser = _Parser(CCLTrainingArguments, allow_abbrev=False)
    on_cpu = not torch.cuda.is_available()
    open_choices = dict.fromkeys([*_BATCH, "eval_strategy", "save_strategy", "save_steps", "do_train", "do_eval"])
    parser.set_defaults(**open_choices, use_cpu=on_cpu, eval_on_start=True, logging_steps=10, save_total_limit=2)
    if on_cpu:
        parser.set_defaults(per_device_eval_batch_size=1)
    own = {name: value for name, value in (translator or {}).items() if not (single_view and name.startswith("ccl_"))}
    metric = own.pop("metric_for_best_model", None)
    parser.set_defaults(**own, load_best_model_at_end=None)
    values = {name: value for name, value in vars(parser.parse_args(flags)).items() if name in _NAMES}

    if on_cpu and "per_device_eval_batch_size" not in own and all(values[name] is None for name in _BATCH):
        # The stock 8 examples an update, with no padding and in an eighth of the activations' memory.
        values.update(zip(_BATCH, (1, 8), strict=True))
    _choose_checkpoints(values, metric, METRICS if translator is not None else ())
    values = {name: value for name, value in values.items() if value is not None or name not in open_choices}
    for name in (*_BATCH, "per_device_eval_batch_size", "num_train_epochs"):
        if not values.get(name, 1) > 0:
            raise CCLError(f"--{name} must be above 0, not {values[name]}.")
    if values["max_steps"] == 0:
        raise CCLError("--max_steps must be above 0.")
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
        _warn_of_idle_flags(values, parser)
    return args


def _choose_checkpoints(values: dict[str, Any], default_metric: str | None, scores: Sequence[str]) -> None:
    """When to validate and to save, and which model to keep. Under one of `scores` that is the best, unless asked."""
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
    if values["label_names"] not in (None, ["labels"]):
        raise CCLError("The records' only labels are called labels; drop --label_names.")
    if values["save_strategy"] == "best" and values["eval_strategy"] == "no":
        raise CCLError("--save_strategy best would save nothing under --eval_strategy no; choose another.")


class Request(NamedTuple):
    args: Any
    form: Form
    examples: Sequence[Any]
    valid: Sequence[Any] | None


def read_request(options: FinetuneOptions, flags: Sequence[str]) -> Request:
    config, tokenizer = load_config(options.model), load_tokenizer(options.model)
    family = unless_prompted(find_family(options.model, config, tokenizer))
    if any(map(_began_on_prompts, earlier_runs(flags))) and not (family and family.reads_speech):
        family = None
    check_layout_is_used(family, options.layout)
    examples, valid = _read(options, family)
    family = family_for([*examples, *(valid or ())], family)
    if family and options.template != "auto":
        if not family.takes_prompts:
            raise CCLError(
                f"{options.model} is told its languages in its own way, and not by a prompt; drop --template."
            )
        family = None
    if family is None:
        if options.add_language or options.dropout is not None:
            raise CCLError("--add_language and --dropout are for a translator, and this run is on prompts; drop them.")
        args = parse_training_flags(flags, options.single_view)
        return Request(args, Prompts(config, tokenizer, options.template), examples, valid)
    # The first release tuned T5 soundly, so there the flags keep its defaults.
    args = parse_training_flags(flags, options.single_view, {} if family.takes_prompts else translator_defaults(family))
    return Request(args, OwnForm(family), examples, valid)


def _read(options: FinetuneOptions, family: Family | None) -> tuple[Sequence[Any], Sequence[Any] | None]:
    def read(path: Path) -> Sequence[Any]:
        if family is None:
            return read_examples(path, parse_direction(options.language_pair), for_training=True)
        return read_pairs(family, path, options.language_pair, for_training=True, layout=options.layout)

    if family is not None:
        add_languages_to(family, options.add_language or ())
    return read(options.data), None if options.valid is None else read(options.valid)


def _began_on_prompts(run: Path) -> bool:
    """Such a run goes on with them."""
    return was_tuned_on_prompts(run) and (holds_model(run) or last_checkpoint(run) is not None)
