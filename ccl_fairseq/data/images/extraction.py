"""From folders of photographs to one HDF5 file, in a way that survives being killed.

A killed writer can spoil an HDF5 file. So each batch is a file of its own, and they are joined at the end.
"""

import functools
import json
import math
import shutil
import sys
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from ...errors import CCLError
from ...files import atomic_file, write_text_atomically
from ...files.atomic import replace_durably
from .grid import GridEncoder
from .hdf5 import FLIPPED, FORMAT, FORMAT_KEY
from .options import FeatureOptions
from .photographs import find_photographs, read_photograph


class FeatureReport(NamedTuple):
    images: int
    reused: int  # from an interrupted run
    other_files: list[Path]


class _Loaded(NamedTuple):
    name: str
    stamp: str
    size: tuple[int, int]
    pixels: NDArray[np.uint8]


def extract_features(folders: Sequence[Path], out: Path, options: FeatureOptions) -> FeatureReport:
    options.check()
    if out.suffix not in (".h5", ".hdf5") or out.is_dir():
        raise CCLError(f"--out must name a file that ends in .h5, not {out}.")
    if out.exists() and not options.overwrite:
        raise CCLError(f"{out} exists; pass --overwrite to replace it, or choose another --out.")
    images, other_files = find_photographs(folders)
    encoder = GridEncoder(options.model, math.isqrt(options.regions), torch.cuda.is_available() and not options.cpu)
    settings = {FORMAT_KEY: FORMAT, "model": options.model, "regions": options.regions, "flip": options.flip}
    parts = _open_parts(out.with_name(f"{out.name}.partial"), json.dumps(settings))

    done = {name for names in _finished(parts, images).values() for name in names}
    remaining = [item for item in images.items() if item[0] not in done]
    faults: list[CCLError] = []
    with ThreadPoolExecutor() as pool, tqdm(None, "Features", len(images), initial=len(done), unit=" images") as bar:
        for start in range(0, len(remaining), options.batch_size):
            batch = list(pool.map(functools.partial(_load, encoder), remaining[start : start + options.batch_size]))
            faults += [each for each in batch if isinstance(each, CCLError)]
            if loaded := [each for each in batch if isinstance(each, _Loaded)]:
                _write_part(parts / f"{uuid.uuid4().hex}.h5", loaded, encoder, options.flip)
            bar.update(len(batch))
    if faults:
        print(*faults[1:], sep="\n", file=sys.stderr)
        more = f" {len(faults) - 1:,} more are named above." if faults[1:] else ""
        raise CCLError(f"{faults[0]}{more} Replace or remove it and run this again; the rest is kept in {parts}.")

    with h5py.File(parts / "joined", "w") as joined:  # there, so that a killed run leaves nothing beside it
        joined.attrs.update(settings)
        for path, names in _finished(parts, images).items():
            with h5py.File(path) as part:
                for name in names:
                    part.copy(name, joined)
    replace_durably(parts / "joined", out)
    shutil.rmtree(parts)
    return FeatureReport(len(images), len(done), other_files)


def _open_parts(parts: Path, settings: str) -> Path:
    record = parts / "settings.json"
    if not parts.exists() or not any(parts.iterdir()):
        parts.mkdir(parents=True, exist_ok=True)
        write_text_atomically(record, settings)
    if not record.exists() or record.read_text(encoding="utf-8") != settings:
        raise CCLError(f"{parts} was begun with another --model, --regions or --flip; give those, or remove it.")
    return parts


def _stamp(path: Path) -> str:
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"


def _finished(parts: Path, images: dict[str, Path]) -> dict[Path, list[str]]:
    """Each part's images that are still there and unchanged."""
    waiting, finished = dict(images), {}
    for path in sorted(parts.glob("*.h5")):
        with h5py.File(path) as part:
            names = [name for name in part if name in waiting and part[name].attrs["stamp"] == _stamp(waiting[name])]
        finished[path] = [name for name in names if waiting.pop(name)]
    return finished


def _load(encoder: GridEncoder, item: tuple[str, Path]) -> _Loaded | CCLError:
    name, path = item
    try:
        image = read_photograph(path)
    except CCLError as fault:
        return fault
    return _Loaded(name, _stamp(path), image.size, encoder.fit(image))


def _write_part(path: Path, batch: list[_Loaded], encoder: GridEncoder, flip: bool) -> None:
    views = {"features": encoder.encode([image.pixels for image in batch])}
    if flip:
        views[FLIPPED] = encoder.encode([image.pixels[:, ::-1] for image in batch])
    with atomic_file(path) as draft, h5py.File(draft, "w") as part:
        for row, image in enumerate(batch):
            group = part.create_group(image.name)
            group.attrs["stamp"] = image.stamp
            group.update({key: features[row] for key, features in views.items()})
            group.update(boxes=encoder.boxes(*image.size), img_w=image.size[0], img_h=image.size[1])
