"""Reading a user's own number for each line of their corpus, as --ccl-difficulty-file and --column take it."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from ..errors import CCLError, note, quoted
from ..files.lines import read_entries
from ..files.numerals import Numerals, as_number
from .prepared_folder import rows_in_corpus


def read_difficulties(path: Path, sentences: int, folder: Path | None) -> NDArray[np.float64]:
    """Return a score for each training sentence, skipping the lines that `ccl prepare` filtered out."""
    lines, rows = rows_in_corpus(folder, "train", sentences)
    scores = read_numbers(path, lines, "the training set" if lines == sentences else "the corpus given to ccl prepare")
    return scores if lines == sentences else scores[np.asarray(rows)]


def read_scaled_difficulties(path: Path, sentences: int, folder: Path | None = None) -> NDArray[np.float64]:
    """Return the scores divided by the largest, so that they fit in fp32. Eq. 3 and ranks ignore the scale."""
    scores = read_difficulties(path, sentences, folder)
    return scores / (scores.max() or 1)


def read_numbers(path: Path, lines: int, corpus: str, signed: bool = False) -> NDArray[np.float64]:
    """Return a file's numbers, which must be as many as the `lines` of what messages call `corpus`."""
    entries, first_line = [entry.rstrip(",; \t") for entry in read_entries(path)], 1
    if len(entries) == lines + 1 and re.match(r"[^\W\d]", entries[0].strip()) and as_number(entries[0]) is None:
        note(f"{path}: line 1, {quoted(entries.pop(0))}, is taken for a header.")
        first_line = 2
    if _is_numbered(entries):
        raise CCLError(f"{path} seems to start each line with its number and a comma; give the second column alone.")
    # A file of plain numbers, which may have millions, has nothing to settle.
    numerals = Numerals(entries if any("," in entry for entry in entries) else ())
    numbers = np.empty(len(entries))
    for index, entry in enumerate(entries):
        number = numerals.read(entry, place := f"{path}, line {index + first_line},")
        if number is None or not math.isfinite(number) or (number < 0 and not signed):
            kind = "finite number" if signed else "finite number that is not negative"
            raise CCLError(f"{place} holds {quoted(entry)}; each line must hold one {kind}, such as 2.5.")
        numbers[index] = number
    if len(numbers) != lines:
        raise CCLError(f"{path} has {len(numbers):,} numbers and {corpus} has {lines:,} lines; give one for each line.")
    return numbers


def _is_numbered(entries: list[str]) -> bool:
    """Return whether entries such as 1,7 and 2,4 start with their line numbers, and so hold no decimal commas."""
    starts = (all(entry.startswith(f"{line},") for line, entry in enumerate(entries, first)) for first in (0, 1))
    return len(entries) > 2 and any(starts)
