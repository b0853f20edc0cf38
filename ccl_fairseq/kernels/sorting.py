"""Sorting the table of scores on a CPU, where numpy is many times faster than torch and makes no indices."""

import numpy as np
import torch
from torch import Tensor

from ..core.difficulty import Sorter


class FastSorter(Sorter):
    def ascending(self, values: Tensor) -> Tensor:
        return torch.from_numpy(np.sort(values.numpy())) if values.is_cpu else super().ascending(values)

    def order(self, values: Tensor) -> Tensor:
        return torch.from_numpy(values.numpy().argsort()) if values.is_cpu else super().order(values)
