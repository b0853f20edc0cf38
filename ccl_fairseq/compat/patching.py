"""Wrapping fairseq's functions, and callbacks at the places where it brings a checkpoint and data together."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fairseq import checkpoint_utils
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer

from ..errors import exit_on_error

Function = Callable[..., Any]


def around(owner: Any, name: str) -> Callable[[Function], None]:
    """Put the decorated function in the place of `owner.name`. It gets the original before the arguments."""

    def install(wrapper: Function) -> None:
        original = getattr(owner, name)
        setattr(owner, name, functools.wraps(original)(lambda *args, **kwargs: wrapper(original, *args, **kwargs)))

    return install


def guard_training(make_guard: Function) -> None:
    """Make a guard for each trainer as it starts, and call it on every rank.

    `check_model` comes before the weights load, and `check_data` before the place in the training set is restored.
    What `entries` returns is added to each checkpoint.
    """

    @around(checkpoint_utils, "load_checkpoint")
    @exit_on_error()
    def start(original: Function, cfg: Any, trainer: Any, **passed_on: Any) -> Any:
        guard = trainer._ccl_guard = make_guard(trainer)
        load, iterate = trainer.load_checkpoint, trainer.get_train_iterator

        def check_and_load(filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any) -> Any:
            guard.check_model(filename, reset_optimizer)
            return load(filename, reset_optimizer, *args, **kwargs)

        def iterate_and_check(*args: Any, **kwargs: Any) -> Any:
            batches = iterate(*args, **kwargs)
            guard.check_data()
            return batches

        with patch.multiple(trainer, load_checkpoint=check_and_load, get_train_iterator=iterate_and_check):
            return original(cfg, trainer, **passed_on)

    @around(Trainer, "state_dict")
    def add_entries(original: Function, trainer: Any) -> dict[str, Any]:
        return original(trainer) | (trainer._ccl_guard.entries() if hasattr(trainer, "_ccl_guard") else {})


def guard_inference(load_checked: Function) -> None:
    """Load models for decoding and scoring by `load_checked(load, paths, state, task)`. The last two may be None."""

    @around(checkpoint_utils, "load_model_ensemble_and_task")
    @exit_on_error()
    def load(original: Function, *args: Any, **kwargs: Any) -> Any:
        given = inspect.signature(original).bind(*args, **kwargs).arguments
        paths = [Path(str(name).replace(".pt", f"{given.get('suffix') or ''}.pt")) for name in given["filenames"]]
        return load_checked(lambda: original(*args, **kwargs), paths, given.get("state"), given.get("task"))


def guard_subword_flags(check: Function) -> None:
    """Call `check(task, flags)` with the --bpe settings by which fairseq-interactive will split typed sentences."""

    @around(FairseqTask, "build_bpe")
    @exit_on_error()
    def build_bpe(original: Function, task: Any, args: Any) -> Any:
        if (splitter := original(task, args)) is not None:
            check(task, args)
        return splitter


def before_optimizer(prepare: Function) -> None:
    """Call `prepare(trainer)` each time that a trainer is about to build its optimiser."""

    @around(Trainer, "_build_optimizer")
    def build_optimizer(original: Function, trainer: Any) -> None:
        prepare(trainer)
        original(trainer)


def resume_from(trained_weights: Function) -> None:
    """Resume from `trained_weights(checkpoint)`, since the checkpoint's own model may be a running average.

    They must be in the model before the optimiser is built, which in 16 bits copies them.
    """

    @around(Trainer, "load_checkpoint")
    def load(
        original: Function, trainer: Any, filename: str, reset_optimizer: bool = False, *args: Any, **kwargs: Any
    ) -> Any:
        read = checkpoint_utils.load_checkpoint_to_cpu

        def read_trained(*args: Any, **kwargs: Any) -> dict[str, Any]:
            state = read(*args, **kwargs)
            if not reset_optimizer:  # a new run starts from the average
                state["model"].update(trained_weights(state))
            return state

        with patch.object(checkpoint_utils, "load_checkpoint_to_cpu", read_trained):
            return original(trainer, filename, reset_optimizer, *args, **kwargs)
