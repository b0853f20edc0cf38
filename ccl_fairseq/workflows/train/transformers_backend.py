"""The steps of `ccl train` for a pretrained translator, which the transformers Trainer tunes."""

import logging
import math
import re
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from transformers import TrainerCallback

from ...core.pacer import Pacer
from ...core.plan import resolve_t_max
from ...core.probe import warn_of_unequal_lengths
from ...core.settings import CCLSettings
from ...data.pairs.corpus import Pair
from ...data.pairs.sides import Direction
from ...data.speech.clip import Clip
from ...errors import CCLError, note
from ...files.atomic import atomic_folder
from ...kernels.cpu import reuse_large_blocks
from ...llm.families.encoding import PairEncoder
from ...llm.families.family import Family
from ...llm.models import context_length, load_model
from ...llm.trainer.checkpoint_folders import last_checkpoint, saved_update
from ...llm.tuning import MODEL_FILES
from ...llm.tuning.output_folder import write_description
from ...llm.tuning.translator_tuning import as_pairs, family_to_tune, tune_translator
from ...llm.tuning_record import FILE_NAME as DESCRIPTION
from ...llm.tuning_record import TUNED_WITH, read_description, weights_digest
from ..model.folder import ModelFolder
from .choices import Overrides, TuningChoices
from .defaults import Hardware, choose_tuning
from .preparing import prepared_file, read_prepared, write_corpus, write_findings, write_prepared
from .progress import LOG, Watcher
from .splits import SAMPLE, Finding, Splits


