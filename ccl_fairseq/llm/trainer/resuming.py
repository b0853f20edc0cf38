"""The stock Trainer, with a lock on its folder and what it lacks for a resumed run to equal an unbroken one."""

import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import broadcast_object_list
from torch.utils.data import Sampler
from transformers import Trainer
from transformers.trainer_pt_utils import LengthGroupedSampler

from ...errors import CCLError
from ...files.atomic import naming_write_errors
from ...files.lock import locked_folder
from ...kernels.patching import without_cudnn_attention
from .argument_checks import check_parallelism, check_ranges, warn_of_idle_arguments
from .checkpoint_folders import choose_checkpoint, keep_earlier_run, set_aside, settle_replacements

logger = logging.getLogger(__name__)

_OPTIMISER_KEYS = {
    "learning_rate": "initial_lr",
    "weight_decay": "weight_decay",
    "adam_beta": "betas",
    "adam_epsilon": "eps",
}
_holders: set[int] = set()  # the ids of the arguments whose folders this process has locked


@contextmanager
def holding_output_folder(args: Any) -> Iterator[None]:
    """Lock output_dir, and undo what a kill during a save left there. The same arguments may enter this again.

    All ranks enter together, and are refused together.
    """
    with ExitStack() as stack:
        if id(args) not in _holders:
            refusal = None
            try:
                if args.process_index == 0:  # the Trainer uploads nothing under a name that starts with _
                    stack.enter_context(locked_folder(Path(args.output_dir), "_lock"))
            except CCLError as error:
                refusal = str(error)
            if refusal := broadcast_object_list([refusal])[0]:
                raise CCLError(refusal)
            _holders.add(id(args))
            stack.callback(_holders.remove, id(args))
            if args.should_save:
                settle_replacements(Path(args.output_dir))
            args.distributed_state.wait_for_everyone()
        yield


class ResumingTrainer(Trainer):
    """A Trainer that resumes exactly, wherever its run was killed."""

    resumed_checkpoint: Path | None = None
    _has_saved = True  # by the current call of `train`

    def __init__(self, model: Any = None, args: Any = None, *others: Any, **kwargs: Any) -> None:
        if args is not None:
            check_ranges(vars(args))
        super().__init__(model, args, *others, **kwargs)

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        check_parallelism(self)
        _freeze_unsaved_weights(self.model)
        with holding_output_folder(self.args), without_cudnn_attention():
            self.resumed_checkpoint = choose_checkpoint(Path(self.args.output_dir), resume_from_checkpoint)
            self._has_saved = False
            if self.args.should_log:
                warn_of_idle_arguments(self.args)
            return super().train(self.resumed_checkpoint and str(self.resumed_checkpoint), *args, **kwargs)

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        """Save, with any checkpoint of the same name set aside. Half overwritten, it would still look complete."""
        folder = Path(self._get_output_dir(trial))
        checkpoint = folder / f"checkpoint-{self.state.global_step}"
        if self.args.should_save:
            if not self._has_saved:
                keep_earlier_run(folder, self.resumed_checkpoint, self.state.best_model_checkpoint)
            set_aside(checkpoint)
        self._has_saved = True
        self._wait_for_other_ranks()
        with naming_write_errors(checkpoint):
            super()._save_checkpoint(model, trial)
        if self.args.should_save:
            settle_replacements(folder)

    def _save_rng_state(self, output_dir: str) -> None:
        """Save, and wait for the other ranks' files, since the first rank marks the checkpoint as complete next."""
        super()._save_rng_state(output_dir)
        self._wait_for_other_ranks()

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        """Load the optimiser, and warn of each argument that the checkpoint's value replaces."""
        asked = self._optimiser_settings()
        super()._load_optimizer_and_scheduler(checkpoint)
        for name, values in self._optimiser_settings().items():
            if values != asked[name] and None not in asked[name]:
                logger.warning("The run goes on with its checkpoint's %s, and the one given has no effect.", name)

    def _optimiser_settings(self) -> dict[str, list[Any]]:
        groups = self.optimizer.param_groups
        return {name: [_list_to_tuple(group.get(key)) for group in groups] for name, key in _OPTIMISER_KEYS.items()}

    def _wait_for_other_ranks(self) -> None:
        if not self.args.enable_jit_checkpoint:  # on pre-emption each rank saves when its own signal comes
            self.accelerator.wait_for_everyone()

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        """Seed grouping by length from the epoch. It draws on the global stream, which a resumed run enters midway."""
        sampler = super()._get_train_sampler(*args, **kwargs)
        if type(sampler) is not LengthGroupedSampler:
            return sampler
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        return _Reseeded(sampler, lambda: seed + int(self.state.epoch or 0))

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Evaluate without moving training's random stream, since a resumed run may skip this evaluation."""
        with torch.random.fork_rng([]):
            return super()._evaluate(*args, **kwargs)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Skip the epoch of a finished run, which the Trainer would give one more update."""
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)


def _freeze_unsaved_weights(model: Any) -> None:
    """Freeze weights that transformers would train but not save, such as Marian's table of positions."""
    unsaved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    for name, weight in model.named_parameters():
        if name in unsaved and weight.requires_grad:
            weight.requires_grad_(False)
            logger.info("%s stays as it is, since the model would be saved without it.", name)


def _list_to_tuple(value: Any) -> Any:
    return tuple(value) if isinstance(value, list) else value  # a sharded checkpoint may give Adam's betas as a list


class _Reseeded(Sampler[int]):
    """A sampler that takes a fresh seed for each pass."""

    def __init__(self, sampler: LengthGroupedSampler, seed: Callable[[], int]) -> None:
        self._sampler, self._seed = sampler, seed

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        self._sampler.generator = torch.Generator().manual_seed(self._seed())
        return iter(self._sampler)
