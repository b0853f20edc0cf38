"""What users are meant to read: one kind of error, and notes on input that was passed over."""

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
    if find_spec("fairseq") is None:
        raise CCLError(
            "This command needs fairseq, which is not installed; "
            "install ccl-fairseq on Python 3.10 to 3.12, without CCL_WITHOUT_FAIRSEQ."
        ) from None


@functools.cache
def note(message: str) -> None:
    """Each message shows once, though a file is read several times."""
    print(f"ccl: note: {message}", file=sys.stderr)


def note_unused(owner: object, kind: str, names: Iterable[str]) -> None:
    """Such as "a.csv: the columns 'x', 'y' are not used." Nothing if there are no names."""
    shown = [quoted(name) for name in dict.fromkeys(names)]
    if len(shown) == 1:
        note(f"{owner}: the {kind} {shown[0]} is not used.")
    elif shown:
        more = f" and {len(shown) - 20:,} more" if shown[20:] else ""
        note(f"{owner}: the {kind}s {', '.join(shown[:20])}{more} are not used.")


def quoted(text: str) -> str:
    """A user's text in a message: short, and with no control character."""
    return repr(text if len(text) <= 60 else f"{text[:60]}...")
