"""Learning and reading subword models, whose ids are those of a fairseq dictionary."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

# fairseq puts its four special symbols first.
BEGIN_ID, PAD_ID, END_ID, UNKNOWN_ID, FIRST_ID = range(5)


class Subwords(NamedTuple):
    """A subword model of any kind: its file's name and bytes, its pieces, and a function from sentences to ids."""

    file_name: str
    model: bytes
    pieces: list[str]  # from FIRST_ID on
    encode: Callable[[Sequence[str]], list[list[int]]]
