"""Searching with a pretrained translator, and scoring its validation set while it is tuned."""

import itertools
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from statistics import fmean
from typing import Any

import torch
from accelerate.utils import gather_object
from sacrebleu import BLEU, CHRF
from tqdm.auto import tqdm
from transformers import DynamicCache, EncoderDecoderCache, GenerationMixin, Trainer

from ...data.languages import language_of
from ...errors import CCLError
from ...evaluation.scores.metrics import choose_tokenizer
from ...evaluation.scores.text import SentenceFile
from ..models import LogProbabilities, check_token_ids, context_length, forget_decoding_defaults, start_search
from ..options import DecodingOptions
from ..records.record_files import Direction, Speech
from ..records.tokenizing import Array, padding_token, unknown_token
from .encoding import Pair, PairEncoder, pad_pairs, read_resampled_clip, whisper_features
from .family import Family, Frame

logger = logging.getLogger(__name__)

METRICS = ("bleu", "chrf")
_MAX_NEW_TOKENS = DecodingOptions.max_new_tokens  # in validation
_SPARE_TOKENS = 10

Found = list[tuple[str, bool, float]]  # hypotheses: the text, whether it ended, and its mean log-probability
Written = list[tuple[list[int], float]]


class _BeamCache(EncoderDecoderCache):
    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        """Reorder self-attention only. A source's beams share the rest, and copying Whisper's takes most of a step."""
        self.self_attention_cache.reorder_cache(beam_idx)


