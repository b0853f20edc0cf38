"""The stock Trainer, with what it lacks for a resumed run to equal an unbroken one."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.utils.data import Sampler
from transformers import Trainer
from transformers.trainer_pt_utils import LengthGroupedSampler


class ResumingTrainer(Trainer):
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


class _Reseeded(Sampler[int]):
    def __init__(self, sampler: LengthGroupedSampler, seed: Callable[[], int]) -> None:
        self._sampler, self._seed = sampler, seed

    def __len__(self) -> int:
        return len(self._sampler)

    def __iter__(self) -> Iterator[int]:
        self._sampler.generator = torch.Generator().manual_seed(self._seed())
        return iter(self._sampler)
