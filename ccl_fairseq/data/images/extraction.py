"""`ccl features`: from folders of photographs to one HDF5 file of region features.

A killed writer can spoil an HDF5 file. So each batch is a *part*, a file of its own, and they are joined at the end.
"""

import functools
import json
import math
import os
import sys
import unicodedata
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageOps
from torch.nn.functional import adaptive_avg_pool2d
from tqdm import tqdm

from ...errors import CCLError, note
from ...files.atomic import atomic_file, naming_write_errors, replace_durably, write_text_atomically
from ...huggingface import loading
from ...limits import MAX_REGIONS
from .captions import photograph_id
from .feature_files import FLIPPED, FORMAT, FORMAT_KEY, HDF5_ENDINGS
from .image_lists import ENDINGS, image_id
from .regions import Regions

_PART, _SETTINGS = "[0-9a-f]" * 32 + ".h5", "settings.json"


class GridEncoder:
    """A vision model whose last layer is pooled to a square grid of regions."""

    def __init__(self, name: str, cells_a_side: int, use_gpu: bool) -> None:
        with loading("--model", name) as transformers:
            # A config.json may also name attention code, which transformers would fetch from the hub and run.
            no_code = {"trust_remote_code": False, "attn_implementation": None, "experts_implementation": None}
            model = transformers.AutoModel.from_pretrained(name, dtype=torch.float32, **no_code)
        model = getattr(model, "vision_model", model)  # as in CLIP
        # ViT-MAE shuffles its patches, and a detector's last layer is its queries.
        if model.main_input_name != "pixel_values" or model.config.model_type == "vit_mae" or hasattr(model, "decoder"):
            raise CCLError(f"{name} gives no grid of image features; use a model such as facebook/dinov2-small.")
        with loading("--model", name) as transformers:
            processor = transformers.AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        self._model = model.eval().to("cuda" if use_gpu else "cpu")
        self._cells = cells_a_side
        size = processor.crop_size if getattr(processor, "do_center_crop", False) else processor.size
        self._pixels = size.get("height") or size.get("shortest_edge")
        self._mean, self._std = torch.tensor(processor.image_mean), torch.tensor(processor.image_std)

    def fit(self, image: Image.Image) -> NDArray[np.uint8]:
        """Return the image at the model's input size: squeezed and not cropped, so the regions cover all of it."""
        return np.asarray(image.resize((self._pixels, self._pixels), Image.Resampling.BICUBIC))

    def boxes(self, width: int, height: int) -> NDArray[np.float32]:
        """Return each region's x1, y1, x2 and y2 in pixels, row by row."""
        cells = np.array([(x, y, x + 1, y + 1) for y in range(self._cells) for x in range(self._cells)])
        return (cells * [width, height, width, height] / self._cells).astype(np.float32)

    @torch.inference_mode()
    def encode(self, fitted: Sequence[NDArray[np.uint8]]) -> NDArray[np.float32]:
        """Return the features of fitted images, as [images, regions, width]."""
        pixels = (torch.from_numpy(np.stack(fitted)) / 255 - self._mean) / self._std
        states = self._model(pixel_values=pixels.permute(0, 3, 1, 2).to(self._model.device)).last_hidden_state
        if states.dim() == 3:  # a Transformer's patches, after its class and register tokens
            side = math.isqrt(states.shape[1])
            states = states[:, -(side**2) :].transpose(1, 2).unflatten(2, (side, side))
        return adaptive_avg_pool2d(states, self._cells).flatten(2).transpose(1, 2).cpu().numpy()


