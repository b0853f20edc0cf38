"""Translating together the lines that arrive while the model is busy, for a pipe and for the server."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any


class Batcher:
    """Calls `answer` in one of its `threads` with all the inputs that wait. It never waits for more to come."""

    def __init__(self, answer: Callable[[list[Any]], list[Any]], threads: int = 1) -> None:
        self._answer, self._workers, self._lock = answer, ThreadPoolExecutor(threads), threading.Lock()
        self._waiting: list[tuple[list[Any], Future[list[Any]]]] = []

    def submit(self, inputs: list[Any]) -> Future[list[Any]]:
        """Return the future answers to these inputs."""
        with self._lock:
            self._waiting.append((inputs, future := Future[list[Any]]()))
        self._workers.submit(self._answer_waiting)
        return future

    def _answer_waiting(self) -> None:
        with self._lock:
            jobs, self._waiting = self._waiting, []
        try:
            answers = iter(self._answer([each for inputs, _ in jobs for each in inputs]) if jobs else [])
        except Exception as error:
            for _, future in jobs:
                future.set_exception(error)
        else:
            for inputs, future in jobs:
                future.set_result([next(answers) for _ in inputs])
