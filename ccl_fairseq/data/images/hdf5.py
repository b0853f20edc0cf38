"""Features by image: VL-T5's HDF5 files, and ours, which add the mirrored image's."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError, note_unused, quoted
from ...files.names import bare
from .names import check_ids_are_distinct, image_id, read_image_names
from .regions import LazyFile, Regions, finite

FORMAT, FORMAT_KEY = 1, "ccl_format"
FLIPPED = "flipped_features"
# VL-T5's files hold 36 detections for every image, so only the confident ones tell images apart.
_CONFIDENT = 0.5
_KEYS = ("features", FLIPPED, "boxes", "img_w", "img_h", "obj_conf")
_LOOKALIKES = {"boxes": ("box", "bbox", "bboxes", "boundingboxes"), FLIPPED: ("flipped", "featuresflipped")}


def open_hdf5(path: Path) -> h5py.File:
    try:
        file = h5py.File(path, locking=False)  # network file systems often have no locks
    except OSError as error:
        raise CCLError(f"{path} is damaged or is not an HDF5 file: {error}.") from None
    if file.attrs.get(FORMAT_KEY, FORMAT) != FORMAT:
        raise CCLError(f"{path} has format {file.attrs[FORMAT_KEY]} and this release reads {FORMAT}; upgrade.")
    return file


def hdf5_width(path: Path) -> int:
    with open_hdf5(path) as file:
        if not len(file):
            raise CCLError(f"{path} holds no image.")
        first = file[next(iter(file))]
        width = _shape(first)[1]
        _name_other_keys(path, list(first))
        return width


def _name_other_keys(path: Path, keys: list[str]) -> None:
    others = [key for key in keys if key not in _KEYS]
    for ours in (key for key in _KEYS if key not in keys):
        if alike := [key for key in others if bare(key) in (bare(ours), *_LOOKALIKES.get(ours, ()))]:
            raise CCLError(f"The images in {path} have the key {quoted(alike[0])}; call it {ours}, or remove it.")
    note_unused(path, "key", others)


def _shape(group: Any) -> tuple[int, int]:
    shape: Sequence[int] = group["features"].shape if isinstance(group, h5py.Group) and "features" in group else ()
    if len(shape) != 2 or not all(shape):
        raise CCLError(
            f"{group.file.filename} must hold a group for each image, with features of shape [regions, width], "
            f"and {group.name} is none."
        )
    if "boxes" in group and (group["boxes"].shape != (shape[0], 4) or not {"img_w", "img_h"} <= group.keys()):
        raise CCLError(f"{group.name} in {group.file.filename} must have a box for each region, img_w and img_h.")
    return shape[0], shape[1]


def _find_homes(paths: Sequence[Path], ids: list[str]) -> dict[str, LazyFile]:
    homes: dict[str, LazyFile] = {}
    for file in (LazyFile(path, open_hdf5) for path in paths):
        for name in sorted(file.get().keys() & ids):
            first = homes.setdefault(name, file)
            if first is not file and not np.array_equal(*(each.get()[name].get("features") for each in (first, file))):
                raise CCLError(
                    f"{first.path} and {file.path} hold different features for {name}; "
                    "give each image a name of its own, or leave one of the files out."
                )
    return homes


class HDF5Images:
    def __init__(self, paths: Sequence[Path], names: Path, sentences: int) -> None:
        if not names.is_file():
            raise CCLError(
                f"{names} is missing, so its sentences have no images; put PREFIX.images, with an image's name on "
                "each line, beside the text and run ccl prepare again."
            )
        check_ids_are_distinct(names.parent)
        self._ids = list(map(image_id, read_image_names(names, sentences)))
        self._homes = _find_homes(paths, self._ids)
        if missing := [line for line, name in enumerate(self._ids) if name not in self._homes]:
            raise CCLError(
                f"{len(missing):,} of the sentences in {names} have no features in {', '.join(map(str, paths))}; "
                f"the first is line {missing[0] + 1}, {self._ids[missing[0]]}. Run ccl features on those images too."
            )
        self.most_regions, kinds = 0, set()
        for group in map(self._group, self._homes):
            regions, width = _shape(group)
            self.most_regions = max(self.most_regions, regions)
            kinds.add((width, "boxes" in group, FLIPPED in group))
        if len(kinds) > 1:
            raise CCLError(f"The images in {names} differ in their features' width, boxes or --flip; make them alike.")
        self.width, self._has_boxes, self._has_flipped = kinds.pop()
        self.second_view = (
            "the mirrored image's own features"
            if self._has_flipped
            else f"the same features{' with mirrored boxes' * self._has_boxes}; ccl features --flip gives a true flip"
        )

    def _group(self, name: str) -> Any:
        return self._homes[name].get()[name]

    def _read(self, sentence: int, key: str) -> NDArray[np.float32]:
        name = self._ids[sentence]
        return finite(self._group(name)[key][()], f"{name}/{key} in {self._homes[name].path}")

    def regions(self, sentence: int) -> Regions:
        group = self._group(self._ids[sentence])
        features = self._read(sentence, "features")
        if not self._has_boxes:
            return Regions(features, np.zeros((len(features), 4), np.float32))
        size = np.ravel([group["img_w"][()], group["img_h"][()]] * 2)
        return Regions(features, (self._read(sentence, "boxes") / size).clip(0, 1).astype(np.float32))

    def flipped(self, sentence: int, plain: Regions) -> Regions:
        if self._has_flipped:  # the mirrored image has the same grid
            return plain._replace(features=self._read(sentence, FLIPPED))
        x1, y1, x2, y2 = plain.boxes.T
        return plain._replace(boxes=np.stack([1 - x2, y1, 1 - x1, y2], 1)) if self._has_boxes else plain

    def count_objects(self) -> list[int] | None:
        if not all("obj_conf" in self._group(name) for name in self._homes):
            return None
        return [int((self._group(name)["obj_conf"][()] >= _CONFIDENT).sum()) for name in self._ids]
