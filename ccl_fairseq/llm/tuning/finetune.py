"""`ccl finetune`: from a file of records to a tuned model."""

import functools
import logging
import math
from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import set_seed
from transformers.utils.logging import disable_progress_bar

from ...data.difficulty_file import read_scaled_difficulties
from ...errors import CCLError
from ..models import (
    check_token_ids,
    choose_max_length,
    forget_decoding_defaults,
    highest_token,
    load_config,
    load_model,
    load_tokenizer,
)
from ..options import FinetuneOptions
from ..provenance import check_base, check_tokenizer, describe_tuning
from ..records.dataset import EncodedDataset, hold_out, pad_batch, padding_token
from ..records.encoding import Encoder
from ..records.prompts import Prompter, choose_template
from ..records.reading import Example, parse_direction, read_examples
from ..trainer.ccl_trainer import CCLTrainer, show_log
from ..trainer.checkpoints import saved_update
from ..trainer.folder_lock import holding_output_folder
from ..trainer.resuming import ResumingTrainer, recover_checkpoints
from ..trainer.settings import TrainerSettings
from .arguments import parse_training_flags
from .output_folder import check_is_ours, checkpoint_to_resume, write_description
from .saving import discard_draft, is_saved, save_model

logger = logging.getLogger(__name__)

# Resuming with another value of these would give a run that is neither.
_FIXED_OPTIONS = ("dtype", "single_view", "lora_rank", "lora_alpha", "lora_dropout")
# The plugin's path is left out: no stored file may name code to run.
_FIXED_FLAGS = (
    "seed",
    "learning_rate",
    "optim",
    # A checkpoint's optimiser brings its own values of these five.
    "optim_args",
    "weight_decay",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
    *(each.name for each in fields(TrainerSettings) if each.name != "ccl_plugin"),
)


class _Data(NamedTuple):
    train: EncodedDataset
    valid: EncodedDataset
    training_examples: list[Example]
    records_in_file: int


class _BaselineTrainer(ResumingTrainer):
    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """The Trainer would go on with a new optimiser, and start the learning rate's schedule again."""
        goes_on = self.state.global_step < self.state.max_steps
        if checkpoint and goes_on and not (self.is_deepspeed_enabled or Path(checkpoint, "scheduler.pt").is_file()):
            raise CCLError(
                f"{checkpoint} was saved with --save_only_model, so the run cannot go on; tune it anew as --model, "
                "in another --output_dir."
            )
        super()._load_optimizer_and_scheduler(checkpoint)


class _RecordTrainer(CCLTrainer):
    def __init__(self, records_in_file: int, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._records_in_file = records_in_file

    def read_difficulty_file(self, path: Path) -> Tensor:
        """It has a number for each record of --data, held out or not."""
        scores = read_scaled_difficulties(path, self._records_in_file)
        return torch.from_numpy(scores)[torch.tensor(self.train_dataset.records) - 1]


def finetune(options: FinetuneOptions, flags: Sequence[str]) -> None:
    args = parse_training_flags(flags, options.single_view)
    show_log(args.should_log)
    if args.disable_tqdm:
        disable_progress_bar()  # those for loading and saving weights
    config, tokenizer = load_config(options.model), load_tokenizer(options.model)
    choose_template(tokenizer, options.template)
    encoder = Encoder(tokenizer, not config.is_encoder_decoder)
    max_length = choose_max_length(options.max_length, config, options.model)
    data = _read_datasets(options, encoder, max_length)
    _check_batches(args, data.train, data.valid)
    check_token_ids(max(map(highest_token, (data.train, data.valid))), config, options.model)
    check_is_ours(Path(args.output_dir))  # before the lock leaves a file there
    with holding_output_folder(args):
        recover_checkpoints(args)
        trainer = _tune(options, args, tokenizer, encoder.prompter, data)
    logger.info("The model is in %s.", args.output_dir)
    trainer.accelerator.end_training()


def _tune(options: FinetuneOptions, args: Any, tokenizer: Any, prompter: Prompter, data: _Data) -> Any:
    folder, run = Path(args.output_dir), _describe(options, args, data.train, data.valid)
    checkpoint = checkpoint_to_resume(folder, run, args.resume_from_checkpoint)
    was_saved = checkpoint is not None and is_saved(folder, checkpoint, options.save_dtype)
    if checkpoint:
        check_tokenizer(checkpoint, tokenizer)
        check_base(checkpoint, options.model)
        logger.info("Resuming from %s.", checkpoint)
        args.eval_on_start = False
    collate, trainer = functools.partial(pad_batch, padding=padding_token(tokenizer)), None
    try:
        model = _build_model(options, args, prompter)
        kind = _BaselineTrainer if options.single_view else functools.partial(_RecordTrainer, data.records_in_file)
        trainer = kind(model, args, collate, data.train, data.valid, processing_class=tokenizer)
        trainer.accelerator.wait_for_everyone()  # all have looked at the folder as it was
        if args.should_save:
            discard_draft(folder)
            tuned_with = describe_tuning(
                tokenizer, data.training_examples, options.model if options.lora_rank else None
            )
            write_description(folder, run, [] if options.valid else sorted({*data.valid.records}), tuned_with)
        trainer.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)
    except (ImportError, TypeError, ValueError) as error:
        # Many flags are first looked at by the optimiser, the scheduler or a logger.
        if isinstance(error, CCLError) or (trainer and trainer.state.global_step):
            raise
        raise CCLError(f"The Trainer cannot start: {' '.join(str(error).split())}") from None

    _report_validation(trainer)
    if not was_saved or saved_update(folder) != trainer.state.global_step:
        model.config.use_cache = True  # the Trainer turned it off
        save_model(trainer, getattr(torch, options.dtype), getattr(torch, options.save_dtype or options.dtype))
    return trainer


