"""What the engine needs of a host: fairseq, the transformers Trainer, or a training loop of your own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import CCLError
from .loss import SentenceLosses
from .measures import Sorter
from .plan import RunLength

Scores = Iterable[tuple[Tensor, SentenceLosses]]


@dataclass
class Setup:
    """What the engine must know of a run: its size, its length and where it runs.

    Attributes:
        sentences: The size of the training set. A sentence's id is its index there.
        length: The updates in an epoch, and in the run.
        folder: Where to write the history. None writes none, as on all ranks but the first.
        default_alpha: For when the settings give none.
        seed: The run's seed.
        pretrained: Whether the model starts with trained weights, which turns prescoring on.
        device: Where ids and losses are.
        group: The ranks that train together. All of them must then make the same calls on the engine.
        description: Further settings to record in each row of the history.
        sorter: How the table of scores is sorted.
        obstacle_to: Why the host cannot do a part of the stages, such as "cutoff" or "average", or None if it can.

    Example:
        >>> setup = Setup(sentences=1_000, length=RunLength(one_epoch=20, by_max_update=200))
    """

    sentences: int
    length: RunLength
    folder: Path | str | None = None
    default_alpha: float = 5.0
    seed: int = 1
    pretrained: bool = False
    device: torch.device | str = "cpu"
    group: "dist.ProcessGroup | None" = None
    description: Mapping[str, Any] = field(default_factory=dict)
    sorter: Sorter = field(default_factory=Sorter)
    obstacle_to: Callable[[str], str | None] = field(default=lambda part: "this host does not do it")


class Host:
    """The training loop's side of the engine. Subclass it, and write the methods that your settings need.

    Example:
        >>> class ByLength(Host):
        ...     def fixed_difficulty(self):
        ...         return torch.tensor([len(text.split()) for text in ("a b", "a b c")])
    """

    def score_training_set(self) -> Scores:
        """Yield the ids and losses of this rank's training batches, under `core.probe.probing`, for prescoring."""
        raise CCLError(
            "These settings score the training set before the first update; give the engine a host with "
            'score_training_set, or use ccl_prescore="no" with a curriculum that outlasts the first epoch.'
        )

    def score_validation_set(self) -> Scores | None:
        """Return the ids and losses of this rank's validation batches, perhaps lazily, or None without such a set."""
        return None

    def sentence_pairs(self) -> Iterable[tuple[Tensor, Tensor]]:
        """Yield each training source and its target, in the order of their ids."""
        raise CCLError("This --ccl-difficulty reads the sentences; give the engine a host with sentence_pairs.")

    def fixed_difficulty(self) -> Tensor:
        """Return a score for each training sentence, when the settings ask for length, objects, frames or a file."""
        raise CCLError("This --ccl-difficulty is measured by the host; give the engine one with fixed_difficulty.")

    def mean_target_lengths(self) -> tuple[float, float] | None:
        """Return the mean target length in training and in validation, for a warning if they differ."""
        return None

    def views_differ(self) -> bool:
        """Return False while the two views still give the same predictions, which postpones prescoring."""
        return True

    def is_last_epoch(self, epoch: int) -> bool:
        """Return whether the run ends with this epoch, since its updates may fall short of their estimate."""
        return False
