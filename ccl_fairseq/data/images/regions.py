"""What every kind of feature file gives for a sentence."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ...errors import CCLError


class Regions(NamedTuple):
    """One image's features, and the boxes that they describe."""

    features: NDArray[np.float32]  # [regions, width]
    boxes: NDArray[np.float32]  # [regions, 4]: x1, y1, x2, y2 as shares of the image; 0 where the file has none


class SplitImages(Protocol):
    """The images of one split, by sentence number."""

    width: int
    most_regions: int
    second_view: str  # what `flipped` gives, in words for the log

    def regions(self, sentence: int) -> Regions: ...

    def flipped(self, sentence: int, plain: Regions) -> Regions: ...

    def count_objects(self) -> list[int] | None:
        """Return the number of objects in each sentence's image, or None if the features carry no detections."""


def as_finite(values: Any, place: str) -> NDArray[np.float32]:
    """Return a float32 copy of the values. Refuse NaN and infinity, naming `place`."""
    copy = np.array(values, np.float32)
    if not np.isfinite(copy).all():
        raise CCLError(f"{place} holds NaN or infinity; extract those features again.")
    return copy


class LazyFile:
    """A file that is opened once in each process, since a handle survives neither a fork nor pickling."""

    def __init__(self, path: Path, opener: Callable[[Path], Any]) -> None:
        self.path, self._opener = path, opener
        self._by_process: dict[int, Any] = {}

    def get(self) -> Any:
        if os.getpid() not in self._by_process:
            self._by_process[os.getpid()] = self._opener(self.path)
        return self._by_process[os.getpid()]

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_by_process": {}}
