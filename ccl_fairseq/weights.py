"""Whether two sets of named weights belong to one architecture."""

from collections.abc import Mapping

from torch import Tensor


def first_mismatch(ours: Mapping[str, Tensor], theirs: Mapping[str, Tensor]) -> str | None:
    """The first name that one side lacks, or has in another shape."""
    first, second = ({(name, value.shape) for name, value in each.items()} for each in (ours, theirs))
    return min((name for name, _ in first ^ second), default=None)
