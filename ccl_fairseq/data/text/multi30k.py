"""The layout of the Multi30K repository."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...errors import CCLError
from ...files.atomic import write_text_atomically
from ..pairs.corpus import find_file

# The repository's names, and ours. test2016 is `test`, which fairseq-generate takes by default.
SPLITS = {
    "train": "train",
    "val": "valid",
    "test_2016_flickr": "test",
    "test_2017_flickr": "test2017",
    "test_2017_mscoco": "mscoco",
    "test_2018_flickr": "test2018",
}


class Multi30K(NamedTuple):
    prefixes: dict[str, str | Path]
    image_lists: dict[str, Path]
    absent: list[str]  # test sets that this copy lacks in one of the languages


def find_multi30k(root: Path, langs: tuple[str, str], tokenised: bool) -> Multi30K:
    """Return each split's prefix and image list, in a clone of the repository or in its data/task1."""
    task = next((path for path in (root / "data" / "task1", root) if (path / "image_splits").is_dir()), None)
    if task is None:
        raise CCLError(f"{root} has no data/task1/image_splits; give a clone of the multi30k/dataset repository.")
    found = Multi30K({}, {}, [])
    for theirs, ours in SPLITS.items():
        prefix = task / "tok" / f"{theirs}.lc.norm.tok" if tokenised else task / "raw" / theirs
        if theirs.startswith("test") and not all(find_file(prefix, lang) for lang in langs):
            found.absent.append(theirs)
        else:
            found.prefixes[ours], found.image_lists[ours] = prefix, task / "image_splits" / f"{theirs}.txt"
    return found


def write_multi30k_split(task: Path, name: str, rows: Sequence[tuple[str, str, str]]) -> None:
    """Write a split in the repository's layout. Each row is the English, the German and the image's name."""
    paths = (task / "raw" / f"{name}.en", task / "raw" / f"{name}.de", task / "image_splits" / f"{name}.txt")
    for path, lines in zip(paths, zip(*rows, strict=True), strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_text_atomically(path, "".join(f"{line}\n" for line in lines))
