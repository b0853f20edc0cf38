"""What `Translator` asks of a model. It does the cleaning, splitting and joining itself.

MERGED: A text model of ours, whichever library searches with it.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol, runtime_checkable

from ...errors import note
from ..model.finding import TextFacts
from ..model.folder import language_tag
from ..model.vocabulary import Vocabulary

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


Pieces = list[str]
Batch = tuple[list[Pieces], int]  # the sources, and the most pieces in a translation
Search = Callable[[Sequence[Batch], float, int], Iterable[list[Pieces]]]  # with `length_penalty` and `no_repeat`

_BATCH_TOKENS = 2_048
_RESERVED_POSITIONS = 3  # for a tag, its space and the end of the sentence


class SubwordBackend:
    by_sentence = False  # what fits is no longer than a line that it was trained on

    def __init__(self, facts: TextFacts, subword_model: Path, search: Search) -> None:
        self.pairs: Pairs = facts.pairs
        self.length_penalty, self.no_repeat = facts.length_penalty, facts.no_repeat
        self._facts, self._search, self._vocabulary = facts, search, Vocabulary(subword_model, facts)
        self._prefix = self._vocabulary.encode(facts.prefix)
        self._longest = min(facts.longest, facts.positions - len(self._prefix) - _RESERVED_POSITIONS)
        if self._vocabulary.is_of_tokenised_text:
            note("This model was trained on tokenised text; tokenise its input in the same way.")

    def knows(self, text: str) -> bool:
        return self._vocabulary.knows(text)

    def fits(self, sentence: str) -> bool:
        return len(self._vocabulary.encode(sentence)) <= self._longest

    def translate(self, sentences: Sequence[str], source: str | None, target: str | None) -> list[str]:
        tag = f"{language_tag(target)} " if target and self._facts.tagged else ""
        sources = [self._prefix + self._vocabulary.encode(tag + sentence) for sentence in sentences]
        groups = list(batches_by_limit([self._output_limit(len(pieces)) for pieces in sources], _BATCH_TOKENS))
        batches = [([sources[index] for index in indices], limit) for limit, indices in groups]
        translations = [""] * len(sources)
        searched = self._search(batches, self.length_penalty, self.no_repeat)
        for (_, indices), found in zip(groups, searched, strict=True):
            for index, pieces in zip(indices, found, strict=True):
                translations[index] = self._vocabulary.decode(pieces)
        return translations

    def _output_limit(self, length: int) -> int:
        """A small model can repeat itself for ever. Lengths are rounded up, so that batches fill."""
        return min(2 * (length + length % 2) + 10, self._facts.positions - 1)
