"""The one error that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class CCLError(ValueError):
    """Bad input or settings. The message names the cause and says what to change."""


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the program with a CCLError's sentence: no traceback, and no crash.pt from fairseq."""
    try:
        yield
    except CCLError as error:
        raise SystemExit(f"ccl: error: {error}") from None
