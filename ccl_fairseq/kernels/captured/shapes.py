"""A few fixed shapes for a run's batches: sentences lie end to end in a fixed number of rows."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Lengths = NDArray[np.int64]  # [sides, sentences]

# Attention costs the square of a row's width, and narrower rows come out less even.
_TARGETS_A_ROW = 256
# Attention's kernels want their masks aligned to this.
WIDTH_MULTIPLE = 8
# The planned shapes leave room for an eighth, since the stages can make a batch outgrow them all.
_PLANNED_SHAPES, _GROWTH = 7, 64


class Shapes:
    """Chooses the widths that pad these batches least. A batch's shape never depends on those before it."""

    def __init__(self, batches: Sequence[Lengths]) -> None:
        targets = np.median([lengths[1].sum() for lengths in batches])
        self.rows = 2 ** max(0, round(np.log2(targets / _TARGETS_A_ROW)))
        self.most_in_a_row = max(-(-lengths.shape[1] // self.rows) for lengths in batches)
        needs = np.array([self._needed_widths(lengths, self._deal(lengths)) for lengths in batches])
        areas = np.where((needs[:, None] <= needs).all(2), needs.sum(1), np.inf)  # [batch, shape]
        widths, padded = [needs.max(0)], np.full(len(needs), needs.max(0).sum())
        for _ in range(_PLANNED_SHAPES - 1):  # add the shape that saves the most
            best = np.minimum(padded[:, None], areas).sum(0).argmin()
            widths, padded = [*widths, needs[best]], np.minimum(padded, areas[:, best])
        self._widths = sorted(widths, key=sum)

    def __str__(self) -> str:
        return f"{self.rows} rows, of source+target widths {', '.join(sorted({f'{s}+{t}' for s, t in self._widths}))}"

    def fit(self, lengths: Lengths) -> tuple[Lengths, Lengths]:
        """Return the sentences of each row, with -1 for none, and each side's width."""
        needed = self._needed_widths(lengths, sentences := self._deal(lengths))
        grown = self._widths[-1] + _round_up(max(0, (needed - self._widths[-1]).max()), _GROWTH)
        return sentences, next(widths for widths in (*self._widths, grown) if (needed <= widths).all())

    def _deal(self, lengths: Lengths) -> Lengths:
        """Deal the sentences out to the rows, longest first and to and fro, which leaves the rows about even."""
        order = np.argsort(-lengths.sum(0), kind="stable")
        rounds = np.append(order, np.full(-len(order) % self.rows, -1)).reshape(-1, self.rows)
        rounds[1::2] = rounds[1::2, ::-1]
        return rounds.T

    def _needed_widths(self, lengths: Lengths, sentences: Lengths) -> Lengths:
        return _round_up((lengths[:, sentences] * (sentences >= 0)).sum(2).max(1), WIDTH_MULTIPLE)


def lay_out(sentences: Lengths, is_real: NDArray[np.bool_], width: int) -> tuple[Lengths, Lengths]:
    """Return, for each slot of the rows, its place in the flattened batch `is_real`, and its sentence or -1."""
    cells = np.arange(is_real.size).reshape(is_real.shape)[sentences]
    is_real_cell = is_real[sentences] & (sentences >= 0)[..., None]
    is_used = np.arange(width) < is_real_cell.sum((1, 2))[:, None]
    places = np.arange(is_used.size).reshape(is_used.shape) % is_real.size  # spread out, so no gradient piles up
    places[is_used] = cells[is_real_cell]
    return places, np.where(is_used, places // is_real.shape[1], -1)


def _round_up(value: Lengths | int, multiple: int) -> Lengths:
    return np.asarray(value + -value % multiple)
