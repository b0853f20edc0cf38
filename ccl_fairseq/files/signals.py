"""Letting clean-up run when the process is told to stop."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_TERMINATING = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """SIGTERM and SIGHUP unwind the block as Ctrl-C does, unless the program already handles or ignores them."""
    received: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        received.append(number)
        if len(received) == 1:  # a second must not cut the clean-up short
            raise SystemExit(128 + number)

    try:
        with _handling([each for each in _TERMINATING if signal.getsignal(each) == signal.SIG_DFL], stop):
            yield
    finally:
        if received:  # also where a library has turned the exit into an error of its own
            raise SystemExit(128 + received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C, SIGTERM and SIGHUP wait until the block has ended."""
    received: list[int] = []
    restorable = [each for each in (signal.SIGINT, *_TERMINATING) if signal.getsignal(each) is not None]
    try:
        with _handling(restorable, lambda number, _frame: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
