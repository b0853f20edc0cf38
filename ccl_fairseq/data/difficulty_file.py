"""--ccl-difficulty-file: a user's own number for each line of their corpus."""

import math
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import CCLError
from ..files import as_number, read_entries
from .folder import rows_in_corpus


def read_difficulties(path: Path, sentences: int, folder: Path | None) -> NDArray[np.float64]:
    """One score for each training sentence. Lines that `ccl prepare` filtered out are skipped here too."""
    scores = np.fromiter((_score(line, path, number) for number, line in enumerate(read_entries(path), 1)), np.float64)
    lines, rows = rows_in_corpus(folder, "train", sentences)
    if len(scores) != lines:
        corpus = "the training set" if lines == sentences else "the corpus given to ccl prepare"
        raise CCLError(f"{path} has {len(scores):,} numbers and {corpus} has {lines:,} lines; give one for each line.")
    return scores if lines == sentences else scores[np.asarray(rows)]


def read_scaled_difficulties(path: Path, sentences: int, folder: Path | None = None) -> NDArray[np.float64]:
    """Eq. 3 and ranks are blind to scale, and a user's numbers may not fit in fp32."""
    scores = read_difficulties(path, sentences, folder)
    return scores / (scores.max() or 1)


def _score(line: str, path: Path, number: int) -> float:
    score = as_number(line)
    if score is None or not 0 <= score < math.inf:
        raise CCLError(
            f"{path}, line {number}, holds {line[:40]!r}; each line must hold one finite number that is not "
            "negative, such as 2.5, with no header."
        )
    return score
