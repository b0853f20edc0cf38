"""A strength that changes in the course of a run."""

import math
from dataclasses import dataclass
from itertools import pairwise

from ..errors import CCLError, quoted
from ..files.numerals import as_number


@dataclass(frozen=True)
class Curve:
    """A value over the run: straight lines between points, and level before the first and after the last.

    As text, a point is VALUE@SHARE, where the share of the run goes from 0 to 1 and is 0 if it is left out.
    Two points at one share make a step.

    Example:
        >>> fading = Curve.parse("0.1,0@0.5")
        >>> fading.at(0), fading.at(0.25), fading.at(1)
        (0.1, 0.05, 0.0)
    """

    points: tuple[tuple[float, float], ...]  # the share of the run, and the value there

    @classmethod
    def parse(cls, text: object, owner: str = "A curve") -> "Curve":
        points = []
        for place, point in enumerate(str(text).split(",")):
            value, at, share = (part.strip() for part in point.partition("@"))
            numbers = (as_number(share) if at or place else 0.0, as_number(value))
            if numbers[0] is None or numbers[1] is None or not math.isfinite(numbers[1]):
                raise CCLError(
                    f"{owner} must be a number, or values at shares of the run such as 0.1,0@0.8 "
                    f"(from 0.1 to 0 at four fifths), not {quoted(str(text))}."
                )
            points.append((numbers[0], numbers[1]))
        if not all(earlier <= later for earlier, later in pairwise([0, *(share for share, _ in points), 1])):
            raise CCLError(f"{owner} has {quoted(str(text))}; the shares after @ must rise from 0 to at most 1.")
        return cls(tuple(points))

    def __str__(self) -> str:
        first, *later = (f"{value:.15g}@{share:.15g}" for share, value in self.points)
        return ",".join([first.removesuffix("@0"), *later])

    @property
    def values(self) -> set[float]:
        return {value for _, value in self.points}

    def at(self, share: float) -> float:
        """Return the value at this share of the run, interpolated between the points."""
        for (start, first), (end, last) in pairwise(self.points):
            if start <= share < end:
                return first + (last - first) * (share - start) / (end - start)
        return self.held_at(share)

    def held_at(self, share: float) -> float:
        """Return the value of the latest point that has been reached, for a setting that changes in steps."""
        return next((value for start, value in reversed(self.points) if start <= share), self.points[0][1])