class FeatureMaker:
    """Gives any photograph's regions as a file of `ccl features` has them, and reads those that it holds."""

    def __init__(self, files: Sequence[Path], use_gpu: bool) -> None:
        if not files or not _is_from_ccl_features(files[0]):
            raise CCLError("ccl features did not make this model's image features, so use fairseq-generate.")
        self._stored, self._use_gpu = h5py.File(files[0], locking=False), use_gpu
        first = next(iter(self._stored.values()))
        size = np.array([first["img_w"][()], first["img_h"][()]] * 2, np.float32)
        self._blank = Regions(np.zeros_like(first["features"]), first["boxes"][()] / size)

    @functools.cached_property
    def _encoder(self) -> GridEncoder:
        return GridEncoder(self._stored.attrs["model"], math.isqrt(len(self._blank.boxes)), self._use_gpu)

    def regions(self, photograph: Path | None) -> Regions:
        if photograph is None:
            return self._blank
        if (name := photograph_id(photograph)) in self._stored:
            return self._blank._replace(features=self._stored[name]["features"][()])
        return self._blank._replace(features=self._encoder.encode([self._encoder.fit(read_photograph(photograph))])[0])


def find_photographs(folders: Sequence[Path]) -> tuple[dict[str, Path], list[Path]]:
    """Return the images at any depth by their ids, and the other files. Hidden files are in neither."""
    images: dict[str, Path] = {}
    others = []
    for folder in folders:
        if not folder.is_dir():
            raise CCLError(f"{folder} is not a folder of images.")
        for parent, subfolders, names in os.walk(folder, followlinks=True):
            subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
            for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
                if path.suffix[1:].lower() not in ENDINGS:
                    others.append(path)
                elif any(unicodedata.category(character) == "Cs" for character in path.name):
                    raise CCLError(f"The name of {os.fsencode(path)!r} is not UTF-8; rename the file.")
                elif (first := images.setdefault(image_id(path.name), path)) != path:
                    raise CCLError(
                        f"An image is known by its name without folder and ending, so {first} and {path} are one; "
                        "rename or remove one."
                    )
    if not images:
        raise CCLError(f"There is no JPEG, PNG or WebP file in {', '.join(map(str, folders))}.")
    return images, others


def read_photograph(path: Path) -> Image.Image:
    """Return an image upright, in RGB, and with white behind what is transparent."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, and not scale it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CCLError(f"{path} cannot be read as an image: {str(error).rstrip('.')}.") from None


class _ResizedImage(NamedTuple):
    name: str
    stamp: str
    size: tuple[int, int]
    pixels: NDArray[np.uint8]


def extract_features(
    folders: list[Path], out: Path, model: str, regions: int, flip: bool, batch_size: int, cpu: bool, overwrite: bool
) -> None:
    """Write the features of every image in the folders to `out`, going on from an interrupted run."""
    if not 0 < regions <= MAX_REGIONS or math.isqrt(regions) ** 2 != regions:
        raise CCLError(f"The regions form a grid, so --regions must be a square up to {MAX_REGIONS}, such as 36.")
    if batch_size < 1:
        raise CCLError("--batch-size must be at least 1.")
    if out.suffix not in HDF5_ENDINGS or out.is_dir():
        raise CCLError(f"--out must name a file that ends in .h5, not {out}.")
    if out.exists() and not _is_from_ccl_features(out):
        raise CCLError(f"{out} exists and was not made by ccl features; move it away, or choose another --out.")
    if out.exists() and not overwrite:
        raise CCLError(f"{out} exists; pass --overwrite to replace it, or choose another --out.")
    images, other_files = find_photographs(folders)
    if other_files:
        note(f"{len(other_files):,} files of other kinds, such as {other_files[0]}, are not used.")
    write_features(images, out, model, regions, flip, batch_size, cpu)


def write_features(
    images: dict[str, Path], out: Path, model: str, regions: int, flip: bool, batch_size: int = 32, cpu: bool = False
) -> None:
    """Write the features of these images under their ids, going on from an interrupted run."""
    encoder = GridEncoder(model, math.isqrt(regions), torch.cuda.is_available() and not cpu)
    settings = {FORMAT_KEY: FORMAT, "model": model, "regions": regions, "flip": flip}
    parts = _open_parts(out.with_name(f"{out.name}.partial"), json.dumps(settings))

    done = {name for names in _finished_images(parts, images).values() for name in names}
    remaining = [item for item in images.items() if item[0] not in done]
    faults: list[BaseException] = []
    with ThreadPoolExecutor() as pool, tqdm(None, "Features", len(images), initial=len(done), unit=" images") as bar:
        for start in range(0, len(remaining), batch_size):
            batch = [pool.submit(_load_resized, encoder, *item) for item in remaining[start : start + batch_size]]
            faults += filter(None, (each.exception() for each in batch))
            if loaded := [each.result() for each in batch if not each.exception()]:
                _encode_batch_to_hdf5(parts / f"{uuid.uuid4().hex}.h5", loaded, encoder, flip)
            bar.update(len(batch))
    if faults:
        print(*faults[1:], sep="\n", file=sys.stderr)
        more = f" {len(faults) - 1:,} more are named above." if faults[1:] else ""
        raise CCLError(f"{faults[0]}{more} Replace or remove it and run this again; the rest is kept in {parts}.")

    draft = parts / "joined"  # there, so that a killed run leaves nothing beside `out`
    with naming_write_errors(out, draft), _new_hdf5(draft) as joined:
        joined.attrs.update(settings)
        for path, names in _finished_images(parts, images).items():
            with h5py.File(path) as part:
                for name in names:
                    part.copy(name, joined)
    replace_durably(draft, out)
    for pattern in (_PART, f".{_PART}.*.tmp", _SETTINGS):  # and nothing that the user put there
        for path in parts.glob(pattern):
            path.unlink()
    with suppress(OSError):
        parts.rmdir()
    if done:
        print(f"{len(done):,} images were done by an earlier run.")
    print(f"Wrote {out}: {len(images):,} images of {regions} regions{', also mirrored' * flip}.")


@contextmanager
def _new_hdf5(path: Path) -> Iterator[h5py.File]:
    """Yield a new HDF5 file that is written through Python, since HDF5's own writer crashes on a full disk."""
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        yield file


