"""A backend is the search step of `Translator`: the only step that differs from one kind of model to another."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from ...data.speech.filterbanks import Signal
from ...errors import CCLError, note, quoted
from ...limits import MAX_BEAM, MAX_LENGTH_PENALTY, MAX_NO_REPEAT
from ..model.folder import language_tag
from ..model.vocabulary import TextModelInfo, Vocabulary

Languages = tuple[str | None, str | None]  # the source and the target, where they are known
Decoded = tuple[str, bool]  # a translation, and whether it ended before the limit on its length
Pieces = list[str]
Batch = tuple[list[Pieces], int]  # the sources, and the most pieces in a translation
PieceSearch = Callable[[Sequence[Batch], float, int], Iterable[list[Pieces]]]  # takes length_penalty and no_repeat

_RESERVED_POSITIONS = 3  # for a tag, its space and the end of the sentence


@dataclass(frozen=True)
class SearchSettings:
    """The arguments of `Translator` that reach the search. None leaves the choice to the model."""

    source: str | None
    target: str | None
    beam: int
    length_penalty: float | None
    no_repeat: int | None
    device: str

    def __post_init__(self) -> None:
        if not 1 <= self.beam <= MAX_BEAM:
            raise CCLError(f"--beam must be between 1 and {MAX_BEAM}.")
        if not 0 <= (self.length_penalty or 0) <= MAX_LENGTH_PENALTY:
            raise CCLError(f"--length-penalty must be between 0 and {MAX_LENGTH_PENALTY}.")
        if not 0 <= (self.no_repeat or 0) <= MAX_NO_REPEAT:
            raise CCLError(f"--no-repeat must be between 0 and {MAX_NO_REPEAT}.")
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise CCLError(f"--device takes auto, cpu, cuda or cuda:N, and not {quoted(self.device)}.")

    def direction_among(self, pairs: Sequence[Sequence[str]]) -> Languages:
        """Return the model's language pair that -s and -t ask for. The source is None if several fit."""
        if not pairs:
            if self.source or self.target:
                note("The model does not record its languages, so -s and -t are not checked.")
            return self.source, self.target
        fitting = [(one, other) for one, other in pairs if self.source in (None, one) and self.target in (None, other)]
        known = ", ".join(" to ".join(pair) for pair in pairs)
        if not fitting:
            raise CCLError(f"The model translates only {known}; change -s or -t.")
        if len({target for _, target in fitting}) > 1:
            raise CCLError(f"The model translates {known}; choose the target with -t.")
        return fitting[0] if len(fitting) == 1 else (None, fitting[0][1])


class TextBackend(Protocol):
    direction: Any  # the source and the target language, as the model names them
    by_sentence: bool = False  # whether the model would leave sentences out of a paragraph that fits
    samples: bool = False  # whether one sentence may get different translations

    def knows(self, text: str) -> bool:
        """Return whether the model can read this word or character."""

    def fits(self, sentence: str) -> bool:
        """Return whether the sentence is short enough to translate in one piece."""

    def translate(self, sentences: Sequence[str]) -> list[Decoded]:
        """Translate sentences that are clean, not empty, known and short enough."""


@runtime_checkable
class SpeechBackend(Protocol):
    direction: Any
    longest_seconds: float

    def translate_speech(self, signals: Sequence[Signal]) -> list[Decoded]:
        """Translate signals that are mono at 16 kHz, between -1 and 1, and short enough."""


Backend = TextBackend | SpeechBackend


class SubwordBackend(TextBackend):
    """A text model that fairseq trained, whether fairseq or CTranslate2 searches with it."""

    def __init__(self, info: TextModelInfo, subword_model: Path, search: PieceSearch, settings: SearchSettings) -> None:
        self.direction = settings.direction_among(info.pairs)
        self._info = info.with_choices({"length_penalty": settings.length_penalty, "no_repeat": settings.no_repeat})
        self._search, self._vocabulary = search, Vocabulary(subword_model, info)
        self._prefix = self._vocabulary.encode(info.prefix)
        self._longest = min(info.longest, info.positions - len(self._prefix) - _RESERVED_POSITIONS)
        if self._vocabulary.is_of_tokenised_text:
            note("This model was trained on tokenised text; tokenise its input in the same way.")

    def knows(self, text: str) -> bool:
        return self._vocabulary.knows(text)

    def fits(self, sentence: str) -> bool:
        return len(self._vocabulary.encode(sentence)) <= self._longest

    def translate(self, sentences: Sequence[str]) -> list[Decoded]:
        info, target = self._info, self.direction[1]
        tag = f"{language_tag(target)} " if target and info.tagged else ""
        sources = [self._prefix + self._vocabulary.encode(tag + sentence) for sentence in sentences]
        # A small model can repeat itself for ever. Lengths are rounded up, so that batches fill.
        limits = [min(2 * (length + length % 2) + 10, info.positions - 1) for length in map(len, sources)]
        groups, found = list(batches_by_limit(limits)), dict[int, Pieces]()
        batches = [([sources[index] for index in indices], limit) for limit, indices in groups]
        for (_, indices), rows in zip(groups, self._search(batches, info.length_penalty, info.no_repeat), strict=True):
            found.update(zip(indices, rows, strict=True))
        return [(self._vocabulary.decode(found[index]), True) for index in range(len(sources))]


def batches_by_limit(limits: Sequence[int], most_tokens: int = 2_048) -> Iterator[tuple[int, list[int]]]:
    """Yield each limit on output length with a batch of the indices that have it, so no input affects another's."""
    groups = defaultdict(list)
    for index, limit in enumerate(limits):
        groups[limit].append(index)
    for limit, indices in sorted(groups.items(), reverse=True):
        size = max(1, most_tokens // limit)
        yield from ((limit, indices[start : start + size]) for start in range(0, len(indices), size))
