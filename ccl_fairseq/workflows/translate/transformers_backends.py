"""Backends for transformers' models: pretrained translators, also once exported to CTranslate2, and language models."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import ctranslate2
import numpy as np
from transformers.utils.logging import disable_progress_bar

from ...errors import CCLError
from ...llm.answering import Answerer
from ...llm.families.family import SOURCE, Family, Frame
from ...llm.families.published import load_family, unless_prompted
from ...llm.families.search import Search, Written
from ...llm.models import context_length, load_for_inference
from ...llm.options import DecodingOptions
from ...llm.records.record_files import Direction, Translation, parse_direction
from ...llm.records.tokenizing import Array, unknown_token
from ...llm.tuning_record import warn_of_other_tasks
from ..model.finding import Pretrained
from .backend import Backend, Hypothesis, SearchSettings, SpeechBackend, TextBackend
from .ctranslate2_search import explaining_faults, load_converted, scored_hypotheses
from .words import Words

_LONGEST = 200  # subwords in one piece: these models were trained on sentences, and leave out much of a paragraph
_LEAST_ROOM = 16  # subwords that a prompt must have room for
_RESERVED_POSITIONS = 4  # for the special tokens around a text
_MOST_GROWTH = 4  # a language that the tokeniser was not made for takes many subwords
_REMEMBERED_WORDS = 100_000
_HYPOTHESES_AT_ONCE = 64  # with few, a step waits for the weights to be read from memory


def open_pretrained(model: Pretrained, settings: SearchSettings) -> Backend:
    """Return the backend of a translator or a language model, which searches by `settings.options` if it has any."""
    settings.refuse_for_pretrained()
    disable_progress_bar()  # the one for loading weights
    family, options, growth = unless_prompted(load_family(model.name)), settings.options, None
    direction = _choose_direction(model, family, settings)
    warn_of_other_tasks(model.name, [Translation(1, *direction, "")] if options else [])
    if family is None:
        return _prompting_backend(model.name, direction, options or DecodingOptions(settings.beam), settings.device)
    if options is None:
        growth = _MOST_GROWTH
        batch = max(DecodingOptions.batch_size, 0 if family.reads_speech else _HYPOTHESES_AT_ONCE // settings.beam)
        options = DecodingOptions(settings.beam, max_new_tokens=growth * _LONGEST, batch_size=batch)
    if model.converted:
        runner = ctranslate2.models.Whisper if family.reads_speech else ctranslate2.Translator
        loaded = load_converted(runner, model.converted, settings.device)
    else:
        loaded, _ = load_for_inference(model.name, options.dtype, settings.device, family.tokenizer)
    search = (_ConvertedSearch if model.converted else Search)(loaded, family, direction, options, growth)
    if family.reads_speech:
        return SpeechBackend(direction, search.translate, family.processor.feature_extractor.chunk_length)
    longest = min(_LONGEST, (context_length(family.config) or sys.maxsize) - _RESERVED_POSITIONS)

    def translate(sentences: Sequence[str], is_strict: bool) -> list[list[Hypothesis]]:
        return [[Hypothesis(*each) for each in found] for found in search.hypotheses(sentences, is_strict)]

    checks = _checks(direction, family.tokenizer, functools.partial(family.tokenize, side=SOURCE), longest)
    return TextBackend(direction, translate, *checks, samples=bool(options.temperature))


def _choose_direction(model: Pretrained, family: Family | None, settings: SearchSettings) -> Direction:
    """Return the languages to translate between, as the model names them. With one direction, it needs no -s or -t."""
    source, target = typed = settings.source, settings.target

    if family and (pairs := model.record.get("pairs")):
        source, target = settings.direction_among([_respelled(family, pair, typed) for pair in pairs])
    elif family and None in typed and (only := family.only_direction()):
        source, target = source or only[0], target or only[1]
    if source is None or target is None:
        raise CCLError(f"{model.name} does not say which one direction it translates in; give -s and -t.")
    return family.direction(source, target) if family else parse_direction(f"{source}-{target}") or (source, target)


def _respelled(family: Family, pair: Sequence[str], typed: Sequence[str | None]) -> list[str]:
    """Return a recorded pair in the user's spelling, where both mean one language, as `de` and `deu_Latn` do."""
    return [
        given if given and (code := family.find(given, side)) and code == family.find(own, side) else own
        for side, (own, given) in enumerate(zip(pair, typed, strict=True))
    ]