def _is_from_ccl_features(path: Path) -> bool:
    with suppress(OSError), h5py.File(path, locking=False) as file:
        return FORMAT_KEY in file.attrs
    return False


def _open_parts(parts: Path, settings: str) -> Path:
    """Create the folder of parts, or check that it was begun with the same settings."""
    record = parts / _SETTINGS
    if not parts.exists() or not any(parts.iterdir()):
        parts.mkdir(parents=True, exist_ok=True)
        write_text_atomically(record, settings)
    if not record.exists() or record.read_text(encoding="utf-8") != settings:
        raise CCLError(f"{parts} was begun with another --model, --regions or --flip; give those, or remove it.")
    return parts


def _stamp(path: Path) -> str:
    """Return a file's size and time of change, by which a changed image is noticed."""
    return f"{path.stat().st_size} {path.stat().st_mtime_ns}"


def _finished_images(parts: Path, images: dict[str, Path]) -> dict[Path, list[str]]:
    """Return the names of each part's images that are still there and unchanged."""
    waiting, finished = dict(images), {}
    for path in sorted(parts.glob(_PART)):
        with h5py.File(path) as part:
            names = [name for name in part if name in waiting and part[name].attrs["stamp"] == _stamp(waiting[name])]
        finished[path] = [name for name in names if waiting.pop(name)]
    return finished


def _load_resized(encoder: GridEncoder, name: str, path: Path) -> _ResizedImage:
    image = read_photograph(path)
    return _ResizedImage(name, _stamp(path), image.size, encoder.fit(image))


def _encode_batch_to_hdf5(path: Path, batch: list[_ResizedImage], encoder: GridEncoder, flip: bool) -> None:
    views = {"features": encoder.encode([image.pixels for image in batch])}
    if flip:
        views[FLIPPED] = encoder.encode([image.pixels[:, ::-1] for image in batch])
    with atomic_file(path) as draft, _new_hdf5(draft) as part:
        for row, image in enumerate(batch):
            group = part.create_group(image.name)
            group.attrs["stamp"] = image.stamp
            group.update({key: features[row] for key, features in views.items()})
            group.update(boxes=encoder.boxes(*image.size), img_w=image.size[0], img_h=image.size[1])
