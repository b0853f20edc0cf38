"""Checks on the data, made before the first update."""

from typing import Any

import numpy as np

from ..errors import CCLError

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


def mean_target_length(dataset: Any) -> float:
    lengths = getattr(dataset, "tgt_sizes", None)
    if lengths is None:
        indices = np.linspace(0, len(dataset) - 1, min(len(dataset), _LENGTH_SAMPLE), dtype=int)
        lengths = [dataset.collater([dataset[index]])["ntokens"] for index in indices]
    return float(np.mean(lengths))
