"""--image-features: which of the files serve a split.

MERGED: Features by sentence: one array, with a row for each line of a split.

MERGED: What made a set of image features. A model cannot read those of another maker, even at the same width.
"""

import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any

import h5py
import numpy as np
import torch

from ...errors import CCLError
from ...limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from ..folder import rows_in_corpus
from ..provenance import refuse
from .hdf5 import HDF5Images, hdf5_width, open_hdf5
from .names import image_list
from .regions import LazyFile, Regions, SplitImages, finite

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


_HDF5_ENDINGS = (".h5", ".hdf5")


class FeatureFiles:
    """A folder stands for the feature files in it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if missing := [path for path in paths if not path.exists()]:
            raise CCLError(f"--image-features {missing[0]} does not exist; join several paths with a colon.")
        files = [file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]
        self._by_image = [file for file in files if file.suffix in _HDF5_ENDINGS]
        self._arrays = [file for file in files if file.suffix in ARRAY_ENDINGS and not file.stem.endswith("_mask")]
        strangers = [path for path in paths if path.is_file() and path not in self._by_image + self._arrays]
        if self._by_image and self._arrays:
            raise CCLError(f"{self._by_image[0]} and {self._arrays[0]} are features of two kinds; give only one kind.")
        if strangers or not self._by_image + self._arrays:
            raise CCLError("--image-features takes either HDF5 files (.h5) or arrays (.npy, .pth), or their folder.")
        self._is_one_file = len(paths) == 1 and paths[0].is_file()
        self._served: str | None = None
        self.width = hdf5_width(self._by_image[0]) if self._by_image else array_width(self._arrays[0])
        if self.width > MAX_FEATURE_WIDTH:
            first = (self._by_image + self._arrays)[0]
            raise CCLError(f"The features in {first} are {self.width:,} wide; the limit is {MAX_FEATURE_WIDTH:,}.")

    def open_split(self, data: Path, split: str, sentences: int) -> SplitImages:
        images: SplitImages = (
            HDF5Images(self._by_image, image_list(data, split), sentences)
            if self._by_image
            else ArrayImages(self._array_for(split), data, split, sentences)
        )
        if images.width != self.width:
            raise CCLError(f"The features of {split} are {images.width} wide and others {self.width}; use one kind.")
        if images.most_regions > MAX_REGIONS:
            raise CCLError(f"An image in {split} has {images.most_regions:,} regions; the limit is {MAX_REGIONS:,}.")
        return images

    def _array_for(self, split: str) -> Path:
        if self._is_one_file and self._served in (None, split):  # as in decoding: its name does not matter
            self._served = split
            return self._arrays[0]
        named = [path for path in self._arrays if path.stem == split]
        if len(named) != 1 or self._is_one_file:
            raise CCLError(
                f"Each split needs one array of its own, called {split}.npy or {split}.pth for this one; "
                "give --image-features their folder."
            )
        return named[0]


def kind_of_features(paths: Iterable[Path]) -> str:
    """In words. Each path is a file of features, or a folder of them."""
    files = (file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path]))
    kinds = {_kind(file) for file in files if file.suffix in (".h5", ".hdf5")} or {"features without boxes"}
    named = " and ".join(sorted(kinds))
    if len(kinds) > 1:
        refuse("features", f"--image-features mixes {named}", "give one kind")
    return named


def _kind(path: Path) -> str:
    with open_hdf5(path) as file:
        if "model" in file.attrs and "regions" in file.attrs:  # ccl features wrote it
            # By its last name, so that a model is the same from the hub and from a folder.
            return f"{file.attrs['regions']} regions from {PurePath(str(file.attrs['model'])).name}"
        first = next(iter(file.values()), None)
        return f"features {'with' if isinstance(first, h5py.Group) and 'boxes' in first else 'without'} boxes"
