"""From choices to a run of the transformers Trainer, which is followed as one of fairseq-train is."""

import logging
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import TrainerCallback

from ...core.plan import resolve_t_max
from ...core.probe import warn_of_unequal_lengths
from ...core.settings import CCLSettings
from ...errors import CCLError, note
from ...kernels.cpu import reuse_large_blocks
from ...llm.translators.tuning import ByDirection, tune_translator
from .choices import TuningChoices
from .fairseq_command import LOG, Watcher

# `tune_translator`'s method, and its settings. Under all but the first, speech is masked and text has dropout.
_METHODS: dict[str, tuple[str, dict[str, str]]] = {
    "baseline": ("stock", {}),
    "rdrop": ("ccl", {"ccl_schedule": "off"}),
    "ccl": ("paper", {}),
    "staged": ("ccl", {"ccl_recipe": "staged"}),
}


@dataclass(frozen=True)
class Tuning:
    model: str
    train: ByDirection
    valid: ByDirection
    save_dir: Path
    choices: TuningChoices
    pilot: Path | None = None
    reads_speech: bool = False

    @property
    def updates(self) -> int:
        assert self.choices.updates is not None, "pacing has not set the length"
        return self.choices.updates

    def run(self, watch: Watcher, seconds: float | None = None) -> None:
        """With `seconds` it is a `Trial`."""
        choices, (method, settings) = self.choices, _METHODS[self.choices.method]
        torch.set_num_threads(choices.threads)
        if choices.device == "cpu":
            reuse_large_blocks()
        self.save_dir.mkdir(parents=True, exist_ok=True)
        with _logging_into(self.save_dir / LOG), suppress(_TrialEnded):
            try:
                tune_translator(
                    self.model,
                    self.save_dir,
                    self.train,
                    self.valid,
                    updates=self.updates,
                    method=method,
                    lora_rank=choices.lora_rank,
                    add_languages=choices.new_languages,
                    settings=self._settings() | settings,
                    callbacks=[_Reporter(watch, seconds)],
                )
            except torch.OutOfMemoryError:
                raise CCLError("The GPU ran out of memory; give a lower --batch-size, or --lora-rank.") from None

    def _settings(self) -> dict[str, Any]:
        choices = self.choices
        return {
            "learning_rate": choices.lr,
            "warmup_steps": int(choices.warmup * self.updates),
            "weight_decay": choices.weight_decay,
            "label_smoothing_factor": choices.label_smoothing,
            "dropout": choices.dropout,
            "max_length": choices.max_length,
            "per_device_train_batch_size": choices.batch_size,
            "per_device_eval_batch_size": choices.batch_size,
            "gradient_accumulation_steps": 1,
            "train_sampling_strategy": None if self.reads_speech else "group_by_length",  # clips are padded alike
            "seed": choices.seed,
            "ccl_alpha": None if choices.method == "baseline" else choices.alpha,
            # As a number, since a resumed run must repeat it, and the folder may have moved.
            "ccl_t_max": self.pilot and resolve_t_max(CCLSettings(ccl_t_max=str(self.pilot))),
            "eval_steps": math.ceil(self.updates / choices.validations),
            "eval_on_start": False,
            "use_cpu": choices.device == "cpu",
            "disable_tqdm": True,
            **({} if choices.precision == "fp32" else {choices.precision: True}),
        }


class _TrialEnded(Exception):
    pass


class _Reporter(TrainerCallback):
    """A validation is reported once it is saved."""

    def __init__(self, watch: Watcher, seconds: float | None) -> None:
        self._watch, self._seconds, self._bleu = watch, seconds, math.nan

    def on_train_begin(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._started = time.monotonic()
        self._watch(False, {"num_updates": state.global_step})

    def on_step_end(self, _args: Any, state: Any, control: Any, **_: Any) -> None:
        self._watch(False, {"num_updates": state.global_step})
        if self._seconds is not None and time.monotonic() - self._started > self._seconds:
            control.should_evaluate = control.should_save = True

    def on_evaluate(self, *_: Any, metrics: dict[str, float], **__: Any) -> None:
        self._bleu = metrics["eval_bleu"]

    def on_save(self, _args: Any, state: Any, *_: Any, **__: Any) -> None:
        self._watch(True, {"num_updates": state.global_step, "bleu": self._bleu})
        if self._seconds is not None:
            raise _TrialEnded


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        # That one is about the gap, and its remedy is no flag of this command. The log has it.
        if record.funcName != warn_of_unequal_lengths.__name__:
            note(record.getMessage())


def _is_news(record: logging.LogRecord) -> bool:
    """The Trainer saves tied weights once, and then calls their other names missing from its own checkpoint."""
    return not record.getMessage().startswith("There were missing keys in the checkpoint")


@contextmanager
def _logging_into(path: Path) -> Iterator[None]:
    """Only warnings reach the terminal, and each of them once."""
    package, trainer = logging.getLogger("ccl_fairseq"), logging.getLogger("transformers.trainer")
    before, level = (package.handlers, package.propagate), package.level
    with path.open("a", 1, "utf-8") as log, redirect_stdout(log):
        package.handlers, package.propagate = [logging.StreamHandler(log), _Notes(logging.WARNING)], False
        package.setLevel(logging.INFO)
        trainer.addFilter(_is_news)
        try:
            yield
        finally:
            package.handlers, package.propagate = before
            package.setLevel(level)
            trainer.removeFilter(_is_news)
