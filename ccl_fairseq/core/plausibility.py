"""Leaving out the pairs whose source tells the model next to nothing about their target."""

import logging
from collections.abc import Iterable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

logger = logging.getLogger(__name__)

# Shares of the run. Early, before a wrong pair is learned by heart; and again, so that a right one can come back.
CHECKS = (0.08, 0.15, 0.25, 0.4, 0.6)
# A pair stays if it gains this share of what a good pair does.
LEAST_GAIN = 0.25
# A model whose good pairs gain fewer nats a token does not read its sources yet, and cannot judge.
_READS_SOURCES = 0.5


class Sieve:
    """A pair's *gain* is how much lower its target's NLL is, for each token, under its own source than another's.

    A misaligned pair gains about 0, however rare or plain its words are. Its NLL alone would not tell.
    """

    def __init__(self, size: int, updates: int, device: torch.device, saved: dict[str, Any] | None = None) -> None:
        self._due = {max(1, round(share * updates)) for share in CHECKS}
        self.gains = torch.full((size,), torch.nan, device=device) if saved is None else saved["gains"].to(device)
        self.kept = self._judge()

    def is_due(self, num_updates: int) -> bool:
        return num_updates in self._due

    def update(self, gains: Iterable[tuple[Tensor, Tensor]], group: "dist.ProcessGroup | None") -> None:
        """From the ids and gains of this rank's batches."""
        table = torch.full_like(self.gains, -torch.inf)
        for ids, values in gains:
            table[ids] = values.float().where(values.isfinite(), -torch.inf)
        if group is not None:
            dist.all_reduce(table, dist.ReduceOp.MAX, group)
        self.gains = table.where(table.isfinite(), torch.nan)
        self.kept = self._judge()
        logger.info("%d of %d pairs are left out as implausible.", int((~self.kept).sum()), len(self.kept))

    def state_dict(self) -> dict[str, Any]:
        return {"gains": self.gains, "kept": self.kept}

    def _judge(self) -> Tensor:
        known = self.gains[~self.gains.isnan()]
        # The upper quartile is a good pair even when half the corpus is wrong.
        good = float(known.kthvalue(1 + 3 * (len(known) - 1) // 4).values) if len(known) else 0.0
        return ~(self.gains < LEAST_GAIN * good) | (good < _READS_SOURCES)
