"""Choosing the length penalty on the validation set. A small model's translations are often a tenth too short."""

import io
import statistics
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from typing import Any

from ..model_folder import ModelFolder
from .choices import Choices
from .scoring import only, score_model
from .splits import Splits
from .table import LENGTH_PENALTIES


def with_length_penalty(folder: ModelFolder, splits: Splits, choices: Any) -> Any:
    """The one with the best sum of BLEU and chrF. chrF alone would favour translations that are too long."""
    if not isinstance(choices, Choices) or choices.length_penalty is not None or choices.beam == 1:
        return choices

    def merit(penalty: float) -> float:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):  # the final scoring gives the same notes
            scores = score_model(folder, only(splits, "valid"), replace(choices, length_penalty=penalty))
        return statistics.mean(each["valid"]["bleu"] + each["valid"]["chrf"] for each in scores.values())

    penalty = max(LENGTH_PENALTIES, key=merit)
    print(f"Chose --length-penalty {penalty:g} on the validation set.")
    return replace(choices, length_penalty=penalty)
