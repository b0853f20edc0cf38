"""BLEU and chrF of the validation set, as `ccl generate` and `ccl score` would give them."""

import logging
from collections.abc import Sequence
from statistics import fmean
from typing import Any

from accelerate.utils import gather_object
from sacrebleu import BLEU, CHRF
from transformers import Trainer

from ...errors import CCLError
from ...evaluation.scores.languages import choose_tokenizer, parse_pair
from ...evaluation.scores.text import Text
from ..options import DecodingOptions
from .encoding import Pair
from .family import Family
from .languages import language_of
from .search import Search

logger = logging.getLogger(__name__)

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
