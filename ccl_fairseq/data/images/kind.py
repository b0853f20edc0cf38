"""What made a set of image features. A model cannot read those of another maker, even at the same width."""

from collections.abc import Iterable
from pathlib import Path, PurePath

import h5py

from ..provenance import refuse
from .hdf5 import open_hdf5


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