def _read_datasets(options: FinetuneOptions, encoder: Encoder, max_length: int) -> _Data:
    direction = parse_direction(options.language_pair)
    examples = read_examples(options.data, direction, for_training=True)
    if options.valid is None:
        (train, valid), name = hold_out(options.data, examples), "Validation (held out)"
    else:
        train, valid, name = examples, read_examples(options.valid, direction, for_training=True), "Validation"
    return _Data(
        EncodedDataset(options.data, train, encoder, max_length, "Training"),
        EncodedDataset(options.valid or options.data, valid, encoder, max_length, name),
        train,
        examples[-1].record,
    )


def _check_batches(args: Any, train: EncodedDataset, valid: EncodedDataset) -> None:
    for name, dataset, size in (
        ("training", train, args.train_batch_size),
        ("validation", valid, args.eval_batch_size),
    ):
        if args.dataloader_drop_last and len(dataset) < size * args.world_size:
            raise CCLError(
                f"--dataloader_drop_last would drop all {len(dataset)} {name} examples; use smaller batches."
            )


def _build_model(options: FinetuneOptions, args: Any, prompter: Prompter) -> Any:
    set_seed(args.seed)  # LoRA's weights are drawn here
    model = load_model(options.model, getattr(torch, options.dtype))
    try:
        model.generation_config.validate(strict=True)
    except ValueError:
        logger.warning("transformers would refuse to save the model's own decoding defaults, so they are dropped.")
        forget_decoding_defaults(model)
    model.generation_config.eos_token_id = prompter.stop_tokens(model.generation_config)
    if options.lora_rank is None:
        return model
    from peft import LoraConfig, get_peft_model

    lora = LoraConfig(
        task_type="SEQ_2_SEQ_LM" if model.config.is_encoder_decoder else "CAUSAL_LM",
        target_modules="all-linear",
        r=options.lora_rank,
        lora_alpha=options.lora_alpha or 2 * options.lora_rank,
        lora_dropout=0.05 if options.lora_dropout is None else options.lora_dropout,
    )
    model.name_or_path = _stable_name(options.model)  # where a checkpoint's adapter finds its base
    return get_peft_model(model, lora)


def _describe(options: FinetuneOptions, args: Any, train: EncodedDataset, valid: EncodedDataset) -> dict[str, Any]:
    return {
        "model": _stable_name(options.model),
        **{name: getattr(options, name) for name in _FIXED_OPTIONS},
        **{name: getattr(args, name) for name in _FIXED_FLAGS},
        "batch size": args.train_batch_size * args.gradient_accumulation_steps * args.world_size,
        "set of training data": train.digest(),
        "set of validation data": valid.digest(),
    }


def _stable_name(model: str) -> str:
    return str(Path(model).resolve()) if Path(model).exists() else model


def _report_validation(trainer: Any) -> None:
    def losses() -> dict[int, float]:
        return {entry["step"]: entry["eval_loss"] for entry in trainer.state.log_history if "eval_loss" in entry}

    state = trainer.state
    if state.global_step not in losses():
        trainer.evaluate()
    has_best = trainer.args.load_best_model_at_end and state.best_model_checkpoint is not None
    last = state.best_global_step if has_best else state.global_step
    if not math.isfinite(losses()[last]):
        raise CCLError(
            f"The validation loss is {losses()[last]} after {last} updates, so no model was saved; "
            "lower --learning_rate, and give another --output_dir."
        )
    before = f"{losses()[0]:.4f} before tuning, and " if 0 in losses() else ""
    logger.info("The validation loss is %s%.4f after %d updates.", before, losses()[last], last)
