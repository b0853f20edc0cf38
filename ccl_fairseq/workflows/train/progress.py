"""Following a run as it trains."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm

from ...core.pacer import Pacer

LOG = "train.log"
Watcher = Callable[[bool, dict[str, float]], None]  # gets whether a logged entry is a validation's, and its numbers


@contextmanager
def progress_bar(
    label: str, updates: int, pacer: Pacer | None = None, watch: Watcher | None = None
) -> Iterator[Watcher]:
    """Yield a watcher that shows a run's updates and validation BLEU, and passes each entry on to `watch`."""
    with tqdm(
        desc=label,
        total=updates,
        smoothing=0,  # so that the time left counts the validations
        miniters=1,
        mininterval=0.5 if sys.stderr.isatty() else 30,
        bar_format="{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} updates, {remaining} left{postfix}",
        dynamic_ncols=True,
    ) as bar:

        def show(is_validation: bool, values: dict[str, float]) -> None:
            if watch:
                watch(is_validation, values)
            if is_validation and "bleu" in values:
                bar.set_postfix_str(f"validation BLEU {values['bleu']:.1f}", refresh=False)
            reached = int(values["num_updates"])
            if not bar.n:  # the speed counts from here, since the run may have resumed
                bar.initial, bar.start_t = reached, time.time()
            elif pacer:  # the exact length is known only where the run trains
                share = bar.initial / updates + (time.time() - bar.start_t) / max(1, pacer.deadline - bar.start_t)
                bar.total = max(reached, min(pacer.most, round(reached / share)))
            bar.update(reached - bar.n)

        yield show
        bar.total = bar.n if pacer else updates
    if 0 < bar.n < bar.total:
        print(f"Training stopped at update {bar.n:,} of {updates:,}.")
