"""Choosing how to search, on the validation set. A small model repeats itself, and ends a tenth too soon."""

import functools
import io
import statistics
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

from ..model_folder import ModelFolder
from .choices import Choices
from .scoring import only, score_model
from .splits import Splits
from .table import LEAST_GAIN_OF_NO_REPEAT, LENGTH_PENALTIES, NO_REPEATS, PENALTY_AT_FIRST


def with_search_settings(folder: ModelFolder, splits: Splits, choices: Any) -> Any:
    """Those with the best sum of BLEU and chrF. chrF alone would favour translations that are too long."""
    if not isinstance(choices, Choices):
        return choices

    @functools.cache
    def merit(penalty: float, no_repeat: int) -> float:
        tried = replace(choices, length_penalty=penalty, no_repeat=no_repeat)
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the final scoring gives the same notes
            scores = score_model(folder, only(splits, "valid"), tried)
        return statistics.mean(each["valid"]["bleu"] + each["valid"]["chrf"] for each in scores.values())

    penalty, no_repeat = choices.length_penalty, choices.no_repeat
    if no_repeat is None:
        first = PENALTY_AT_FIRST if penalty is None else penalty
        no_repeat = max(NO_REPEATS, key=lambda size: merit(first, size) - LEAST_GAIN_OF_NO_REPEAT * bool(size))
        print(f"Chose --no-repeat {no_repeat} on the validation set.")
    if penalty is None and choices.beam > 1:
        penalty = max(LENGTH_PENALTIES, key=lambda each: merit(each, no_repeat))
        print(f"Chose --length-penalty {penalty:g} on the validation set.")
    return replace(choices, length_penalty=penalty, no_repeat=no_repeat)


def searches_to_choose(choices: Choices) -> int:
    """At most how often the validation set is translated for that."""
    return len(NO_REPEATS) * (choices.no_repeat is None) + len(LENGTH_PENALTIES) * (choices.length_penalty is None)