@dataclass
class TransformersBackend:
    """Has the methods of `FairseqBackend`, which says what each does."""

    start: str  # the model of --from, as transformers loads it
    earlier: ModelFolder | None = None  # the folder of `ccl train` that holds it
    clips: Mapping[str, Clip] = field(default_factory=dict)  # for speech, by the name that stands as a pair's source
    is_pretrained: ClassVar[Literal[True]] = True
    choices_class, keeps_best = TuningChoices, True

    def __post_init__(self) -> None:
        family, path = family_to_tune(self.start), self.earlier.path if self.earlier else Path(self.start)
        self.family, self.reads_speech = family.title, family.reads_speech
        self.title = path.resolve().name if path.exists() else self.start  # a report must not name the user's folders

    def start_knows(self, direction: Direction) -> bool:
        with suppress(CCLError):
            return bool(family_to_tune(self.start).direction(*direction))
        return False

    def choose(self, splits: Splits, overrides: Overrides) -> TuningChoices:
        positions = context_length(family_to_tune(self.start).config)
        choices = choose_tuning(self.family, positions, Hardware.detect(), overrides)
        family = family_to_tune(self.start, choices.new_languages)
        for direction in splits.directions:
            family.direction(*direction)
        return choices

    def start_digest(self) -> str:
        return weights_digest(Path(self.start)) or self.start

    def record_fields(self, splits: Splits) -> dict[str, Any]:
        base = {"name": self.title, "family": self.family, "reads_speech": self.reads_speech}
        return {"tagged": False, "pretrained": base}

    def prepare(self, splits: Splits, folder: ModelFolder, choices: TuningChoices) -> tuple[dict[str, Any], Any]:
        _, parts = write_corpus(splits, folder, with_tags=len(splits.directions) > 1)
        family = family_to_tune(self.start, choices.new_languages)
        unfit = list(self._too_long(parts["train"], family, choices.max_length))
        left_out = {finding.pair for finding in unfit}
        parts["train"] = [pair for pair in parts["train"] if pair not in left_out]
        if not parts["train"]:
            raise CCLError(f"No training pair is left, since for {unfit[0].pair.place} and the rest {unfit[0].what}.")
        write_prepared(folder, parts)
        counts = {split: len(pairs) for split, pairs in parts.items()}
        return write_findings(folder, counts, splits.findings + unfit), choices

    def _too_long(self, pairs: list[Pair], family: Family, max_length: int) -> Iterator[Finding]:
        """Yield the pairs that the Trainer would cut, which would teach the model to leave a part out."""
        encoder = PairEncoder(family)
        window = family.processor.feature_extractor.chunk_length if family.reads_speech else 0
        for direction in dict.fromkeys(pair.direction for pair in pairs):
            own = [pair for pair in pairs if pair.direction == direction]
            examples = as_pairs({direction: self._as_examples([pair[:2] for pair in own])}, "train", family)
            for pair, example in zip(own, examples, strict=True):
                encoded = encoder.for_training(example, max_length)
                if window and not 0 < (self.clips[pair.source].duration or 0) <= window:
                    yield Finding(pair, "train", f"the clip is empty, or over the model's {window} seconds", True)
                elif encoded.prompt_tokens_cut or encoded.response_tokens_cut:
                    yield Finding(pair, "train", f"a side has over {max_length} subwords (--max-length)", True)

    def describe(self, choices: TuningChoices) -> str:
        tuned = f"LoRA adapters of rank {choices.lora_rank}" if choices.lora_rank else "all the weights"
        return f"{tuned} at a rate of {choices.lr:g}, batches of {choices.batch_size}"

    def updates_per_epoch(self, folder: ModelFolder, choices: TuningChoices) -> int:
        return math.ceil(folder.read_record()["counts"]["train"] / choices.batch_size)

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: TuningChoices,
        watch: Watcher,
        pilot: Path | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        Hardware.detect().check(choices)
        last, updates = last_checkpoint(save_dir), choices.updates or 0
        if pacer and ((last and saved_update(last)) or 0) < updates:  # the Trainer's own limit cannot be raised later
            updates = pacer.most
        print(f"{'Resuming' if last else 'Training'} with the transformers Trainer, whose log is {save_dir / LOG}.")
        train, valid = (
            {direction: self._as_examples(pairs) for direction, pairs in read_prepared(folder, split).items()}
            for split in ("train", SAMPLE if prepared_file(folder, SAMPLE).exists() else "valid")
        )
        settings = {
            "learning_rate": choices.lr,
            "warmup_steps": int(choices.warmup * updates),
            "weight_decay": choices.weight_decay,
            "label_smoothing_factor": choices.label_smoothing,
            "dropout": choices.dropout,
            "max_length": choices.max_length,
            "per_device_train_batch_size": choices.batch_size,
            "per_device_eval_batch_size": choices.batch_size,
            "gradient_accumulation_steps": 1,
            "train_sampling_strategy": None if self.reads_speech else "group_by_length",  # clips are padded alike
            "seed": choices.seed,
            "ccl_view": "framemask" if self.reads_speech and choices.method == "rdrop" else None,
            "ccl_alpha": None if choices.method == "baseline" else choices.alpha,
            # As a number, since a resumed run must repeat it, and the folder may have moved.
            "ccl_t_max": pilot and resolve_t_max(CCLSettings(ccl_t_max=str(pilot))),
            "eval_steps": math.ceil(updates / choices.validations),
            "eval_on_start": False,
            "use_cpu": choices.device == "cpu",
            "disable_tqdm": True,
            **({} if choices.precision == "fp32" else {choices.precision: True}),
        }
        torch.set_num_threads(choices.threads)
        if choices.device == "cpu":
            reuse_large_blocks()
        save_dir.mkdir(exist_ok=True)
        options: Any = {"updates": updates, "method": choices.method, "settings": settings}
        options |= {"lora_rank": choices.lora_rank, "add_languages": choices.new_languages}
        try:
            with _logging_into(save_dir / LOG):
                tune_translator(self.start, save_dir, train, valid, **options, callbacks=[_Reporter(watch, pacer)])
        except torch.OutOfMemoryError:
            raise CCLError("The GPU ran out of memory; give a lower --batch-size, or --lora-rank.") from None

    def finish(self, folder: ModelFolder) -> None:
        """Write the tuned model, and delete the checkpoints, each of which is three times its size."""
        description = read_description(folder.run / DESCRIPTION)
        with atomic_folder(folder.tuned) as draft:
            for path in folder.run.iterdir():
                if re.fullmatch(MODEL_FILES, path.name):
                    shutil.copy(path, draft)
            run = description["run"] | {"model": self.title}  # and not its path
            write_description(draft, run, description["held_out_records"], description[TUNED_WITH])
        for path in [*folder.run.iterdir(), *folder.pilot.glob("*")]:
            if re.fullmatch(rf"checkpoint-\d+|training_args\.bin|{DESCRIPTION}|{MODEL_FILES}", path.name):
                shutil.rmtree(path) if path.is_dir() else path.unlink()

    def restore_start(self, folder: ModelFolder, choices: TuningChoices) -> TuningChoices:
        family = family_to_tune(self.start)
        directions = [family.direction(*pair) for pair in folder.read_record()["pairs"]]
        with atomic_folder(folder.tuned) as draft:
            load_model(self.start, "auto").save_pretrained(draft)
            family.processor.save_pretrained(draft)
            write_description(draft, {}, [], {"translator": {"family": family.title, "directions": directions}})
        return choices

    def _as_examples(self, pairs: list[tuple[str, str]]) -> list[tuple[str, str]] | list[Clip]:
        """Return the pairs as the tuning code takes them, which for speech is as clips."""
        return [self.clips[name]._replace(translation=text) for name, text in pairs] if self.clips else pairs


