"""The stock Trainer, with a lock on its folder and what it lacks for a resumed run to equal an unbroken one."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.utils import broadcast_object_list
from transformers import Trainer
from transformers.trainer_pt_utils import LengthGroupedSampler

from ...errors import CCLError
from ...files.atomic import naming_write_errors
from ...files.lock import locked_folder
from ...kernels.patching import without_cudnn_attention
from .argument_checks import check_parallelism, check_ranges, warn_of_idle_arguments
from .checkpoint_folders import check_shards, choose_checkpoint, keep_earlier_run, set_aside, settle_replacements

logger = logging.getLogger(__name__)

# The optimiser's names for what a checkpoint overrules.
_FLAGS = {"initial_lr": "learning_rate", "weight_decay": "weight_decay", "betas": "adam_beta", "eps": "adam_epsilon"}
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
        self._grouping = torch.Generator()

    def train(self, resume_from_checkpoint: str | bool | None = None, *args: Any, **kwargs: Any) -> Any:
        check_parallelism(self)
        _freeze_unsaved_weights(self.model)
        with holding_output_folder(self.args), without_cudnn_attention():
            self.resumed_checkpoint = choose_checkpoint(Path(self.args.output_dir), resume_from_checkpoint)
            if self.resumed_checkpoint is not None:
                check_shards(self.resumed_checkpoint)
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
        given = [dict(group) for group in self.optimizer.param_groups]
        super()._load_optimizer_and_scheduler(checkpoint)
        for key, name in _FLAGS.items():  # a sharded checkpoint may give Adam's betas as a list
            groups = zip(given, self.optimizer.param_groups, strict=True)
            if any(key in ours and not np.array_equal(ours[key], saved.get(key)) for ours, saved in groups):
                logger.warning("The run goes on with its checkpoint's %s, and the one given has no effect.", name)

    def _wait_for_other_ranks(self) -> None:
        if not self.args.enable_jit_checkpoint:  # on pre-emption each rank saves when its own signal comes
            self.accelerator.wait_for_everyone()

    def _get_train_sampler(self, *args: Any, **kwargs: Any) -> Any:
        """Keep grouping by length off the global random stream, which a resumed run enters midway."""
        sampler = super()._get_train_sampler(*args, **kwargs)
        if type(sampler) is LengthGroupedSampler:
            sampler.generator = self._grouping
        return sampler

    def _evaluate(self, *args: Any, **kwargs: Any) -> Any:
        """Evaluate without moving training's random stream, since a resumed run may skip this evaluation."""
        with torch.random.fork_rng([]):
            return super()._evaluate(*args, **kwargs)

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        """Seed the epoch's grouping. Skip the epoch of a finished run, which would get one more update."""
        seed = self.args.seed if self.args.data_seed is None else self.args.data_seed
        self._grouping.manual_seed(seed + int(self.state.epoch or 0))
        if self.state.global_step < self.state.max_steps:
            super()._run_epoch(*args, **kwargs)


def _freeze_unsaved_weights(model: Any) -> None:
    """Freeze weights that transformers would train but not save, such as Marian's table of positions."""
    unsaved = getattr(model, "_keys_to_ignore_on_save", None) or ()
    for name, weight in model.named_parameters():
        if name in unsaved and weight.requires_grad:
            weight.requires_grad_(False)
            logger.info("%s stays as it is, since the model would be saved without it.", name)
