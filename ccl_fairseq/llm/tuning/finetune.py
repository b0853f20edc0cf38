"""A tuning run of the transformers Trainer, from its request to the saved model."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from ...data.difficulty_file import read_scaled_difficulties
from ...errors import CCLError
from ...files.atomic import naming_write_errors
from ...huggingface import holds_model
from ..families.examples import check_layout_is_used, read_pairs
from ..families.published import family_for, find_family, unless_prompted
from ..families.search import METRICS, ValidatingTrainer
from ..models import (
    check_token_ids,
    choose_max_length,
    forget_decoding_defaults,
    load_config,
    load_model,
    load_tokenizer,
    max_token_id,
)
from ..options import FinetuneOptions
from ..records.validation_split import hold_out
from ..trainer.ccl_trainer import CCLTrainer
from ..trainer.checkpoint_folders import last_checkpoint, saved_update
from ..trainer.resuming import ResumingTrainer, holding_output_folder
from ..trainer.trainer_settings import TrainerSettings
from ..tuning_record import check_base, check_tokenizer, describe_tuning, held_out_records, was_tuned_on_prompts
from .forms import ExampleForm, PromptForm, TranslatorForm, translator_defaults
from .output_folder import check_is_ours, checkpoint_to_resume, discard_draft, is_saved, save_model, write_description
from .trainer_arguments import parse_trainer_flags, training_arguments

logger = logging.getLogger(__name__)

# Resuming with another value of these would give a run that is neither.
_FIXED_OPTIONS = ("dtype", "single_view", "lora_rank", "lora_alpha", "lora_dropout", "add_language", "dropout")
# The plugin's path is left out: no stored file may name code to run.
_FIXED_FLAGS = [
    "seed",
    "learning_rate",
    "optim",
    *(each.name for each in fields(TrainerSettings) if each.name != "ccl_plugin"),
]
# A checkpoint's optimiser brings its own values of these.
_FIXED_FLAGS += ["optim_args", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon"]


class _BaselineTrainer(ResumingTrainer, ValidatingTrainer):
    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Refuse a checkpoint with no optimiser, where the Trainer would silently restart the rate's schedule."""
        goes_on = self.state.global_step < self.state.max_steps
        if checkpoint and goes_on and not (self.is_deepspeed_enabled or Path(checkpoint, "scheduler.pt").is_file()):
            raise CCLError(
                f"{checkpoint} was saved with --save_only_model, so the run cannot go on; tune it anew as --model, "
                "in another --output_dir."
            )
        super()._load_optimizer_and_scheduler(checkpoint)


