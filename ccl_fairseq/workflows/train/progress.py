"""Following a run as it trains."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from ...core.pacer import Pacer

LOG = "train.log"
_FORMAT = "{desc} {percentage:3.0f}%|{bar}| {n:,}/{total:,} updates, {remaining} left{postfix}"
_LOOK: dict[str, Any] = {"bar_format": _FORMAT, "dynamic_ncols": True, "miniters": 1}
Watcher = Callable[[bool, dict[str, float]], None]  # gets whether a logged entry is a validation's, and its numbers


@contextmanager
def progress_bar(
    label: str, updates: int, pacer: Pacer | None = None, watch: Watcher | None = None
) -> Iterator[Watcher]:
    """Yield a watcher that shows a run's updates and validation BLEU, and passes each entry on to `watch`."""
    bar = None  # drawn at the first entry, which tells where a resumed run has come to

    def show(is_validation: bool, values: dict[str, float]) -> None:
        nonlocal bar
        if watch:
            watch(is_validation, values)
        reached, interval = int(values["num_updates"]), 0.5 if sys.stderr.isatty() else 30
        if bar is None:  # without smoothing, the time left counts the validations
            bar = tqdm(desc=label, total=updates, initial=reached, mininterval=interval, smoothing=0, **_LOOK)
        elif pacer:  # the exact length is known only where the run trains
            share = bar.initial / updates + (time.time() - bar.start_t) / max(1, pacer.deadline - bar.start_t)
            bar.total = max(reached, min(pacer.most, round(reached / share)), 1)
        if is_validation and "bleu" in values:
            bar.set_postfix_str(f"validation BLEU {values['bleu']:.1f}", refresh=False)
        bar.update(reached - bar.n)

    try:
        yield show
        if bar is not None and pacer:
            bar.total = bar.n
    finally:
        if bar is not None:
            bar.close()
