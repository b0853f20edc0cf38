"""How well a pair's sides predict each other, by a table of word translations that the other pairs have taught.

A pair's *gain* is the nats by which a token becomes likelier once the other side is known. A misaligned pair gains
about 0, however rare or plain its words are. *Decoys* are pairs that are misaligned on purpose.
"""

import numpy as np

from ..alignment import UNLINKED, Array, Sentences, cells, in_parts, picked

CELLS_AT_ONCE = 8_000_000  # each part of a larger corpus has a table of its own, which bounds the memory
_ROUNDS = 4
_UNEXPLAINED = 0.2  # the share of a right pair's tokens that the other side does not predict
_PAIRS_TO_A_DECOY = 8
_LEAST_SEPARATION = 3.0  # just under this, three in ten of the removed pairs were good


class WordTable:
    """IBM Model 1 in both directions, as in `alignment`, in which no pair is explained by its own group's counts.

    `groups` numbers each pair's group, and token ids are below `types`. `gains` holds each pair's gain.
    """

    def __init__(self, source: Sentences, target: Sentences, groups: Array, types: int) -> None:
        self._types = types
        grid = rows, columns, _ = cells(source[1], target[1])
        givens = source[0][rows], target[0][columns]
        self._entries, entry = np.unique(givens[0].astype(np.int64) * types + givens[1], return_inverse=True)
        own_keys = np.repeat(groups, source[1] * target[1]) * len(self._entries) + entry
        self._own_entries, own_entry = np.unique(own_keys, return_inverse=True)
        self._totals: list[Array] = [np.zeros(types)] * 2
        self.gains, links = self._explain(source, target, grid, np.ones(len(entry)))
        for _ in range(_ROUNDS):
            self._totals = [np.bincount(given, links, types) for given in givens]
            self._counts, self._own_counts = np.bincount(entry, links), np.bincount(own_entry, links)
            others = np.maximum(self._counts[entry] - self._own_counts[own_entry], 0)
            self.gains, links = self._explain(source, target, grid, others)

    def gains_of(self, source: Sentences, target: Sentences, groups: tuple[Array, Array]) -> Array:
        """Return the gains of other pairs, without the counts of the groups that their two sides come from."""
        grid = rows, columns, _ = cells(source[1], target[1])
        entry, is_known = _find(self._entries, source[0][rows].astype(np.int64) * self._types + target[0][columns])
        counts = self._counts[entry]
        for group in (groups[0], np.where(groups[1] == groups[0], -1, groups[1])):
            own, is_own = _find(self._own_entries, np.repeat(group, source[1] * target[1]) * len(self._entries) + entry)
            counts -= self._own_counts[own] * is_own
        return self._explain(source, target, grid, np.maximum(counts, 0) * is_known)[0]

    def _explain(
        self, source: Sentences, target: Sentences, grid: tuple[Array, Array, Array], counts: Array
    ) -> tuple[Array, Array]:
        """Return each pair's gain, and the chance that each cell of the grid is a link, given the cells' counts."""
        (rows, columns, prior), pairs = grid, len(source[1])
        gains, chances = np.zeros(pairs), np.ones(len(counts))
        # Each direction has the side that it explains, that side's token in each cell, and the other side's total.
        for (tokens, lengths), token, total in (
            (target, columns, self._totals[0][source[0]][rows]),
            (source, rows, self._totals[1][target[0]][columns]),
        ):
            alone = np.bincount(tokens)[tokens] / len(tokens)
            weights = (counts + alone[token]) / (total + 1) * prior / np.bincount(token, prior)[token]
            predicted = np.bincount(token, weights, len(tokens))
            chances *= weights / (predicted + UNLINKED)[token]
            of_tokens = np.log((1 - _UNEXPLAINED) * predicted / alone + _UNEXPLAINED)
            gains += np.bincount(np.repeat(np.arange(pairs), lengths), of_tokens, pairs) / np.maximum(lengths, 1) / 2
        return np.where(source[1] * target[1] > 0, gains, np.nan), np.sqrt(chances)


def _find(keys: Array, wanted: Array) -> tuple[Array, Array]:
    """Return where each wanted value is among the sorted keys, and whether it is there at all."""
    places = np.minimum(keys.searchsorted(wanted), len(keys) - 1)
    return places, keys[places] == wanted


def pair_gains(source: Sentences, target: Sentences) -> Array:
    """Return each pair's gain, or NaN if it has an empty side."""
    gains = np.empty(len(source[1]))
    for pairs in in_parts(source[1], target[1], CELLS_AT_ONCE):
        gains[pairs] = _own_gains(picked(source, pairs), picked(target, pairs))
    return gains


def decoy_gains(source: Sentences, target: Sentences) -> Array:
    """Return the gains of decoys. They teach the table too, as the corpus's own wrong pairs do."""
    pairs = in_parts(source[1], target[1], CELLS_AT_ONCE)[0]
    donors, spoiled = pairs.copy(), slice(None, None, _PAIRS_TO_A_DECOY)
    donors[spoiled] = np.roll(pairs[spoiled], len(pairs[spoiled]) // 2)
    return _own_gains(picked(source, pairs), picked(target, donors))[spoiled]


def _own_gains(source: Sentences, target: Sentences) -> Array:
    types = 1 + int(max(source[0].max(initial=0), target[0].max(initial=0)))
    return WordTable(source, target, np.arange(len(source[1])), types).gains


def can_judge(gains: Array, decoys: Array) -> bool:
    """Return whether good pairs gain clearly more than decoys. The upper quartile is good even if half are wrong."""
    return bool((np.nanquantile(gains, 0.75) - np.nanmean(decoys)) / (np.nanstd(decoys) + 1e-6) >= _LEAST_SEPARATION)


def find_threshold(gains: Array, decoys: Array) -> float:
    """Return the gain under which misaligned pairs most outnumber good ones, which makes the fewest errors."""
    gains, decoys = (np.sort(each[~np.isnan(each)]) for each in (gains, decoys))
    # Half of the misaligned pairs are under the decoys' median, and hardly any good one is.
    misaligned = 2 * np.searchsorted(gains, np.median(decoys))
    caught = misaligned * np.searchsorted(decoys, gains) / len(decoys)
    lost = np.arange(len(gains)) - caught
    return float(gains[np.argmax(caught - lost)])
