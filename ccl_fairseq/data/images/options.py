"""The settings of `ccl features`."""

import math
from dataclasses import dataclass

from ...errors import CCLError
from ...limits import MAX_REGIONS as MAX_REGIONS


@dataclass(frozen=True)
class FeatureOptions:
    model: str = "facebook/dinov2-small"
    regions: int = 36
    flip: bool = False
    batch_size: int = 32
    cpu: bool = False
    overwrite: bool = False

    def check(self) -> None:
        if not 0 < self.regions <= MAX_REGIONS or math.isqrt(self.regions) ** 2 != self.regions:
            raise CCLError(f"The regions form a grid, so --regions must be a square up to {MAX_REGIONS}, such as 36.")
        if self.batch_size < 1:
            raise CCLError("--batch-size must be at least 1.")
