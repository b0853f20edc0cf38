"""A user's own number for each line of their corpus, as --ccl-difficulty-file and --column take it."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import CCLError
from ..files import as_number, read_entries
from .folder import rows_in_corpus


def read_difficulties(path: Path, sentences: int, folder: Path | None) -> NDArray[np.float64]:
    """One score for each training sentence. Lines that `ccl prepare` filtered out are skipped here too."""
    lines, rows = rows_in_corpus(folder, "train", sentences)
    scores = read_numbers(path, lines, "the training set" if lines == sentences else "the corpus given to ccl prepare")
    return scores if lines == sentences else scores[np.asarray(rows)]


def read_scaled_difficulties(path: Path, sentences: int, folder: Path | None = None) -> NDArray[np.float64]:
    """Eq. 3 and ranks are blind to scale, and a user's numbers may not fit in fp32."""
    scores = read_difficulties(path, sentences, folder)
    return scores / (scores.max() or 1)


def read_numbers(path: Path, lines: int, corpus: str, signed: bool = False) -> NDArray[np.float64]:
    entries = enumerate(read_entries(path), 1)
    numbers = np.fromiter((_number(line, path, place, signed) for place, line in entries), np.float64)
    if len(numbers) != lines:
        raise CCLError(f"{path} has {len(numbers):,} numbers and {corpus} has {lines:,} lines; give one for each line.")
    return numbers


def _number(line: str, path: Path, place: int, signed: bool) -> float:
    number = as_number(line)
    if number is None or not math.isfinite(number) or (number < 0 and not signed):
        raise CCLError(
            f"{path}, line {place}, holds {line[:40]!r}; each line must hold one finite number"
            f"{'' if signed else ' that is not negative'}, such as 2.5, with no header."
        )
    return number
