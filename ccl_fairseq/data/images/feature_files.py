"""--image-features: which of the files serve a split."""

from collections.abc import Sequence
from pathlib import Path

from ...errors import CCLError
from ...limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from .arrays import ARRAY_ENDINGS, ArrayImages, array_width
from .hdf5 import HDF5Images, hdf5_width
from .names import image_list
from .regions import SplitImages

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
