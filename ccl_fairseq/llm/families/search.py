"""A translator's output for pairs, in their order.

MERGED: BLEU and chrF of the validation set, as `ccl generate` and `ccl score` would give them.
"""

import itertools
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import torch
from accelerate.utils import gather_object
from sacrebleu import BLEU, CHRF
from tqdm.auto import tqdm
from transformers import DynamicCache, EncoderDecoderCache, GenerationMixin, Trainer

from ...errors import CCLError
from ...evaluation.scores.metrics import choose_tokenizer, parse_pair
from ...evaluation.scores.text import Text, listed
from ..models import check_token_ids, context_length, forget_decoding_defaults
from ..options import DecodingOptions
from ..records.encoding import Array, padding_token
from ..records.reading import Direction, Speech, Translation, blaming
from .encoding import Pair, PairEncoder, pad_pairs
from .family import Family, Frame
from .languages import language_of

logger = logging.getLogger(__name__)

Input = tuple[int, dict[str, Array]]  # a pair's index, and its source or a part of its clip
_SPARE_TOKENS = 10


class Output(NamedTuple):
    texts: list[str]
    unfinished: list[int]  # the records whose search reached its limit


class _BeamCache(EncoderDecoderCache):
    def reorder_cache(self, beam_idx: torch.LongTensor) -> None:
        """A source's beams share its keys and values. Copying Whisper's would take most of each step."""
        self.self_attention_cache.reorder_cache(beam_idx)


class Search:
    """`max_length` cuts long sources, as training does. Without it, one that the model cannot take is refused.

    `most_growth` ends a translation at about so many times its batch's longest source.
    """

    def __init__(
        self,
        model: Any,
        family: Family,
        options: DecodingOptions,
        max_length: int | None = None,
        most_growth: int | None = None,
    ) -> None:
        self._model, self.family, self._options = model, family, options
        self._max_length, self._most_growth = max_length, most_growth
        self._encoder, self._positions = PairEncoder(family), context_length(model.config)

    def __call__(self, pairs: Sequence[Pair], origin: Path | str) -> Output:
        """An empty source keeps its place, with an empty translation."""
        parts: list[list[str]] = [[] for _ in pairs]
        unfinished = set()
        with tqdm(None, "Translating", len(pairs), leave=False, disable=None) as bar:
            for direction in dict.fromkeys(pair[1:3] for pair in pairs):
                chosen = {index: pair for index, pair in enumerate(pairs) if pair[1:3] == direction}
                inputs = self._clips(chosen) if self.family.reads_speech else self._sentences(chosen, origin)
                for index, text, is_finished in self.of_inputs(inputs, direction):
                    parts[index].append(text)
                    unfinished |= set() if is_finished else {pairs[index].record}
                    bar.update()
        return Output([" ".join(filter(None, each)) for each in parts], sorted(unfinished))

    def of_inputs(self, inputs: Iterator[Input], direction: Direction) -> Iterator[tuple[int, str, bool]]:
        """Each one's index and translation, and whether that came to its end."""
        frame = self.family.frame(*direction)
        while batch := list(itertools.islice(inputs, self._options.batch_size)):
            indices, sources = zip(*batch, strict=True)
            room = self._options.max_new_tokens
            if self._most_growth and not self.family.reads_speech:
                room = min(room, self._most_growth * max(len(each["input_ids"]) for each in sources) + _SPARE_TOKENS)
            room += 1 + len(frame.before_target)
            found = self._tokens(sources, frame, min(room, self._positions or room))
            yield from ((index, *self._text(tokens)) for index, tokens in zip(indices, found, strict=True))

    def _sentences(self, pairs: dict[int, Pair], origin: Path | str) -> Iterator[Input]:
        inputs = []
        for index, pair in pairs.items():
            if isinstance(pair, Translation) and pair.source.strip():
                with blaming(origin, pair.record):
                    columns, _ = self._encoder.source(pair, self._max_length)
                    if self._positions is not None and (length := len(columns["input_ids"])) > self._positions:
                        raise CCLError(f"its {length} tokens exceed the model's {self._positions}; split it up")
                check_token_ids(int(columns["input_ids"].max()), self._model.config, self.family.name)
                inputs.append((index, columns))
        return iter(sorted(inputs, key=lambda each: -len(each[1]["input_ids"])))  # little padding

    def _clips(self, pairs: dict[int, Pair]) -> Iterator[Input]:
        from .encoding import features, read_signal, windows

        extractor, long = self.family.processor.feature_extractor, []
        for index, pair in pairs.items():
            assert isinstance(pair, Speech)
            parts = list(windows(read_signal(pair.source, extractor), extractor))
            long += [pair.record] * (len(parts) > 1)
            yield from ((index, features(part, extractor)) for part in parts)
        if long:
            logger.warning(
                "%d clips are over the model's %d seconds, so each was translated in parts, divided at pauses "
                "(input %s).",
                *(len(long), extractor.chunk_length, listed(long)),
            )

    def _tokens(self, sources: Sequence[dict[str, Array]], frame: Frame, longest: int) -> list[list[int]]:
        """Those after the forced ones. `longest` counts the decoder's start and the forced ones too."""
        model, options, tokenizer = self._model, self._options, self.family.tokenizer
        inputs: dict[str, Any] = pad_pairs(sources, padding_token(tokenizer))
        start, forced = [frame.decoder_start, *frame.before_target], {}
        if self.family.reads_speech:
            inputs = {"input_features": inputs["input_features"].to(model.dtype)}
            inputs["attention_mask"] = torch.ones_like(inputs["input_features"][:, 0])  # unused, but it warns of none
            inputs["decoder_input_ids"] = torch.tensor([start] * len(sources))
        elif frame.before_target:  # as a generated token, which counts in a beam's length
            forced = {"forced_bos_token_id": frame.before_target[0]}
        sampling = {"temperature": options.temperature, "top_k": 0} if options.temperature else {}
        with _plain_decoding(model):
            # Whisper's own generate would look for timestamps and languages.
            output = GenerationMixin.generate(
                model,
                **{key: value.to(model.device) for key, value in inputs.items()},
                max_length=longest,
                num_beams=options.beam,
                do_sample=bool(sampling),
                use_cache=True,
                cache=_BeamCache(DynamicCache(), DynamicCache()),
                decoder_start_token_id=frame.decoder_start,
                eos_token_id=tokenizer.eos_token_id,
                pad_token_id=padding_token(tokenizer),
                **forced,
                **sampling,
            )
        return output[:, len(start) :].tolist()

    def _text(self, tokens: list[int]) -> tuple[str, bool]:
        tokenizer, languages = self.family.tokenizer, {*self.family.language_ids.values()}
        words = list(itertools.takewhile(tokenizer.eos_token_id.__ne__, tokens))
        quiet = {"clean_up_tokenization_spaces": False} if self.family.reads_speech else {}  # or it warns of that
        text = tokenizer.decode([token for token in words if token not in languages], skip_special_tokens=True, **quiet)
        return " ".join(text.splitlines()).strip(), len(words) < len(tokens)


