"""Letting clean-up run when the process is told to stop."""

import signal
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

_TERMINATING = (signal.SIGTERM, signal.SIGHUP)


@contextmanager
def exit_on_termination() -> Iterator[None]:
    """Make SIGTERM and SIGHUP unwind the block as Ctrl-C does, unless the program already handles or ignores them."""
    received: list[int] = []

    def stop(number: int, _frame: Any) -> None:
        if not received:
            received.append(number)
            # A bare `except`, a finaliser or a hook of fork can swallow the exit, so a timer raises it again.
            signal.signal(signal.SIGALRM, stop)
            signal.setitimer(signal.ITIMER_REAL, 0.1, 0.1)
        handled = sys.exc_info()[1]
        while handled is not None and not isinstance(handled, SystemExit):
            handled = handled.__context__
        if handled is None:  # otherwise the clean-up is running, and must not be cut short
            raise SystemExit(128 + received[0])

    try:
        with _catching_signals([each for each in _TERMINATING if signal.getsignal(each) == signal.SIG_DFL], stop):
            yield
    finally:
        if received:  # also where a library has turned the exit into an error of its own
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise SystemExit(128 + received[0])


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Delay Ctrl-C, SIGTERM and SIGHUP until the block has ended."""
    received: list[int] = []
    restorable = [each for each in (signal.SIGINT, signal.SIGALRM, *_TERMINATING) if signal.getsignal(each) is not None]
    try:
        with _catching_signals(restorable, lambda number, _frame: received.append(number)):
            yield
    finally:
        for number in received:
            signal.raise_signal(number)


@contextmanager
def _catching_signals(numbers: Iterable[int], handler: Callable[[int, Any], None]) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()  # no other may set a handler
    earlier = {number: signal.signal(number, handler) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, previous in earlier.items():
            signal.signal(number, previous)
