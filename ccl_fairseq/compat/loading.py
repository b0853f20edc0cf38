"""Calls at each place where fairseq brings a checkpoint and data together. They reach stock tasks too.

MERGED: Under averaging a checkpoint's model is the average, which every decoder then uses. Training needs the other.
"""

import functools
import inspect
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol
from unittest.mock import patch

from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from ..errors import exit_on_error
from .saving import peek


class TrainingWatcher(Protocol):
    """Made for each trainer before it opens its save folder. Every rank gets the calls, in this order."""

    def before_weights(self, path: Path, resets_optimizer: bool) -> None:
        """The file need not exist."""

    def after_data(self) -> None:
        """The training set is loaded, and the checkpoint's place in it is not yet restored."""

    def entries(self) -> dict[str, Any]:
        """What to add to each checkpoint."""


def watch_training(make_watcher: Callable[[Any], TrainingWatcher]) -> None:
    watchers: weakref.WeakKeyDictionary[Any, TrainingWatcher] = weakref.WeakKeyDictionary()
    starting: weakref.WeakSet[Any] = weakref.WeakSet()
    start, load, iterate = checkpoint_utils.load_checkpoint, Trainer.load_checkpoint, Trainer.get_train_iterator
    state = Trainer.state_dict

    @functools.wraps(start)
    @exit_on_error()
    def start_training(cfg: Any, trainer: Any, **passed_on: Any) -> Any:
        watchers[trainer] = make_watcher(trainer)
        starting.add(trainer)
        try:
            return start(cfg, trainer, **passed_on)
        finally:
            starting.discard(trainer)

    @functools.wraps(load)
    def load_checkpoint(trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        if trainer in starting:
            watchers[trainer].before_weights(Path(filename), reset_optimizer)
        return load(trainer, filename, reset_optimizer, *args, **kwargs)

    @functools.wraps(iterate)
    def get_train_iterator(trainer: Any, *args: Any, **kwargs: Any) -> Any:
        batches = iterate(trainer, *args, **kwargs)
        if trainer in starting:
            watchers[trainer].after_data()
        return batches

    @functools.wraps(state)
    def state_dict(trainer: Any) -> dict[str, Any]:
        return {**state(trainer), **(watchers[trainer].entries() if trainer in watchers else {})}

    checkpoint_utils.load_checkpoint = start_training
    Trainer.load_checkpoint, Trainer.get_train_iterator = load_checkpoint, get_train_iterator
    Trainer.state_dict = state_dict


def before_optimizer(prepare: Callable[[Any], None]) -> None:
    """`prepare` gets the trainer each time that it is about to build its optimiser."""
    original = Trainer._build_optimizer

    @functools.wraps(original)
    def _build_optimizer(trainer: Any) -> None:
        prepare(trainer)
        original(trainer)

    Trainer._build_optimizer = _build_optimizer


def watch_inference(check: Callable[[Path, dict[str, Any], Any, RuntimeError | None], None]) -> None:
    """`check` gets each checkpoint's path and contents, the task, and the error if the weights did not load.

    It comes after the loading, since building a model may add to the task's dictionaries.
    The task is None if fairseq was to build it and loading failed.
    """
    original = checkpoint_utils.load_model_ensemble_and_task

    @functools.wraps(original)
    @exit_on_error()
    def load_model_ensemble_and_task(*args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        paths = [Path(str(name).replace(".pt", f"{given.get('suffix') or ''}.pt")) for name in given["filenames"]]
        states = {path: given.get("state") or peek(path) for path in paths if path.is_file()}
        try:
            models, cfg, task = original(*args, **kwargs)
        except RuntimeError as error:
            for path, state in states.items():
                check(path, state, given.get("task"), error)
            raise
        for path, state in states.items():
            check(path, state, task, None)
        return models, cfg, task

    checkpoint_utils.load_model_ensemble_and_task = load_model_ensemble_and_task


def watch_subword_flags(check: Callable[[Any, Any], None]) -> None:
    """`check` gets the task and the --bpe settings by which fairseq-interactive will split typed sentences."""
    original = FairseqTask.build_bpe

    @functools.wraps(original)
    @exit_on_error()
    def build_bpe(task: Any, args: Any) -> Any:
        splitter = original(task, args)
        if splitter is not None:
            check(task, args)
        return splitter

    FairseqTask.build_bpe = build_bpe


def resume_from(trained_weights: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """They must be in the model before the optimiser is built, which in 16 bits copies them."""
    original = Trainer.load_checkpoint

    @functools.wraps(original)
    def load_checkpoint(trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_trained(*args: Any, **kwargs: Any) -> dict[str, Any]:
            state = read(*args, **kwargs)
            if not reset_optimizer:  # a new run starts from the average
                state["model"].update(trained_weights(state))
            return state

        with patch.object(checkpoint_utils, "load_checkpoint_to_cpu", read_trained):
            return original(trainer, filename, reset_optimizer, *args, **kwargs)

    Trainer.load_checkpoint = load_checkpoint