class Search:
    """Translates in one direction. `most_growth` caps a translation at so many times its batch's longest source."""

    def __init__(
        self, model: Any, family: Family, direction: Direction, options: DecodingOptions, most_growth: int | None = None
    ) -> None:
        self._model, self.family, self.options, self._most_growth = model, family, options, most_growth
        self._encoder, self._frame = PairEncoder(family), family.frame(*direction)

    def translate(self, inputs: Iterable[Any], max_length: int | None = None) -> list[tuple[str, bool]]:
        """Return each input's translation, and whether that ended before the limit on its length.

        Sentences must fit the model, or be cut to `max_length` as in training. Signals are at 16 kHz, and must fit.
        """
        return [(text, has_ended) for (text, has_ended, _), *_ in self.hypotheses(inputs, max_length=max_length)]

    def hypotheses(self, inputs: Iterable[Any], is_strict: bool = False, max_length: int | None = None) -> list[Found]:
        """Return each input's hypotheses, best first. A strict search writes no unknown token and no bigram twice."""
        self._is_strict = is_strict
        if self.family.reads_speech:
            return list(self._translate_in_batches(whisper_features(signal, self.family) for signal in inputs))
        sentences = list(inputs)
        sources = [self._encoder.source(text, self._frame, max_length)[0] for text in sentences]
        order = [index for index, text in enumerate(sentences) if text.strip()]
        order.sort(key=lambda index: -len(sources[index]["input_ids"]))  # little padding
        bar = tqdm(order, "Translating", leave=False, disable=None)
        found = dict(zip(order, self._translate_in_batches(sources[index] for index in bar), strict=True))
        return [found.get(index, [("", True, 0.0)]) for index in range(len(sentences))]

    def _translate_in_batches(self, sources: Iterator[dict[str, Array]]) -> Iterator[Found]:
        self._arguments, frame = start_search(self.options), self._frame
        positions = context_length(self.family.config)
        while batch := list(itertools.islice(sources, self.options.batch_size)):
            room = self.options.max_new_tokens
            if self._most_growth and not self.family.reads_speech:
                room = min(room, self._most_growth * max(len(each["input_ids"]) for each in batch) + _SPARE_TOKENS)
            room += 1 + len(frame.before_target)
            for written in self._generate(batch, frame, min(room, positions or room)):
                yield [(*self._decode_translation(tokens), score) for tokens, score in written]

    def _generate(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[Written]:
        """Return each hypothesis's tokens after the forced ones. `longest` counts those and the decoder's start too."""
        model, tokenizer = self._model, self.family.tokenizer
        inputs: dict[str, Any] = pad_pairs(sources, padding_token(tokenizer))
        start, forced = [frame.decoder_start, *frame.before_target], dict[str, Any]()
        if self.family.reads_speech:
            inputs = {"input_features": inputs["input_features"].to(model.dtype)}
            inputs["attention_mask"] = torch.ones_like(inputs["input_features"][:, 0])  # unused, but it warns of none
            inputs["decoder_input_ids"] = torch.tensor([start] * len(sources))
        else:
            check_token_ids(int(inputs["input_ids"].max()), model.config, self.family.name)
            if frame.before_target:  # as a generated token, which counts in a beam's length
                forced = {"forced_bos_token_id": frame.before_target[0]}
        if self._is_strict:
            unknown = unknown_token(tokenizer)
            forced |= {"no_repeat_ngram_size": 2, "suppress_tokens": None if unknown is None else [unknown]}
        scores = LogProbabilities(beam := self.options.beam)
        with _plain_decoding(model):
            # Whisper's own generate would look for timestamps and languages.
            output = GenerationMixin.generate(
                model,
                **{key: value.to(model.device) for key, value in inputs.items()},
                max_length=longest,
                use_cache=True,
                cache=_BeamCache(DynamicCache(), DynamicCache()),
                decoder_start_token_id=frame.decoder_start,
                eos_token_id=tokenizer.eos_token_id,
                pad_token_id=padding_token(tokenizer),
                logits_processor=[scores],
                num_return_sequences=beam,
                **forced,
                **self._arguments,
            )
        given, ends = len(start) if self.family.reads_speech else 1, [tokenizer.eos_token_id]
        return [
            [(row[len(start) :], scores.mean(number, row[given:], ends)) for row in rows]
            for number, rows in enumerate(output.view(len(sources), beam, -1).tolist())
        ]

    def _decode_translation(self, tokens: list[int]) -> tuple[str, bool]:
        tokenizer, languages = self.family.tokenizer, {*self.family.language_ids.values()}
        words = list(itertools.takewhile(tokenizer.eos_token_id.__ne__, tokens))
        quiet = {"clean_up_tokenization_spaces": False} if self.family.reads_speech else {}  # or it warns of that
        unknown, special = unknown_token(tokenizer), {*tokenizer.all_special_ids, *languages}
        kept = [token for token in words if token == unknown or token not in special]
        text = tokenizer.decode(kept, skip_special_tokens=unknown not in kept, **quiet)
        text = text.replace(tokenizer.unk_token, "\ufffd") if unknown in kept else text
        return " ".join(text.splitlines()).strip(), len(words) < len(tokens)


@contextmanager
def _plain_decoding(model: Any) -> Iterator[None]:
    """Set the model's decoding defaults aside for a while. A forced end would hide that a translation was cut off."""
    own = model.generation_config
    forget_decoding_defaults(model)
    model.generation_config.forced_eos_token_id = model.generation_config.forced_bos_token_id = None
    try:
        yield
    finally:
        model.generation_config = own


class Validation:
    """Scores a validation set by greedy search. With several directions, each score is the mean of theirs."""

    def __init__(self, family: Family, pairs: Sequence[Pair], max_length: int) -> None:
        self._family, self._max_length = family, max_length
        directions = dict.fromkeys(pair[1:3] for pair in pairs)
        self._pairs = {each: [pair for pair in pairs if pair[1:3] == each] for each in directions}
        self._scorers = {each: _make_scorer(group) for each, group in self._pairs.items()}

    def scores(self, trainer: Any) -> dict[str, float]:
        """Return BLEU and chrF. All ranks call this together, and each translates a share."""
        model = trainer.accelerator.unwrap_model(trainer.model)
        model = model.get_base_model() if hasattr(model, "peft_config") else model  # with the adapters in its layers
        size = max(DecodingOptions.batch_size, trainer.args.per_device_eval_batch_size)
        options = DecodingOptions(max_new_tokens=_MAX_NEW_TOKENS, batch_size=size)
        rank, ranks, scores = trainer.args.process_index, trainer.args.world_size, []
        for direction, pairs in self._pairs.items():
            share = pairs[rank * len(pairs) // ranks : (rank + 1) * len(pairs) // ranks]
            inputs = (read_resampled_clip(pair.source) if isinstance(pair, Speech) else pair.source for pair in share)
            found = Search(model, self._family, direction, options).translate(inputs, self._max_length)
            scores.append(self._scorers[direction](gather_object([text for text, _ in found])))
        return dict(zip(METRICS, map(fmean, zip(*scores, strict=True)), strict=True))


class ValidatingTrainer(Trainer):
    """A Trainer that adds eval_bleu and eval_chrf to each evaluation, if it is given a `validation`."""

    validation: Validation | None = None

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        output = super().evaluation_loop(*args, **kwargs)
        if self.validation is not None:
            output.metrics.update({f"eval_{name}": score for name, score in self.validation.scores(self).items()})
        return output

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """Let the later model win a tie, since BLEU may stay at 0 while the model learns."""
        name = (self.args.metric_for_best_model or "").removeprefix("eval_")
        if name in METRICS and metrics[f"eval_{name}"] == self.state.best_metric:
            self.state.best_metric = None
        return super()._determine_best_metric(metrics, trial)


def _make_scorer(pairs: Sequence[Pair]) -> Callable[[list[str]], list[float]]:
    """Return a function that gives the BLEU and chrF of translations of these pairs, which have one direction."""
    lang = language_of(pairs[0].target_language).replace("yue", "zh")  # Cantonese is split as Chinese is
    references = SentenceFile("", lang, [pair.response or "" for pair in pairs]).natural
    try:
        bleu = BLEU(force=True, tokenize=choose_tokenizer(lang, "", references), references=[references])
    except (CCLError, RuntimeError):  # a script without spaces, or no MeCab
        logger.warning("No BLEU tokeniser is installed for %s, so validation BLEU counts characters.", lang)
        bleu = BLEU(force=True, tokenize="char", references=[references])
    metrics = bleu, CHRF(references=[references])
    return lambda lines: [each.corpus_score(SentenceFile("", lang, lines).natural, None).score for each in metrics]
