"""The stock Trainer, with what it lacks for a resumed run to equal an unbroken one.

MERGED: One live run for each output_dir, however many ranks it has.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from torch.utils.data import Sampler
from transformers import Trainer
from transformers.trainer_pt_utils import LengthGroupedSampler

from ...errors import CCLError
from ...files.lock import hold_folder, release_folder
from .argument_checks import check_parallelism, check_ranges, warn_of_idle_arguments
from .checkpoints import choose_checkpoint, set_aside, settle_replacements

# The Trainer uploads nothing under a name like this. An upload would also end the hold, by closing the lock's file.
LOCK_FOLDER = "_lock"

_arguments_of_holder: dict[Path, Any] = {}


@contextmanager
def holding_output_folder(args: Any) -> Iterator[None]:
    """All ranks enter this together, and are refused together. The holder may enter it again."""
    folder = Path(args.output_dir).resolve()
    if _arguments_of_holder.get(folder) is args:
        yield
        return
    refusal = _hold(folder) if args.process_index == 0 else None
    if args.world_size > 1:
        (refusal,) = broadcast_object_list([refusal])
    if refusal:
        raise CCLError(refusal)
    _arguments_of_holder[folder] = args
    try:
        yield
    finally:
        del _arguments_of_holder[folder]
        release_folder(folder / LOCK_FOLDER)


def _hold(folder: Path) -> str | None:
    """What stands in the way, if anything."""
    in_use = f"Another run is training in {folder}; stop it, or give this one another output_dir."
    if folder in _arguments_of_holder:  # the lock itself only keeps other processes out
        return in_use
    try:
        hold_folder(folder / LOCK_FOLDER)
    except CCLError:
        return in_use
    except OSError as error:
        return f"Cannot write in {folder}: {error.strerror}."
    return None


logger = logging.getLogger(__name__)

_OPTIMISER_KEYS = {
    "learning_rate": "initial_lr",
    "weight_decay": "weight_decay",
    "adam_beta": "betas",
    "adam_epsilon": "eps",
}


class ResumingTrainer(Trainer):
    resumed_checkpoint: Path | None = None

    def __init__(self, model: Any = None, args: Any = None, *others: Any, **kwargs: Any) -> None:
        if args is not None:
            check_ranges(vars(args))
        super().__init__(model, args, *others, **kwargs)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        check_parallelism(self)
        _freeze_unsaved_weights(self.model)
        with holding_output_folder(self.args):
            recover_checkpoints(self.args)
            self.resumed_checkpoint = choose_checkpoint(Path(self.args.output_dir), resume_from_checkpoint)
            if self.args.should_log:
                warn_of_idle_arguments(self.args)
            return super().train(self.resumed_checkpoint and str(self.resumed_checkpoint), *args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Written over in place, a checkpoint would be torn and still look whole."""
        folder = Path(self._get_output_dir(trial))
        if self.args.should_save:
            set_aside(folder / f"checkpoint-{self.state.global_step}")
        self._wait_within_save()
        super()._save_checkpoint(model, trial)
        if self.args.should_save:
            settle_replacements(folder)

    def _save_rng_state(self, output_dir: str) -> None:
        """The first rank marks the checkpoint as whole next, so the others' files must be there."""
        super()._save_rng_state(output_dir)
        self._wait_within_save()

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """The checkpoint's values replace those that the arguments gave."""
        asked = self._optimiser_settings()
        super()._load_optimizer_and_scheduler(checkpoint)
        for name, values in self._optimiser_settings().items():
            if values != asked[name] and None not in asked[name]:
                logger.warning("The run goes on with its checkpoint's %s, and the one given has no effect.", name)

    def _optimiser_settings(self) -> dict[str, list[Any]]:
        groups = self.optimizer.param_groups
        return {name: [_plain(group.get(key)) for group in groups] for name, key in _OPTIMISER_KEYS.items()}

    def _wait_within_save(self) -> None:
        if not self.args.enable_jit_checkpoint:  # on pre-emption each rank saves when its own signal comes
            self.accelerator.wait_for_everyone()

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        """Grouping by length draws on the global random stream, which a resumed run enters midway."""
        sampler = super()._get_train_sampler(*args, **kwargs)
        if type(sampler) is not LengthGroupedSampler:
            return sampler
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return _Reseeded(sampler, lambda: seed + int(self.state.epoch or 0))

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """A loader draws a seed. That may come after an update's checkpoint, and is then not repeated on resume."""
        with torch.random.fork_rng([]):
            return super()._evaluate(*args, **kwargs)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """A run that ended in mid-epoch would make one more update."""
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)


def recover_checkpoints(args: Any) -> None:
    """Undo what a kill within a save left. All ranks call this together, while the folder is held."""
    if args.should_save:
        settle_replacements(Path(args.output_dir))
    args.distributed_state.wait_for_everyone()


def _freeze_unsaved_weights(model: Any) -> None:
    """transformers loads Marian's table of positions as trainable, and leaves it out of what it saves."""
    unsaved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    for name, weight in model.named_parameters():
        if name in unsaved and weight.requires_grad:
            weight.requires_grad_(False)
            logger.info("%s stays as it is, since the model would be saved without it.", name)


def _plain(value: Any) -> Any:
    """A sharded checkpoint may give a tuple back as a list."""
    return tuple(value) if isinstance(value, list) else value


class _Reseeded(Sampler[int]):
    def __init__(self, sampler: LengthGroupedSampler, seed: Callable[[], int]) -> None:
        self._sampler, self._seed = sampler, seed

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        self._sampler.generator = torch.Generator().manual_seed(self._seed())
        return iter(self._sampler)
