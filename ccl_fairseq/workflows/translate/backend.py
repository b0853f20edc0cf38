"""What `Translator` asks of a model. It does the cleaning, splitting and joining itself."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol, runtime_checkable

if TYPE_CHECKING:
    from ...data.speech.features import Signal

Pairs = Sequence[Sequence[str]]  # [source, target] for each direction; empty if the model does not say
Languages = tuple[str | None, str | None]  # the source and the target, as far as the user names them


class TextBackend(Protocol):
    pairs: Pairs
    by_sentence: bool  # whether it would leave sentences out of a paragraph that fits

    def knows(self, text: str) -> bool:
        """Whether it can read this word or character."""

    def fits(self, sentence: str) -> bool:
        """Whether it is short enough to translate in one piece."""

    def translate(self, sentences: Sequence[str], source: str | None, target: str | None) -> list[str]:
        """Each is clean, not empty, known and short enough."""


@runtime_checkable
class SpeechBackend(Protocol):
    pairs: Pairs
    longest_seconds: float

    def translate_speech(self, signals: Sequence["Signal"], source: str | None, target: str | None) -> list[str]:
        """Each is mono at 16 kHz, between -1 and 1, and short enough."""


def batches_by_limit(limits: Sequence[int], most_tokens: int) -> Iterator[tuple[int, list[int]]]:
    """Indices that share a limit on their output's length, so that no input's limit depends on the others."""
    groups = defaultdict(list)
    for index, limit in enumerate(limits):
        groups[limit].append(index)
    for limit, indices in sorted(groups.items(), reverse=True):
        size = max(1, most_tokens // limit)
        yield from ((limit, indices[start : start + size]) for start in range(0, len(indices), size))
