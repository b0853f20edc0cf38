"""Which image goes with each sentence."""

import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from ...files.lines import read_entries, read_lines

ENDINGS = ("jpg", "jpeg", "jfif", "png", "webp", "bmp", "gif", "tif", "tiff")
IMAGE_SUFFIXES = tuple(f".{ending}" for ending in ENDINGS)
# Multi30K's MSCOCO list puts the caption's number after the file's name.
_ENDING = re.compile(rf"\.({'|'.join(ENDINGS)})(#\d+)?$", re.IGNORECASE)


class Caption(NamedTuple):
    """A sentence to translate, and the file of its photograph."""

    text: str
    photograph: Path


def image_id(name: str) -> str:
    """Return a file's name without its folder and its ending, as VL-T5's feature files have it."""
    return _ENDING.sub("", re.split(r"[/\\]", unicodedata.normalize("NFC", name))[-1])


def image_list(folder: Path, split: str) -> Path:
    """Return the path of the file that names a split's images."""
    return folder / f"{split}.images"


def read_image_names(path: Path, sentences: int) -> Iterator[str]:
    """Yield an image's name for each sentence, and refuse a wrong count. Blank lines may end the file."""
    count = 0
    for count, name in enumerate(map(str.strip, read_entries(path)), 1):
        if not image_id(name):
            raise CCLError(f"{path}, line {count}, names no image; every sentence needs one.")
        yield name
    if count != sentences:
        raise CCLError(f"{path} names {count:,} images for {sentences:,} sentences; give one on each line.")


def check_ids_are_distinct(folder: Path) -> None:
    """Refuse names that differ in their folder alone, in one split or in two: they would get the same features."""
    seen: dict[str, tuple[str, str]] = {}
    for path in filter(Path.is_file, sorted(folder.glob("*.images"))):
        for name in filter(None, map(str.strip, read_lines(path))):
            place = "".join(name.replace("\\", "/").rpartition("/")[:2]).removeprefix("./")
            first_place, first = seen.setdefault(image_id(name), (place, name))
            if first_place != place:
                raise CCLError(
                    f"An image is known by its file's name alone, so {first} and {name} are one; rename one."
                )