class _Reporter(TrainerCallback):
    """Tells a watcher of each update and each saved validation, and keeps the run to a pacer's length."""

    def __init__(self, watch: Watcher, pacer: Pacer | None) -> None:
        self._watch, self._pacer, self._bleu = watch, pacer, math.nan

    def on_step_begin(self, _args: Any, state: Any, *_: Any, lr_scheduler: Any, **__: Any) -> None:
        self._watch(False, {"num_updates": state.global_step})  # so that an update after a validation is timed too
        if pacer := self._pacer:
            warmup = int(pacer.warmup * pacer.updates)
            for schedule in lr_scheduler.lr_lambdas:
                schedule.keywords.update(num_training_steps=pacer.updates, num_warmup_steps=warmup)

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        self._watch(False, {"num_updates": state.global_step})
        if pacer := self._pacer:
            pacer.after_update(state.global_step, time.time())
            control.should_evaluate = control.should_save = pacer.should_validate
            control.should_training_stop = state.global_step >= pacer.updates
            if pacer.should_validate:
                pacer.save()

    def on_evaluate(self, *_: Any, metrics: dict[str, float], **__: Any) -> None:
        self._bleu = metrics["eval_bleu"]

    def on_save(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._watch(True, {"num_updates": state.global_step, "bleu": self._bleu})


class _Notes(logging.Handler):
    """Shows each logged warning as a note, but for one about the gap whose remedy is no flag of this command."""

    def emit(self, record: logging.LogRecord) -> None:
        if record.funcName != warn_of_unequal_lengths.__name__:
            note(record.getMessage())


def _is_not_about_tied_weights(record: logging.LogRecord) -> bool:
    """Filter out a false warning: the Trainer saves tied weights once, and then calls their other names missing."""
    return not record.getMessage().startswith("There were missing keys in the checkpoint")


@contextmanager
def _logging_into(path: Path) -> Iterator[None]:
    """Send the output and the log to a file. Only warnings reach the terminal, each of them once."""
    package, trainer = logging.getLogger("ccl_fairseq"), logging.getLogger("transformers.trainer")
    before, level = (package.handlers, package.propagate), package.level
    with path.open("a", 1, "utf-8") as log, redirect_stdout(log):
        package.handlers, package.propagate = [logging.StreamHandler(log), _Notes(logging.WARNING)], False
        package.setLevel(logging.INFO)
        trainer.addFilter(_is_not_about_tied_weights)
        try:
            yield
        finally:
            package.handlers, package.propagate = before
            package.setLevel(level)
            trainer.removeFilter(_is_not_about_tied_weights)
