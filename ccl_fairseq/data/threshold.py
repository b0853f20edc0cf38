"""Where to cut, with no labels. Misaligned pairs gain what the decoys do, so the decoys show how many there are."""

import numpy as np
from numpy.typing import NDArray

Gains = NDArray[np.float32]

LEAST_SEPARATION = 3.0  # just under this, three in ten of the removed pairs were good


def separation(gains: Gains, decoys: Gains) -> float:
    """How far a good pair is above the decoys, in their standard deviations.

    The upper quartile is a good pair even when half of the corpus is wrong.
    """
    return float((np.nanquantile(gains, 0.75) - np.nanmean(decoys)) / (np.nanstd(decoys) + 1e-6))


def can_judge(gains: Gains, decoys: Gains) -> bool:
    return separation(gains, decoys) >= LEAST_SEPARATION


def find_threshold(gains: Gains, decoys: Gains) -> float:
    """The one under which the misaligned pairs most outnumber the good ones, and so that makes the fewest errors."""
    gains, decoys = (np.sort(each[~np.isnan(each)]) for each in (gains, decoys))
    # Half of the misaligned pairs are under the decoys' median, and hardly any good one is.
    misaligned = 2 * np.searchsorted(gains, np.median(decoys))
    caught = misaligned * np.searchsorted(decoys, gains) / len(decoys)
    lost = np.arange(len(gains)) - caught
    return float(gains[np.argmax(caught - lost)])
