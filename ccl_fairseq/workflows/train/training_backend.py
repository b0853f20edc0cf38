"""The steps of `ccl train` that differ between a model of fairseq's and a pretrained one."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from tqdm import tqdm

from ...core.pacer import Pacer
from ..model.folder import ModelFolder
from .choices import Overrides
from .speed_trial import Speed, Watcher
from .splits import Splits

LOG = "train.log"
ItsChoices = TypeVar("ItsChoices")


class TrainingBackend(Protocol[ItsChoices]):
    """Prepares data for one library and trains with it. It can be pickled, for a run in another process."""

    choices_class: type[ItsChoices]

    def choose(self, splits: Splits, overrides: Overrides) -> ItsChoices: ...

    def start_digest(self) -> str:
        """Return a digest of the weights that training starts from."""

    def record_fields(self, splits: Splits) -> dict[str, Any]:
        """Return this backend's fields for ccl_model.json."""

    def prepare(
        self, splits: Splits, folder: ModelFolder, choices: ItsChoices, overrides: Overrides
    ) -> tuple[dict[str, Any], ItsChoices]:
        """Write the folder's data. Return the record's `counts` and `findings`, and the settled choices."""

    def describe(self, choices: ItsChoices) -> str:
        """Return the main choices as a phrase for the screen."""

    def updates_per_epoch(self, folder: ModelFolder, choices: ItsChoices) -> int: ...

    def measure_speed(self, folder: ModelFolder, choices: ItsChoices, seconds: float) -> Speed:
        """Return the speed of a trial run of about so many seconds."""

    def with_stage_costs(self, folder: ModelFolder, choices: ItsChoices, epochs: float) -> ItsChoices:
        """Return choices for a short trial whose updates cost what those of a staged run of so many epochs do."""

    def restore_start(self, folder: ModelFolder, choices: ItsChoices) -> ItsChoices:
        """Replace the finished model by the one that training started from, and return the choices with its search."""

    def train(
        self,
        folder: ModelFolder,
        save_dir: Path,
        choices: ItsChoices,
        label: str,
        pilot: Path | None = None,
        watch: Watcher | None = None,
        pacer: Pacer | None = None,
    ) -> None:
        """Start or resume a run on the folder's data. `pilot` is a pilot's save folder or its history."""

    def finish(self, folder: ModelFolder) -> None:
        """Write the finished model from the folder's run."""

    def validation_bleu(self, readings: list[float]) -> float:
        """Return, of a run's validation scores, that of the model which `finish` keeps."""


@contextmanager
def progress_bar(
    label: str, reached: int, updates: int, watch: Watcher | None, pacer: Pacer | None
) -> Iterator[Watcher]:
    """Yield a watcher that shows a run's updates and validation BLEU, and passes each entry on to `watch`."""
    started, share_at_start = time.time(), reached / updates + 1e-9
    with tqdm(
        desc=label,
        total=updates,
        initial=reached,
        smoothing=0,  # so that the time left counts the validations
        miniters=1,
        mininterval=0.5 if sys.stderr.isatty() else 30,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} updates, {remaining} left{postfix}",
        dynamic_ncols=True,
    ) as bar:

        def show(is_validation: bool, values: dict[str, float]) -> None:
            nonlocal reached
            if watch:
                watch(is_validation, values)
            if is_validation and "bleu" in values:
                bar.set_postfix_str(f"validation BLEU {values['bleu']:.1f}", refresh=False)
            reached = int(values["num_updates"])
            if pacer:  # the exact length is known only where the run trains
                share = (time.time() - started) / max(1, pacer.deadline - started) + share_at_start
                bar.total = max(reached, min(pacer.most, round(reached / share)), 1)
            bar.update(reached - bar.n)

        yield show
        bar.total = reached if pacer else updates
    if reached < updates and not pacer:
        print(f"Training stopped at update {reached:,} of {updates:,}.")
