"""Finding image files, and reading them as a viewer would show them."""

import os
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ...errors import CCLError
from .names import ENDINGS, image_id


def find_photographs(folders: Sequence[Path]) -> tuple[dict[str, Path], list[Path]]:
    """The images at any depth by their ids, and the other files. Hidden ones are neither."""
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
    """Upright, in RGB, and with white behind what is transparent."""
    try:
        with Image.open(path) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, and not scale it
                image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
            return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise CCLError(f"{path} cannot be read as an image: {str(error).rstrip('.')}.") from None