def _prompting_backend(name: str, direction: Direction, options: DecodingOptions, device: str) -> TextBackend:
    """Return the backend of a language model, which is asked for each translation with ALMA's prompt."""
    answerer = Answerer(name, options, device)
    room = answerer.spare_positions(answerer.encoder.prompt(Translation(1, *direction, ""))) - _RESERVED_POSITIONS
    if room < _LEAST_ROOM:
        raise CCLError(f"--max_new_tokens {options.max_new_tokens} leaves the model no room for a text; lower it.")

    def translate(sentences: Sequence[str], _is_strict: bool) -> list[list[Hypothesis]]:
        prompts = [Translation(number, *direction, text) for number, text in enumerate(sentences, 1)]
        return [[Hypothesis(*each)] for each in answerer.answer(prompts, "The sentences")]

    tokenize = functools.partial(answerer.tokenizer.encode, add_special_tokens=False, verbose=False)
    checks = _checks(direction, answerer.tokenizer, tokenize, min(room, max(_LONGEST, options.max_new_tokens // 2)))
    return TextBackend(direction, translate, *checks, samples=bool(options.temperature))


def _checks(direction: Direction, tokenizer: Any, tokenize: Any, longest: int) -> tuple[Any, Any, Words]:
    """Return a backend's `knows`, `fits` and `words`, for a model that reads up to `longest` ids from `tokenize`."""
    ids, unknown = functools.lru_cache(_REMEMBERED_WORDS)(tokenize), unknown_token(tokenizer)
    words = Words(direction, lambda word: len(ids(word)))
    return lambda text: unknown is None or unknown not in ids(text), lambda text: len(tokenize(text)) <= longest, words


class _ConvertedSearch(Search):
    """The search of a model that CTranslate2 runs."""

    def _generate(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[Written]:
        tokenizer, room = self.family.tokenizer, longest - 1 - len(frame.before_target)
        start, beam = [frame.decoder_start, *frame.before_target], self.options.beam
        with explaining_faults("run the model", self._model.device):
            if self.family.reads_speech:
                features = ctranslate2.StorageView.from_array(np.stack([each["input_features"] for each in sources]))
                # It writes at most half of max_length.
                results = self._model.generate(features, [start] * len(sources), beam_size=beam, max_length=2 * room)
                return [[([*each.sequences_ids[0], tokenizer.eos_token_id][:room], 0)] for each in results]
            results = self._model.translate_batch(
                [tokenizer.convert_ids_to_tokens(each["input_ids"].tolist()) for each in sources],
                [tokenizer.convert_ids_to_tokens(start[not self.family.starts_from_language :])] * len(sources),
                beam_size=beam,
                num_hypotheses=beam,
                return_scores=True,
                disable_unk=self._is_strict,
                no_repeat_ngram_size=2 * self._is_strict,
                max_input_length=0,
                min_decoding_length=0,
                max_decoding_length=longest - 1,
                # An OPUS-MT export of an earlier release can still write its padding.
                suppress_sequences=[[tokenizer.pad_token]] if self.family.config.model_type == "marian" else None,
            )

        def ids(pieces: list[str]) -> list[int]:
            return [*tokenizer.convert_tokens_to_ids(pieces[len(frame.before_target) :]), tokenizer.eos_token_id][:room]

        return [[(ids(pieces), score) for pieces, score in scored_hypotheses(each)] for each in results]
