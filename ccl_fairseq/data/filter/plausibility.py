"""How well a pair's words predict each other, by a table of translations that the other pairs have taught.

A pair's *gain* is the nats by which a token becomes likelier once the other side is known. A misaligned pair gains
about 0, however rare or plain its words are.

MERGED: Where to cut, with no labels. Misaligned pairs gain what the decoys do, so the decoys show how many there are.
"""

import numpy as np
from numpy.typing import NDArray

from ..alignment import UNLINKED, Array, Sentences, cells, in_parts, picked

_ROUNDS = 5
_UNEXPLAINED = 0.2  # the share of a right pair's tokens that the other side does not predict
_CELLS_AT_ONCE = 8_000_000  # the parts of a larger corpus are judged each by itself, which bounds the memory
_PAIRS_TO_A_DECOY = 8


def pair_gains(source: Sentences, target: Sentences) -> Array:
    """NaN if a side is empty."""
    gains = np.empty(len(source[1]))
    for pairs in in_parts(source[1], target[1], _CELLS_AT_ONCE):
        gains[pairs] = _gains(picked(source, pairs), picked(target, pairs))
    return gains


def decoy_gains(source: Sentences, target: Sentences) -> Array:
    """Of pairs that are misaligned on purpose. They teach the table too, as the corpus's own wrong pairs do."""
    pairs = in_parts(source[1], target[1], _CELLS_AT_ONCE)[0]
    donors, spoiled = pairs.copy(), slice(None, None, _PAIRS_TO_A_DECOY)
    donors[spoiled] = np.roll(pairs[spoiled], len(pairs[spoiled]) // 2)
    return _gains(picked(source, pairs), picked(target, donors))[spoiled]


def _gains(source: Sentences, target: Sentences) -> Array:
    """IBM Model 1 in both directions, as in `alignment`, but no pair is explained by its own counts."""
    rows, columns, prior = cells(source[1], target[1])
    count, types = len(source[1]), int(target[0].max(initial=0)) + 1
    entry = np.unique(source[0][rows].astype(np.int64) * types + target[0][columns], return_inverse=True)[1]
    pair = np.repeat(np.arange(count), source[1] * target[1])
    own_entry = np.unique(pair * len(entry) + entry, return_inverse=True)[1]
    # Each direction has the side that it explains, and for each cell that side's token and the other side's type.
    directions = [(target, columns, source[0][rows]), (source, rows, target[0][columns])]
    links, others = np.zeros(len(entry)), np.ones(len(entry))
    for _ in range(_ROUNDS):
        gains, chances = np.zeros(count), np.ones(len(entry))
        for (tokens, lengths), token, given in directions:
            alone = np.bincount(tokens)[tokens] / len(tokens)
            table = (others + alone[token]) / (np.bincount(given, links)[given] + 1)
            weights = table * prior / np.bincount(token, prior)[token]
            predicted = np.bincount(token, weights, len(tokens))
            chances *= weights / (predicted + UNLINKED)[token]
            of_tokens = np.log((1 - _UNEXPLAINED) * predicted / alone + _UNEXPLAINED)
            gains += np.bincount(np.repeat(np.arange(count), lengths), of_tokens, count) / np.maximum(lengths, 1) / 2
        links = np.sqrt(chances)
        others = np.maximum(np.bincount(entry, links)[entry] - np.bincount(own_entry, links)[own_entry], 0)
    return np.where(source[1] * target[1] > 0, gains, np.nan)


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
