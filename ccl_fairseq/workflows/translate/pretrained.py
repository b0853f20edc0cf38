"""A pretrained translator, run by transformers, or by CTranslate2 once it is exported for that."""

import functools
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING

import ctranslate2
import numpy as np
import torch
from transformers.utils.logging import disable_progress_bar

from ...errors import CCLError, note
from ...llm.families.examples import as_sentence
from ...llm.families.family import SOURCE, Family, Frame
from ...llm.families.published import load_family, unless_prompted
from ...llm.families.search import Search
from ...llm.models import context_length, load_for_inference
from ...llm.options import DecodingOptions
from ...llm.records.encoding import Array, unknown_token
from ...llm.records.reading import Direction, Translation
from ..model.finding import Pretrained
from .backend import Languages, Pairs, SpeechBackend, TextBackend
from .ctranslate2_search import explaining_faults, load_converted

if TYPE_CHECKING:
    from ...data.speech.features import Signal

_LONGEST = 200  # subwords in one piece: these models were trained on sentences, and leave out much of a paragraph
_RESERVED_POSITIONS = 4  # for the marks around a text
_MOST_GROWTH = 4  # a language that the tokeniser was not made for takes many subwords
_REMEMBERED_WORDS = 100_000
_HYPOTHESES_AT_ONCE = 64  # with few, a step waits for the weights to be read from memory


def open_family(name: str) -> Family:
    disable_progress_bar()  # those for loading and saving weights
    if (family := unless_prompted(load_family(name))) is None:
        raise CCLError(
            f"{name} is no Marian, NLLB, M2M100, mBART, T5 or Whisper model, or was tuned on prompts; "
            "use it with ccl generate."
        )
    return family


def open_pretrained(
    model: Pretrained, converted: Path | None, beam: int, device: str, languages: Languages
) -> TextBackend | SpeechBackend:
    """`converted` is the folder of its CTranslate2 form."""
    family = open_family(model.name)
    pairs = [_as_typed(family, pair, languages) for pair in model.record.get("pairs", ())]
    pairs = pairs or [_asked_direction(family, languages)]
    batch = max(DecodingOptions.batch_size, 0 if family.reads_speech else _HYPOTHESES_AT_ONCE // beam)
    options = DecodingOptions(beam, max_new_tokens=_MOST_GROWTH * _LONGEST, batch_size=batch)
    if converted:
        search: Search = _ConvertedSearch(converted, family, options, device)
    elif device.startswith("cuda") and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise CCLError(f"torch sees no GPU {device}; pass --device cpu.")
    else:
        search = Search(load_for_inference(model.name, device=device)[0], family, options, most_growth=_MOST_GROWTH)
    return (_Speech if family.reads_speech else _Text)(search, pairs)


def _as_typed(family: Family, recorded: Sequence[str], languages: Languages) -> Direction:
    """`de` and `deu_Latn` are one language, whichever of them the model was tuned under."""
    source, target = (
        typed if typed and (code := family.find(typed, side)) and code == family.find(own, side) else own
        for side, (own, typed) in enumerate(zip(recorded, languages, strict=True))
    )
    return source, target


def _asked_direction(family: Family, languages: Languages) -> Direction:
    """As the user spells it. A language may be left out if the model has one direction."""
    source, target = languages
    if source is None or target is None:
        try:
            own = family.tuned[0] if len(family.tuned) == 1 else family.own_direction()
        except CCLError:
            own = None
        if own is None:
            raise CCLError(f"{family.name} does not say which one direction it translates in; give -s and -t.")
        source, target = source or own[0], target or own[1]
    with as_sentence():
        family.direction(source, target)
    return source, target


class _Backend:
    def __init__(self, search: Search, pairs: Pairs) -> None:
        self._search, self._family, self.pairs = search, search.family, pairs

    def _direction(self, source: str | None, target: str | None) -> Direction:
        if source is None or target is None:
            raise CCLError("The model must be told the language of its input; give -s.")
        with as_sentence():
            return self._family.direction(source, target)


class _Text(_Backend):
    by_sentence = True

    def __init__(self, search: Search, pairs: Pairs) -> None:
        super().__init__(search, pairs)
        positions, self._unknown = context_length(self._family.config), unknown_token(self._family.tokenizer)
        self._longest = min(_LONGEST, positions - _RESERVED_POSITIONS) if positions else _LONGEST
        self._ids = functools.lru_cache(_REMEMBERED_WORDS)(functools.partial(self._family.tokenize, side=SOURCE))

    def knows(self, text: str) -> bool:
        return self._unknown not in self._ids(text)

    def fits(self, sentence: str) -> bool:
        return len(self._ids(sentence)) <= self._longest

    def translate(self, sentences: Sequence[str], source: str | None, target: str | None) -> list[str]:
        direction = self._direction(source, target)
        texts, unfinished = self._search([Translation(n, *direction, text) for n, text in enumerate(sentences, 1)], "")
        _note_unfinished(len(unfinished))
        return texts


class _Speech(_Backend):
    def __init__(self, search: Search, pairs: Pairs) -> None:
        super().__init__(search, pairs)
        self._extractor = self._family.processor.feature_extractor
        self.longest_seconds: float = self._extractor.chunk_length

    def translate_speech(self, signals: Sequence["Signal"], source: str | None, target: str | None) -> list[str]:
        from ...llm.families.encoding import features

        inputs = enumerate(features(signal, self._extractor) for signal in signals)
        found = list(self._search.of_inputs(inputs, self._direction(source, target)))
        _note_unfinished(sum(not is_finished for *_, is_finished in found))
        return [text for _, text, _ in found]


def _note_unfinished(count: int) -> None:
    if count:
        note(f"The model did not end {count:,} of its translations, as when it repeats itself, so they were cut off.")


class _ConvertedSearch(Search):
    def __init__(self, folder: Path, family: Family, options: DecodingOptions, device: str) -> None:
        super().__init__(SimpleNamespace(config=family.config), family, options, most_growth=_MOST_GROWTH)
        runner = ctranslate2.models.Whisper if family.reads_speech else ctranslate2.Translator
        self._converted = load_converted(runner, folder, device)

    def _tokens(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[list[int]]:
        with explaining_faults("run the model", self._converted.device):
            rows = (self._of_speech if self.family.reads_speech else self._of_text)(sources, frame, longest)
        room = longest - 1 - len(frame.before_target)
        return [[*row, self.family.tokenizer.eos_token_id][:room] for row in rows]

    def _of_text(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[list[int]]:
        tokenizer = self.family.tokenizer
        forced = tokenizer.convert_ids_to_tokens([frame.decoder_start, *frame.before_target])
        results = self._converted.translate_batch(
            [tokenizer.convert_ids_to_tokens(each["input_ids"].tolist()) for each in sources],
            [forced[not self.family.starts_from_language :]] * len(sources),
            beam_size=self._options.beam,
            max_input_length=0,
            min_decoding_length=0,
            max_decoding_length=longest - 1,
        )
        return [tokenizer.convert_tokens_to_ids(each.hypotheses[0][len(frame.before_target) :]) for each in results]

    def _of_speech(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[list[int]]:
        features = np.stack([each["input_features"] for each in sources])
        results = self._converted.generate(
            ctranslate2.StorageView.from_array(features),
            [[frame.decoder_start, *frame.before_target]] * len(sources),
            beam_size=self._options.beam,
            max_length=2 * (longest - 1 - len(frame.before_target)),  # it writes at most half of this
        )
        return [each.sequences_ids[0] for each in results]
