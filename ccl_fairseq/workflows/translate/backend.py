"""A backend is the search step of `Translator`: the only step that differs from one kind of model to another."""

import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from ...data.images.image_lists import Caption
from ...data.slots import SLOTS
from ...data.speech.filterbanks import Signal
from ...data.word_table import WordTable
from ...errors import CCLError, note, quoted
from ...limits import MAX_BEAM, MAX_CLAUSE_WORDS, MAX_LENGTH_PENALTY, MAX_NO_REPEAT
from ...llm.options import DecodingOptions, check_range
from ..model.finding import find_subword_model, read_training_pairs
from ..model.folder import language_tag
from ..model.vocabulary import TextModelInfo, Vocabulary
from .words import Words

Decoded = tuple[str, bool]  # a translation, and whether it ended before the limit on its length
Pieces = list[str]
Batch = tuple[list[Any], int]  # the sources, and the most pieces in a translation
Scored = list[tuple[Pieces, float]]  # a source's hypotheses, best first, with their mean log-probability per piece
PieceSearch = Callable[..., Iterable[list[Scored]]]  # takes batches, and for text a length penalty and no_repeat

_BATCH_TOKENS = 2_048
_RESERVED_POSITIONS = 3  # for a tag, its space and the end of the sentence


@dataclass(frozen=True)
class SearchSettings:
    """The arguments of `Translator` that reach the search. None leaves the choice to the model."""

    source: str | None
    target: str | None
    beam: int
    length_penalty: float | None
    no_repeat: int | None
    clause_words: int | None
    device: str
    options: DecodingOptions | None

    def __post_init__(self) -> None:
        check_range("beam", self.beam, 1, MAX_BEAM)
        check_range("length-penalty", self.length_penalty, 0, MAX_LENGTH_PENALTY)
        check_range("no-repeat", self.no_repeat, 0, MAX_NO_REPEAT)
        check_range("clause-words", self.clause_words, 0, MAX_CLAUSE_WORDS)
        if not re.fullmatch(r"auto|cpu|cuda(:\d{1,3})?", self.device):
            raise CCLError(f"--device takes auto, cpu, cuda or cuda:N, and not {quoted(self.device)}.")

    def refuse_for_pretrained(self) -> None:
        if (self.length_penalty, self.no_repeat, self.clause_words) != (None, None, None):
            raise CCLError(
                "--length-penalty, --no-repeat and --clause-words are not for a pretrained model; drop them."
            )

    def direction_among(self, pairs: Sequence[Sequence[str]]) -> tuple[str | None, str]:
        """Return the model's language pair that -s and -t ask for. The source is None if several fit."""
        fitting = [(one, other) for one, other in pairs if self.source in (None, one) and self.target in (None, other)]
        known = ", ".join(" to ".join(pair) for pair in pairs)
        if not fitting:
            raise CCLError(f"The model translates only {known}; change -s or -t.")
        if len({target for _, target in fitting}) > 1:
            raise CCLError(f"The model translates {known}; choose the target with -t.")
        return fitting[0] if len(fitting) == 1 else (None, fitting[0][1])


class Hypothesis(NamedTuple):
    text: str
    has_ended: bool  # before the limit on its length
    log_probability: float  # the mean of its subwords'


class TextBackend(NamedTuple):
    direction: Any  # the source and the target language, as the model names them
    # Takes sentences that are clean, known, short and not empty, and gives each one's hypotheses, best first. If the
    # second argument is true the search is strict: it writes no unknown token and no pair of subwords twice.
    translate: Callable[[Sequence[Any], bool], list[list[Hypothesis]]]
    knows: Callable[[str], bool]  # whether the model can read a word or a character
    fits: Callable[[str], bool]  # whether a sentence is short enough to translate in one piece
    words: Words
    slots: Sequence[str] = ()  # the characters that the model has learned to carry over
    samples: bool = False  # whether one sentence may get different translations
    is_thread_safe: bool = False
    takes_photographs: bool = False  # then a sentence may be a `Caption`
    clause_words: int = 0  # a clause of so many words is given to the model by itself; 0 means never


class SpeechBackend(NamedTuple):
    direction: Any
    translate: Callable[[Sequence[Signal]], list[Decoded]]  # takes signals that are mono, at 16 kHz and within ±1
    longest_seconds: float
    usual_seconds: float = 12  # a longer piece of a recording is cut at any pause


Backend = TextBackend | SpeechBackend


def subword_backend(info: TextModelInfo, data: Path, search: PieceSearch, settings: SearchSettings) -> TextBackend:
    """Return the backend of a text model that fairseq trained. The folder `data` holds its subword model."""
    direction, info = settings.direction_among(info.pairs), info.with_choices(vars(settings))
    vocabulary = Vocabulary(find_subword_model(data), info)
    prefix, tag = vocabulary.encode(info.prefix), f"{language_tag(direction[1])} " if info.tagged else ""
    longest = min(info.longest, info.positions - len(prefix) - _RESERVED_POSITIONS)
    if vocabulary.is_of_tokenised_text:
        note("This model was trained on tokenised text; tokenise its input in the same way.")

    gloss = WordTable.read(data).gloss if info.has_glosses else str

    def encode(sentence: str) -> Pieces:
        return prefix + vocabulary.encode(gloss(tag + sentence))

    def translate(sentences: Sequence[str | Caption], is_strict: bool) -> list[list[Hypothesis]]:
        texts = [each.text if isinstance(each, Caption) else each for each in sentences]
        # A small model can repeat itself for ever. Lengths are rounded up, so that batches fill.
        lengths = (len(prefix) + count_pieces(tag + text) for text in texts)
        limits = [min(2 * (length + length % 2) + 10, info.positions - 1) for length in lengths]
        sources = [
            (encode(each.text), each.photograph) if isinstance(each, Caption) else encode(each) for each in sentences
        ]
        penalties = (0, 2) if is_strict else (info.length_penalty, info.no_repeat)
        found = search_in_batches(search, sources, limits, *penalties)
        return [[Hypothesis(vocabulary.decode(pieces), True, score) for pieces, score in each] for each in found]

    def count_pieces(text: str) -> int:
        return len(vocabulary.encode(text))

    def fits(text: str) -> bool:
        return len(encode(text)) - len(encode("")) <= longest if info.has_glosses else count_pieces(text) <= longest

    words = Words(direction, count_pieces, read_training_pairs(data, info, direction[1]), info.source_symbols)
    slots = SLOTS if info.has_slots else ()
    backend = TextBackend(direction, translate, vocabulary.knows, fits, words, clause_words=info.clause_words)
    return backend._replace(slots=slots, is_thread_safe=getattr(search, "is_thread_safe", False))


def search_in_batches(search: PieceSearch, sources: Sequence[Any], limits: list[int], *settings: Any) -> list[Scored]:
    """Return each source's hypotheses. A batch has one limit on their length, so no source affects another's."""
    by_limit = defaultdict(list)
    for index, limit in enumerate(limits):
        by_limit[limit].append(index)
    groups = []
    for limit, indices in sorted(by_limit.items(), reverse=True):
        size = max(1, _BATCH_TOKENS // limit)
        groups += [(indices[start : start + size], limit) for start in range(0, len(indices), size)]
    found = search([([sources[index] for index in indices], limit) for indices, limit in groups], *settings)
    order = (index for indices, _ in groups for index in indices)
    return [scored for _, scored in sorted(zip(order, itertools.chain(*found), strict=True))]
