"""Checks on the data, made before the first update."""

import logging
from typing import Any

import numpy as np

from ..errors import CCLError

logger = logging.getLogger(__name__)

_LENGTH_SAMPLE = 500


def check_ids(dataset: Any) -> None:
    """The table has a row for each index, so a batch's ids must be indices of the whole dataset."""
    last = len(dataset) - 1
    ids = dataset.collater([dataset[last]]).get("id")
    if ids is None or ids.tolist() != [last]:
        raise CCLError(
            f'{type(dataset).__name__} does not give each sentence its index as sample["id"], so difficulties '
            "would land on the wrong sentences; train on a single split, or make the dataset report its own indices."
        )


def warn_of_unequal_lengths(train: Any, valid: Any) -> None:
    train_mean, valid_mean = _mean_target_length(train), _mean_target_length(valid)
    if abs(valid_mean - train_mean) > 0.1 * train_mean:
        logger.warning(
            "Targets have %.1f tokens on average in training and %.1f in validation, which alone makes a gap "
            "between summed CL losses; --ccl-reduction mean removes it.",
            train_mean,
            valid_mean,
        )


def _mean_target_length(dataset: Any) -> float:
    lengths = getattr(dataset, "tgt_sizes", None)
    if lengths is None:
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), _LENGTH_SAMPLE), dtype=int)
        lengths = [dataset.collater([dataset[index]])["ntokens"] for index in indices]
    return float(np.mean(lengths))
