"""Reading --image-features: HDF5 files with a group for each image, or arrays with a row for each line."""

import os
import pickle
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path, PurePath
from typing import Any

import h5py
import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import CCLError, note_unused, quoted
from ...files.field_names import bare
from ...files.records import check_format
from ...limits import MAX_FEATURE_WIDTH, MAX_REGIONS
from ..prepared_folder import rows_in_corpus
from ..provenance import refuse
from .image_lists import check_ids_are_distinct, image_id, image_list, read_image_names
from .regions import Regions, SplitImages

HDF5_ENDINGS, _ARRAY_ENDINGS = (".h5", ".hdf5"), (".npy", ".pth", ".pt")
FORMAT, FORMAT_KEY = 1, "ccl_format"
FLIPPED = "flipped_features"
# VL-T5's files hold 36 detections for every image, so only the confident ones tell images apart.
_CONFIDENT = 0.5
_KEYS = ("features", FLIPPED, "boxes", "img_w", "img_h", "obj_conf")
_LOOKALIKES = {"boxes": ("box", "bbox", "bboxes", "boundingboxes"), FLIPPED: ("flipped", "featuresflipped")}


class _LazyFile:
    """A file that is opened once in each process, since a handle survives neither a fork nor pickling."""

    def __init__(self, path: Path, opener: Callable[[Path], Any]) -> None:
        self.path, self._opener, self._by_process = path, opener, dict[int, Any]()

    def get(self) -> Any:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._opener(self.path)
        return self._by_process[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_process": {}}


def _as_finite(values: Any, place: str) -> NDArray[np.float32]:
    """Return a float32 copy of the values. Refuse NaN and infinity, naming `place`."""
    if not np.isfinite(copy := np.array(values, np.float32)).all():
        raise CCLError(f"{place} holds NaN or infinity; extract those features again.")
    return copy


def _open_hdf5(path: Path) -> h5py.File:
    try:
        file = h5py.File(path, locking=False)  # network file systems often have no locks
    except OSError as error:
        raise CCLError(f"{path} is damaged or is not an HDF5 file: {error}.") from None
    check_format(path, file.attrs.get(FORMAT_KEY, FORMAT), FORMAT)
    return file


def _hdf5_width(path: Path) -> int:
    """Return the width of the first image's features. Refuse a misspelled key there, and note the other unused ones."""
    with _open_hdf5(path) as file:
        if (first := next(iter(file.values()), None)) is None:
            raise CCLError(f"{path} holds no image.")
        width, keys = _feature_shape(first)[1], list(first)
    others = [key for key in keys if key not in _KEYS]
    for ours in (key for key in _KEYS if key not in keys):
        if alike := [key for key in others if bare(key) in (bare(ours), *_LOOKALIKES.get(ours, ()))]:
            raise CCLError(f"The images in {path} have the key {quoted(alike[0])}; call it {ours}, or remove it.")
    note_unused(path, "key", others)
    return width


def _feature_shape(group: Any) -> tuple[int, int]:
    """Return an image's number of regions and their width, after checking its group's layout."""
    shape: Sequence[int] = group["features"].shape if isinstance(group, h5py.Group) and "features" in group else ()
    if len(shape) != 2 or not all(shape):
        raise CCLError(
            f"{group.file.filename} must hold a group for each image, with features of shape [regions, width], "
            f"and {group.name} is none."
        )
    if "boxes" in group and (group["boxes"].shape != (shape[0], 4) or not {"img_w", "img_h"} <= group.keys()):
        raise CCLError(f"{group.name} in {group.file.filename} must have a box for each region, img_w and img_h.")
    return shape[0], shape[1]


def _files_by_image(paths: Sequence[Path], ids: list[str]) -> dict[str, _LazyFile]:
    """Return the file that holds each image. Refuse two files that disagree about one."""
    files: dict[str, _LazyFile] = {}
    for file in (_LazyFile(path, _open_hdf5) for path in paths):
        for name in sorted(file.get().keys() & ids):
            first = files.setdefault(name, file)
            if first is not file and not np.array_equal(*(each.get()[name].get("features") for each in (first, file))):
                raise CCLError(
                    f"{first.path} and {file.path} hold different features for {name}; "
                    "give each image a name of its own, or leave one of the files out."
                )
    return files


class HDF5Images(SplitImages):
    """A split's features from VL-T5's HDF5 files, or from ours, which may add the mirrored image's."""

    def __init__(self, paths: Sequence[Path], names: Path, sentences: int) -> None:
        if not names.is_file():
            raise CCLError(
                f"{names} is missing, so its sentences have no images; put PREFIX.images, with an image's name on "
                "each line, beside the text and run ccl prepare again."
            )
        check_ids_are_distinct(names.parent)
        self._ids = list(map(image_id, read_image_names(names, sentences)))
        self._files = _files_by_image(paths, self._ids)
        if missing := [line for line, name in enumerate(self._ids) if name not in self._files]:
            raise CCLError(
                f"{len(missing):,} of the sentences in {names} have no features in {', '.join(map(str, paths))}; "
                f"the first is line {missing[0] + 1}, {self._ids[missing[0]]}. Run ccl features on those images too."
            )
        self.most_regions, kinds = 0, set()
        for group in map(self._hdf5_group_of_image, self._files):
            regions, width = _feature_shape(group)
            self.most_regions = max(self.most_regions, regions)
            kinds.add((width, "boxes" in group, FLIPPED in group))
        if len(kinds) > 1:
            raise CCLError(f"The images in {names} differ in their features' width, boxes or --flip; make them alike.")
        self.width, self._has_boxes, self._has_flipped = kinds.pop()
        if self._has_flipped:
            self.second_view = "the mirrored image's own features"
        elif self._has_boxes:
            self.second_view = "the same features with mirrored boxes; ccl features --flip gives a true flip"

    def _hdf5_group_of_image(self, name: str) -> Any:
        return self._files[name].get()[name]

    def _read_image_array(self, sentence: int, key: str) -> NDArray[np.float32]:
        name = self._ids[sentence]
        return _as_finite(self._hdf5_group_of_image(name)[key][()], f"{name}/{key} in {self._files[name].path}")

    def regions(self, sentence: int) -> Regions:
        group = self._hdf5_group_of_image(self._ids[sentence])
        features = self._read_image_array(sentence, "features")
        if not self._has_boxes:
            return Regions(features, np.zeros((len(features), 4), np.float32))
        size = np.ravel([group["img_w"][()], group["img_h"][()]] * 2)
        return Regions(features, (self._read_image_array(sentence, "boxes") / size).clip(0, 1).astype(np.float32))

    def flipped(self, sentence: int, plain: Regions) -> Regions:
        if self._has_flipped:  # the mirrored image has the same grid
            return plain._replace(features=self._read_image_array(sentence, FLIPPED))
        x1, y1, x2, y2 = plain.boxes.T
        return plain._replace(boxes=np.stack([1 - x2, y1, 1 - x1, y2], 1)) if self._has_boxes else plain

    def count_objects(self) -> list[int] | None:
        if not all("obj_conf" in self._hdf5_group_of_image(name) for name in self._files):
            return None
        return [int((self._hdf5_group_of_image(name)["obj_conf"][()] >= _CONFIDENT).sum()) for name in self._ids]


def _memory_map_array(path: Path) -> Any:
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


def _open_regions(path: Path) -> Any:
    """Return a file's array with the shape [sentences, ..., width]."""
    array = _memory_map_array(path)
    if array.ndim == 4 and array.shape[2] == array.shape[3]:  # a CNN's square maps, channels first
        return array.swapaxes(1, 2).swapaxes(2, 3)
    if array.ndim in (2, 3) or (array.ndim == 4 and array.shape[1] == array.shape[2]):
        return array
    raise CCLError(f"{path} has the shape {list(array.shape)}; give [sentences, regions, width] or [sentences, width].")


class ArrayImages(SplitImages):
    """A split's features from one array, with a row for each line of the user's corpus."""

    def __init__(self, path: Path, data: Path, split: str, sentences: int) -> None:
        self._features = _LazyFile(path, _open_regions)
        rows, *grid, self.width = self._features.get().shape
        self.most_regions = int(np.prod(grid))
        lines, self._rows = rows_in_corpus(data, split, sentences)
        if rows != lines:
            raise CCLError(
                f"{path} has {rows:,} rows and {split} has {lines:,} lines; "
                "each split needs an array of its own, with a row for each line."
            )
        masks = (path.with_name(f"{path.stem}_mask{ending}") for ending in (path.suffix, *_ARRAY_ENDINGS))
        self._padding = next((_LazyFile(mask, _memory_map_array) for mask in masks if mask.exists()), None)
        if self._padding and list(self._padding.get().shape) not in ([rows, *grid], [rows, self.most_regions]):
            raise CCLError(f"{self._padding.path} must have a value for each region in {path}.")

    def regions(self, sentence: int) -> Regions:
        row = self._rows[sentence]
        stored = self._features.get()[row]
        features = (stored.float().numpy() if torch.is_tensor(stored) else stored).reshape(-1, self.width)
        if self._padding:
            features = features[~np.asarray(self._padding.get()[row], bool).ravel()]
        features = _as_finite(features, f"Row {row + 1} of {self._features.path}")
        return Regions(features, np.zeros((len(features), 4), np.float32))


class FeatureFiles:
    """The files of --image-features. A folder stands for the feature files in it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if missing := [path for path in paths if not path.exists()]:
            raise CCLError(f"--image-features {missing[0]} does not exist; join several paths with a colon.")
        files = _expand_folders_to_files(paths)
        self.hdf5_paths = [file for file in files if file.suffix in HDF5_ENDINGS]
        self._arrays = [file for file in files if file.suffix in _ARRAY_ENDINGS and not file.stem.endswith("_mask")]
        strangers = [path for path in paths if path.is_file() and path not in self.hdf5_paths + self._arrays]
        if self.hdf5_paths and self._arrays:
            raise CCLError(f"{self.hdf5_paths[0]} and {self._arrays[0]} are features of two kinds; give only one kind.")
        if strangers or not self.hdf5_paths + self._arrays:
            raise CCLError("--image-features takes either HDF5 files (.h5) or arrays (.npy, .pth), or their folder.")
        self._is_one_file = len(paths) == 1 and paths[0].is_file()
        self._served: str | None = None
        self.width = (
            _hdf5_width(self.hdf5_paths[0]) if self.hdf5_paths else int(_open_regions(self._arrays[0]).shape[-1])
        )
        if self.width > MAX_FEATURE_WIDTH:
            first = (self.hdf5_paths + self._arrays)[0]
            raise CCLError(f"The features in {first} are {self.width:,} wide; the limit is {MAX_FEATURE_WIDTH:,}.")

    def open_split(self, data: Path, split: str, sentences: int) -> SplitImages:
        """Return the features of a split of the prepared folder `data`, after checking their sizes."""
        if self.hdf5_paths:
            images: SplitImages = HDF5Images(self.hdf5_paths, image_list(data, split), sentences)
        else:
            images = ArrayImages(self._find_array_file(split), data, split, sentences)
        if images.width != self.width:
            raise CCLError(f"The features of {split} are {images.width} wide and others {self.width}; use one kind.")
        if images.most_regions > MAX_REGIONS:
            raise CCLError(f"An image in {split} has {images.most_regions:,} regions; the limit is {MAX_REGIONS:,}.")
        return images

    def _find_array_file(self, split: str) -> Path:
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


def _expand_folders_to_files(paths: Iterable[Path]) -> list[Path]:
    return [file for path in paths for file in (sorted(path.glob("[!.]*")) if path.is_dir() else [path])]


def kind_of_features(paths: Iterable[Path]) -> str:
    """Describe what made these features. A model cannot read those of another maker, even at the same width."""
    kinds = {_describe_hdf5_features(file) for file in _expand_folders_to_files(paths) if file.suffix in HDF5_ENDINGS}
    named = " and ".join(sorted(kinds)) or "features without boxes"
    if len(kinds) > 1:
        refuse("features", f"--image-features mixes {named}", "give one kind")
    return named


def _describe_hdf5_features(path: Path) -> str:
    with _open_hdf5(path) as file:
        if "model" in file.attrs and "regions" in file.attrs:  # ccl features wrote it
            # By its last name, so that a model is the same from the hub and from a folder.
            return f"{file.attrs['regions']} regions from {PurePath(str(file.attrs['model'])).name}"
        first = next(iter(file.values()), None)
        return f"features {'with' if isinstance(first, h5py.Group) and 'boxes' in first else 'without'} boxes"
