"""Features by sentence: one array, with a row for each line of a split."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch

from ...errors import CCLError
from ..folder import rows_in_corpus
from .regions import LazyFile, Regions, finite

ARRAY_ENDINGS = (".npy", ".pth", ".pt")


def _map(path: Path) -> Any:
    """Memory-mapped, and with no pickled objects."""
    try:
        if path.suffix == ".npy":
            return np.lib.format.open_memmap(path, "r")
        array = torch.load(str(path), map_location="cpu", mmap=True, weights_only=True)
    except (ValueError, RuntimeError, EOFError, pickle.UnpicklingError):
        array = None
    if not isinstance(array, torch.Tensor):
        raise CCLError(
            f"{path} is damaged, or is not one array of numbers; write one with numpy.save, "
            "or with the torch.save of torch 1.6 or later."
        )
    return array.detach()


def _by_region(path: Path) -> Any:
    """[sentences, ..., width]"""
    array = _map(path)
    if array.ndim == 4 and array.shape[2] == array.shape[3]:  # a CNN's square maps, channels first
        return array.swapaxes(1, 2).swapaxes(2, 3)
    if array.ndim in (2, 3) or (array.ndim == 4 and array.shape[1] == array.shape[2]):
        return array
    raise CCLError(f"{path} has the shape {list(array.shape)}; give [sentences, regions, width] or [sentences, width].")


def array_width(path: Path) -> int:
    return int(_by_region(path).shape[-1])


class ArrayImages:
    second_view = "the same features, since an array has no boxes to mirror; ccl features --flip gives a true flip"

    def __init__(self, path: Path, data: Path, split: str, sentences: int) -> None:
        self._features = LazyFile(path, _by_region)
        rows, *grid, self.width = self._features.get().shape
        self.most_regions = int(np.prod(grid))
        lines, self._rows = rows_in_corpus(data, split, sentences)
        if rows != lines:
            raise CCLError(
                f"{path} has {rows:,} rows and {split} has {lines:,} lines; "
                "each split needs an array of its own, with a row for each line."
            )
        masks = (path.with_name(f"{path.stem}_mask{ending}") for ending in (path.suffix, *ARRAY_ENDINGS))
        self._padding = next((LazyFile(mask, _map) for mask in masks if mask.exists()), None)
        if self._padding and list(self._padding.get().shape) not in ([rows, *grid], [rows, self.most_regions]):
            raise CCLError(f"{self._padding.path} must have a value for each region in {path}.")

    def regions(self, sentence: int) -> Regions:
        row = self._rows[sentence]
        stored = self._features.get()[row]
        features = (stored.float().numpy() if torch.is_tensor(stored) else stored).reshape(-1, self.width)
        if self._padding:
            features = features[~np.asarray(self._padding.get()[row], bool).ravel()]
        features = finite(features, f"Row {row + 1} of {self._features.path}")
        return Regions(features, np.zeros((len(features), 4), np.float32))

    def flipped(self, sentence: int, plain: Regions) -> Regions:
        return plain

    def count_objects(self) -> None:
        return None
