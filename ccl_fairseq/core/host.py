"""What the engine needs of a host: fairseq, the transformers Trainer, or a training loop of your own."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch
import torch.distributed as dist
from torch import Tensor

from ..errors import CCLError
from .difficulty import Sorter
from .loss import SentenceLosses

if TYPE_CHECKING:
    from .plan import RunLength

Scores = Iterable[tuple[Tensor, SentenceLosses]]


@dataclass
class Setup:
    """The facts of a run.

    Attributes:
        sentences: The size of the training set. A sentence's id is its index there.
        length: The updates in an epoch, and in the run.
        folder: Where to write the history. None writes none, as on all ranks but the first.
        default_alpha: For when the settings give none.
        seed: The run's seed.
        pretrained: Whether the model starts with trained weights, which turns prescoring on.
        device: Where ids and losses are.
        group: The ranks that train together. All of them must then make the same calls on the engine.
        description: More for each row of the history to say of the run.
        sorter: How the table of scores is sorted.
        obstacle_to: Why the host cannot do a part of the stages, such as "cutoff" or "average", or None if it can.

    Example:
        >>> from ccl_fairseq.core import RunLength
        >>> setup = Setup(sentences=1_000, length=RunLength(one_epoch=20, by_max_update=200))
    """

    sentences: int
    length: "RunLength"
    folder: Path | str | None = None
    default_alpha: float = 5.0
    seed: int = 1
    pretrained: bool = False
    device: torch.device | str = "cpu"
    group: "dist.ProcessGroup | None" = None
    description: Mapping[str, Any] = field(default_factory=dict)
    sorter: Sorter = field(default_factory=Sorter)
    obstacle_to: Callable[[str], str | None] = field(default=lambda part: "this host does not do it", kw_only=True)


class Corpus(Protocol):
    """The training set, as a fixed measure of difficulty sees it."""

    def sentence_pairs(self) -> Iterable[tuple[Tensor, Tensor]]:
        """Each source and its target, in the order of their ids."""
        raise CCLError("This --ccl-difficulty reads the sentences; give the engine a host with sentence_pairs.")

    def fixed_difficulty(self) -> Tensor:
        """A score for each sentence, when the settings ask for length, objects, frames or a file."""
        raise CCLError("This --ccl-difficulty is measured by the host; give the engine one with fixed_difficulty.")


class Host(Corpus, Protocol):
    """The engine's questions. Subclass it, and answer those that your settings need.

    Example:
        >>> class ByLength(Host):
        ...     def fixed_difficulty(self):
        ...         return torch.tensor([len(text.split()) for text in ("a b", "a b c")])
    """

    def score_training_set(self) -> Scores:
        """For prescoring: the ids and losses of each of this rank's batches, under `core.probe.probing`."""
        raise CCLError(
            "These settings score the training set before the first update; give the engine a host with "
            'score_training_set, or use ccl_prescore="no" with a curriculum that outlasts the first epoch.'
        )

    def score_validation_set(self) -> Scores | None:
        """The same of the validation set, or None if there is none. The scores may come lazily."""
        return None

    def mean_target_lengths(self) -> tuple[float, float] | None:
        """In training and in validation, so that a gap which only length makes is warned of."""
        return None

    def views_differ(self) -> bool:
        """False while the two views still give the same predictions, which puts prescoring off."""
        return True

    def is_last_epoch(self, epoch: int) -> bool:
        """For a run whose limit is in epochs, and whose number of updates may fall short of its estimate."""
        return False