@contextmanager
def _plain_decoding(model: Any) -> Iterator[None]:
    """A model in training is saved with its own defaults. A forced end would hide that a translation was cut off."""
    own = model.generation_config
    forget_decoding_defaults(model)
    plain = model.generation_config
    plain.forced_eos_token_id = plain.forced_bos_token_id = None
    try:
        yield
    finally:
        model.generation_config = own


METRICS = ("bleu", "chrf")
_MAX_NEW_TOKENS = DecodingOptions.max_new_tokens


class Validation:
    """Greedy search. With several directions, each score is the mean of theirs."""

    def __init__(self, family: Family, pairs: Sequence[Pair], max_length: int) -> None:
        self._family, self._pairs, self._max_length = family, pairs, max_length
        directions = dict.fromkeys(pair[1:3] for pair in pairs)
        rows = ([index for index, pair in enumerate(pairs) if pair[1:3] == each] for each in directions)
        self._directions = [(each, _References([pairs[index] for index in each])) for each in rows]

    def scores(self, trainer: Any) -> dict[str, float]:
        """All ranks call this together."""
        model = trainer.accelerator.unwrap_model(trainer.model)
        model = model.get_base_model() if hasattr(model, "peft_config") else model  # with the adapters in its layers
        size = max(DecodingOptions.batch_size, trainer.args.per_device_eval_batch_size)
        options = DecodingOptions(max_new_tokens=_MAX_NEW_TOKENS, batch_size=size)
        rank, ranks = trainer.args.process_index, trainer.args.world_size
        share = self._pairs[rank * len(self._pairs) // ranks : (rank + 1) * len(self._pairs) // ranks]
        texts = gather_object(Search(model, self._family, options, self._max_length)(share, "Validation").texts)
        scores = [references.scores([texts[index] for index in rows]) for rows, references in self._directions]
        return dict(zip(METRICS, map(fmean, zip(*scores, strict=True)), strict=True))


class ValidatingTrainer(Trainer):
    """Adds eval_bleu and eval_chrf to each evaluation, if it is given a `validation`."""

    validation: Validation | None = None

    def evaluation_loop(self, *args: Any, **kwargs: Any) -> Any:
        output = super().evaluation_loop(*args, **kwargs)
        if self.validation is not None:
            output.metrics.update({f"eval_{name}": score for name, score in self.validation.scores(self).items()})
        return output

    def _determine_best_metric(self, metrics: dict[str, float], trial: Any) -> bool:
        """A tie goes to the later model, since BLEU may stay at 0 while the model learns."""
        name = (self.args.metric_for_best_model or "").removeprefix("eval_")
        if name in METRICS and metrics[f"eval_{name}"] == self.state.best_metric:
            self.state.best_metric = None
        return super()._determine_best_metric(metrics, trial)


class _References:
    def __init__(self, pairs: Sequence[Pair]) -> None:
        self._lang = parse_pair(f"en-{language_of(pairs[0].target_language)}")[1]
        references = self._natural([pair.response or "" for pair in pairs])
        try:
            bleu = BLEU(force=True, tokenize=choose_tokenizer(self._lang, "", references), references=[references])
        except (CCLError, RuntimeError):  # a script without spaces, or no MeCab
            logger.warning("No BLEU tokeniser is installed for %s, so validation BLEU counts characters.", self._lang)
            bleu = BLEU(force=True, tokenize="char", references=[references])
        self._metrics = bleu, CHRF(references=[references])

    def scores(self, translations: list[str]) -> list[float]:
        return [metric.corpus_score(self._natural(translations), None).score for metric in self._metrics]

    def _natural(self, lines: list[str]) -> list[str]:
        return Text("The validation text", self._lang, lines).natural
