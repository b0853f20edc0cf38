"""Messages for users: the one kind of error, and notes on input that was not used."""

import functools
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec


class CCLError(ValueError):
    """Bad input or settings. The message names the cause and says what to change.

    Example:
        >>> isinstance(CCLError("--ccl-duration must be at least 1."), ValueError)
        True
    """


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End the program with a CCLError's sentence: no traceback, and no crash.pt from fairseq."""
    try:
        yield
    except CCLError as error:
        raise SystemExit(f"ccl: error: {error}") from None


def require_fairseq() -> None:
    """Raise CCLError unless fairseq is installed."""
    if find_spec("fairseq") is None:
        raise CCLError(
            "This command needs fairseq, which is not installed. pip installs it with ccl-fairseq under Python 3.10 "
            "(after: pip install pip==24.0), and on x86-64 Linux under 3.11 and 3.12 too, "
            "unless CCL_WITHOUT_FAIRSEQ is set."
        ) from None


@functools.cache
def note(message: str) -> None:
    """Print a note on standard error. Each message shows once, though a file is read several times."""
    print(f"ccl: note: {message}", file=sys.stderr)


def note_unused(owner: object, kind: str, names: Iterable[str]) -> None:
    """Print a note such as "a.csv: the columns 'x', 'y' are not used.", if there are any names."""
    shown = [quoted(name) for name in dict.fromkeys(names)]
    if len(shown) == 1:
        note(f"{owner}: the {kind} {shown[0]} is not used.")
    elif shown:
        more = f" and {len(shown) - 20:,} more" if shown[20:] else ""
        note(f"{owner}: the {kind}s {', '.join(shown[:20])}{more} are not used.")


def quoted(text: str) -> str:
    """Quote a user's text for a message, shortened and with its control characters escaped."""
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