class _RecordTrainer(CCLTrainer, ValidatingTrainer):
    def __init__(self, records_in_file: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._records_in_file = records_in_file

    def read_difficulty_file(self, path: Path) -> Tensor:
        """Return the training examples' difficulties, from a file with one for each record of --data."""
        scores = read_scaled_difficulties(path, self._records_in_file)
        return torch.from_numpy(scores)[torch.tensor(self.train_dataset.records) - 1]


def finetune(options: FinetuneOptions, flags: Sequence[str]) -> dict[str, float]:
    """Do what a `ccl finetune` command asks for. `flags` are those of the Trainer."""
    given, config, tokenizer = parse_trainer_flags(flags), load_config(options.model), load_tokenizer(options.model)
    family = unless_prompted(find_family(options.model, config, tokenizer))
    earlier = (Path(given[name]) for name in ("output_dir", "resume_from_checkpoint") if given.get(name))
    if any(map(_run_began_with_prompts, earlier)) and not (family and family.reads_speech):
        family = None  # such a run goes on with prompts
    check_layout_is_used(family, options.layout)
    if family is not None:
        for language in options.add_language or ():
            family.add_language(language)
    read = functools.partial(read_pairs, family, pair=options.language_pair, for_training=True, layout=options.layout)
    examples, valid = read(options.data), read(options.valid) if options.valid else None
    family = family_for([*examples, *(valid or ())], family)
    if family and options.template == "auto":
        defaults = {} if family.takes_prompts else translator_defaults(family)  # T5 keeps a language model's
        args = training_arguments(given, options.single_view, defaults)
        return TuningRun(options, args, TranslatorForm(family), examples, valid).run()
    if family and not family.takes_prompts:
        raise CCLError(f"{options.model} is told its languages in its own way, and not by a prompt; drop --template.")
    if options.add_language or options.dropout is not None:
        raise CCLError("--add_language and --dropout are for a translator, and this run is on prompts; drop them.")
    args = training_arguments(given, options.single_view)
    return TuningRun(options, args, PromptForm(config, tokenizer, options.template), examples, valid).run()


def _run_began_with_prompts(run: Path) -> bool:
    return was_tuned_on_prompts(run) and (holds_model(run) or last_checkpoint(run) is not None)


class TuningRun:
    """A run of `ccl finetune` or `tune_translator`. Without `valid`, a tenth of the examples is held out."""

    def __init__(
        self,
        options: FinetuneOptions,
        args: Any,
        form: ExampleForm,
        examples: Sequence[Any],
        valid: Sequence[Any] | None,
    ) -> None:
        self.options, self.args, self.form, self.folder = options, args, form, Path(args.output_dir)
        max_length = choose_max_length(options.max_length, form.config, options.model)
        train, valid_file = form.usable(options.data, examples), options.valid or options.data
        if valid is None:
            earlier = held_out_records(args.resume_from_checkpoint or last_checkpoint(self.folder))
            (train, valid), name = hold_out(options.data, train, earlier), "Validation (held out)"
        else:
            valid, name = form.usable(valid_file, valid), "Validation"
        self.train = form.dataset(options.data, train, max_length, "Training")
        self.valid = form.dataset(valid_file, valid, max_length, name)
        self.examples, self.records_in_file = train, examples[-1].record
        self.validation = form.validation(valid, max_length)

    def run(self, callbacks: Sequence[Any] = ()) -> dict[str, float]:
        """Start or resume the run, save its model, and return that model's validation scores."""
        if self.args.disable_tqdm:
            disable_progress_bar()  # those for loading and saving weights
        self._check_data()
        check_is_ours(self.folder)  # before the lock leaves a file there
        with naming_write_errors(self.folder), holding_output_folder(self.args):
            checkpoint = checkpoint_to_resume(
                self.folder, run := self._fixed_settings(), self.args.resume_from_checkpoint
            )
            was_saved = checkpoint is not None and is_saved(self.folder, checkpoint, self.options.save_dtype)
            scores = _report_validation(trainer := self._train(run, checkpoint, callbacks))
            if not was_saved or saved_update(self.folder) != trainer.state.global_step:
                dtypes = (self.options.dtype, self.options.save_dtype or self.options.dtype)
                save_model(trainer, *(getattr(torch, name) for name in dtypes))
        logger.info("The model is in %s.", self.args.output_dir)
        trainer.accelerator.end_training()
        return scores

    def _check_data(self) -> None:
        """Refuse batches that would all be dropped, and tokens that the model lacks."""
        args, sets = self.args, (self.train, self.valid)
        for name, dataset, size in zip(
            ("training", "validation"), sets, (args.train_batch_size, args.eval_batch_size), strict=True
        ):
            if args.dataloader_drop_last and len(dataset) < size * args.world_size:
                raise CCLError(
                    f"--dataloader_drop_last would drop all {len(dataset)} {name} examples; use smaller batches."
                )
        # A translator is yet to be given its new tokens.
        highest = (
            max(map(max_token_id, sets)) if isinstance(self.form, PromptForm) else self.form.tokenizer.vocab_size - 1
        )
        check_token_ids(highest, self.form.config, self.options.model)

    def _fixed_settings(self) -> dict[str, Any]:
        """Return the settings and digests that a resuming command must repeat."""
        return {
            "model": _absolute_path_or_hub_name(self.options.model),
            **{name: getattr(self.options, name) for name in _FIXED_OPTIONS},
            **{name: getattr(self.args, name) for name in _FIXED_FLAGS},
            "batch size": self.args.train_batch_size * self.args.gradient_accumulation_steps * self.args.world_size,
            "set of training data": self.train.digest(),
            "set of validation data": self.valid.digest(),
        }

    def _train(self, run: dict[str, Any], checkpoint: Path | None, callbacks: Sequence[Any]) -> Any:
        """Describe the run in its folder, train it to its end, and return the Trainer."""
        options, args, form, trainer = self.options, self.args, self.form, None
        if checkpoint:
            check_tokenizer(checkpoint, form.tokenizer)
            check_base(checkpoint, options.model)
            logger.info("Resuming from %s.", checkpoint)
            args.eval_on_start = False
        try:
            model = _load_model_for_tuning(options, args, form)
            kind = _BaselineTrainer if options.single_view else functools.partial(_RecordTrainer, self.records_in_file)
            trainer = kind(
                model,
                args,
                form.collate,
                self.train,
                self.valid,
                processing_class=form.processor,
                callbacks=[*callbacks],
            )
            trainer.validation = self.validation if self.validation and _can_validate_by_translating(trainer) else None
            trainer.accelerator.wait_for_everyone()  # all have looked at the folder as it was
            if args.should_save:
                discard_draft(self.folder)
                base = options.model if options.lora_rank else None
                tuned_with = describe_tuning(form.tokenizer, self.examples, base) | form.description(self.examples)
                write_description(self.folder, run, [] if options.valid else sorted({*self.valid.records}), tuned_with)
            trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
        except (ImportError, TypeError, ValueError) as error:
            # Many flags are first looked at by the optimiser, the scheduler or a logger.
            if isinstance(error, CCLError) or (trainer and trainer.state.global_step):
                raise
            raise CCLError(f"The Trainer cannot start: {' '.join(str(error).split())}") from None
        model.config.use_cache = True  # the Trainer turned it off
        return trainer


def _can_validate_by_translating(trainer: Any) -> bool:
    if not (trainer.is_fsdp_enabled or trainer.is_deepspeed_enabled):
        return True
    if (trainer.args.metric_for_best_model or "").removeprefix("eval_") in METRICS:
        raise CCLError("A sharded model is not validated by BLEU or chrF; use --metric_for_best_model loss.")
    return False


def _load_model_for_tuning(options: FinetuneOptions, args: Any, form: ExampleForm) -> Any:
    set_seed(args.seed)  # LoRA's weights are drawn here
    name = "dropout_rate" if hasattr(form.config, "dropout_rate") else "dropout"
    settings = {} if options.dropout is None else {name: options.dropout}
    model = load_model(options.model, getattr(torch, options.dtype), **settings)
    try:
        model.generation_config.validate(strict=True)
    except ValueError:
        logger.warning("transformers would refuse to save the model's own decoding defaults, so they are dropped.")
        forget_decoding_defaults(model)
    new_tokens = form.prepare(model)
    if options.lora_rank is None:
        return model
    from peft import LoraConfig, get_peft_model

    task = "SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM"
    lora = LoraConfig(
        task_type=task if model.main_input_name == "input_ids" else None,  # peft's tasks all pass input_ids on
        trainable_token_indices=new_tokens or None,
        target_modules="all-linear",
        r=options.lora_rank,
        lora_alpha=options.lora_alpha or 2 * options.lora_rank,
        lora_dropout=0.05 if options.lora_dropout is None else options.lora_dropout,
    )
    model.name_or_path = _absolute_path_or_hub_name(options.model)  # where a checkpoint's adapter finds its base
    return get_peft_model(model, lora)


def _absolute_path_or_hub_name(model: str) -> str:
    return str(Path(model).resolve()) if Path(model).exists() else model


def _report_validation(trainer: Any) -> dict[str, float]:
    """Log and return the validation scores of the model that is kept."""

    def validations() -> dict[int, dict[str, float]]:
        return {entry["step"]: entry for entry in trainer.state.log_history if "eval_loss" in entry}

    state = trainer.state
    has_best = trainer.args.load_best_model_at_end and state.best_model_checkpoint is not None
    if not has_best and state.global_step not in validations():
        trainer.evaluate()
    last = state.best_global_step if has_best else state.global_step
    first, kept = validations().get(0), validations()[last]
    if not math.isfinite(kept["eval_loss"]):
        raise CCLError(
            f"The validation loss is {kept['eval_loss']} after {last} updates, so no model was saved; "
            "lower --learning_rate, and give another --output_dir."
        )
    scores = {"num_updates": last}
    for name, label, digits in (("loss", "loss", 4), ("bleu", "BLEU", 2), ("chrf", "chrF", 2)):
        if (key := f"eval_{name}") in kept:
            before = f"{first[key]:.{digits}f} before tuning, and " if first else ""
            logger.info("The validation %s is %s%.*f after %d updates.", label, before, digits, kept[key], last)
            scores[f"valid_{name}"] = kept[key]
    return scores
