"""What every kind of feature file gives for a sentence."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Regions(NamedTuple):
    """One image's features, and the boxes that they describe."""

    features: NDArray[np.float32]  # [regions, width]
    boxes: NDArray[np.float32]  # [regions, 4]: x1, y1, x2, y2 as shares of the image; 0 where the file has none


class SplitImages:
    """The images of one split, by sentence number."""

    width: int
    most_regions: int
    # What `flipped` gives, in words for the log.
    second_view = "the same features, since they have no boxes to mirror; ccl features --flip gives a true flip"

    def regions(self, sentence: int) -> Regions:
        """Return the features and boxes of a sentence's image."""
        raise NotImplementedError

    def flipped(self, sentence: int, plain: Regions) -> Regions:
        """Return the regions of the mirrored image, given the image's own."""
        return plain

    def count_objects(self) -> list[int] | None:
        """Return the number of objects in each sentence's image, or None if the features carry no detections."""
        return None
