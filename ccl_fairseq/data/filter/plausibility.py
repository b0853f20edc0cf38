"""How well a pair's sides predict each other, by a table of word translations that the other pairs have taught.

A pair's *gain* is the nats by which a token becomes likelier once the other side is known. A misaligned pair gains
about 0, however rare or plain its words are. *Decoys* are pairs that are misaligned on purpose.
"""

import numpy as np

from ..alignment import UNLINKED, Array, Sentences, grid_cells, select, split_pairs

CELLS_AT_ONCE = 8_000_000  # each part of a larger corpus has a table of its own, which bounds the memory
_ROUNDS = 4
_UNEXPLAINED = 0.2  # the share of a right pair's tokens that the other side does not predict
_PAIRS_TO_A_DECOY = 8
_LEAST_SEPARATION = 3.0  # just under this, three in ten of the removed pairs were good


class WordTable:
    """IBM Model 1 in both directions, as in `alignment`, for token ids below `types`.

    `gains` holds the gain of each pair that taught it. No pair is explained by its own counts.
    """

    def __init__(self, source: Sentences, target: Sentences, types: int) -> None:
        self._types = types
        grid = rows, columns, _ = grid_cells(source[1], target[1])
        givens = source[0][rows], target[0][columns]
        self._entries, entry = np.unique(givens[0].astype(np.int64) * types + givens[1], return_inverse=True)
        pair = np.repeat(np.arange(len(source[1])), source[1] * target[1])
        own_entry = np.unique(pair * len(entry) + entry, return_inverse=True)[1]
        self._totals: list[Array] = [np.zeros(types)] * 2
        self.gains, links = self._explain(source, target, grid, np.ones(len(entry)))
        for _ in range(_ROUNDS):
            self._counts = np.bincount(entry, links)
            self._totals = [np.bincount(given, links, types) for given in givens]
            others = np.maximum(self._counts[entry] - np.bincount(own_entry, links)[own_entry], 0)
            self.gains, links = self._explain(source, target, grid, others)

    def gains_of(self, source: Sentences, target: Sentences) -> Array:
        """Return the gains of pairs that the table has not seen."""
        from scipy.sparse import csr_array  # training needs no SciPy

        grid = rows, columns, _ = grid_cells(source[1], target[1])
        table = csr_array((self._counts, np.divmod(self._entries, self._types)), (self._types, self._types))
        return self._explain(source, target, grid, table[source[0][rows], target[0][columns]])[0]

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


def pair_gains(source: Sentences, target: Sentences) -> Array:
    """Return each pair's gain: the nats by which one side makes the other's tokens likelier. NaN if one is empty."""
    gains = np.empty(len(source[1]))
    for pairs in split_pairs(source[1], target[1], CELLS_AT_ONCE):
        gains[pairs] = _fit_table_and_get_gains(select(source, pairs), select(target, pairs))
    return gains


def decoy_gains(source: Sentences, target: Sentences) -> Array:
    """Return the gains of pairs that are misaligned on purpose. They train the table too, as real wrong pairs do."""
    pairs = split_pairs(source[1], target[1], CELLS_AT_ONCE)[0]
    donors, spoiled = pairs.copy(), slice(None, None, _PAIRS_TO_A_DECOY)
    donors[spoiled] = np.roll(pairs[spoiled], len(pairs[spoiled]) // 2)
    return _fit_table_and_get_gains(select(source, pairs), select(target, donors))[spoiled]


def _fit_table_and_get_gains(source: Sentences, target: Sentences) -> Array:
    types = 1 + int(max(source[0].max(initial=0), target[0].max(initial=0)))
    return WordTable(source, target, types).gains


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
