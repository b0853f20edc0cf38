"""A metric's value for each system, and with several systems, a paired bootstrap against the first.

MERGED: Language pairs as users type them, and the BLEU tokeniser that suits a target language.
"""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import estimate_ci

from ...errors import CCLError

RESAMPLES = 1000
_SENTENCES_AT_A_TIME = 500  # chrF holds 40 kB of n-grams for each reference


class Measure(NamedTuple):
    score: float
    ci: float | None = None  # half the width of the 95% interval
    p: float | None = None

    @property
    def mark(self) -> str:
        """The paper's: a dagger for p < 0.05, and a double one for p < 0.01."""
        return "" if self.p is None or self.p >= 0.05 else "†" if self.p >= 0.01 else "‡"


class Column(NamedTuple):
    key: str
    label: str
    signature: str
    measures: list[Measure]


def sacrebleu_column(
    key: str, label: str, metric: Metric, systems: Sequence[list[str]], references: Sequence[list[str]] | None = None
) -> Column:
    """Without `references`, `metric` holds them.

    The figures are those of sacreBLEU's PairedTest, which holds every resample's statistics at once.
    """
    statistics = _sentence_statistics(metric, systems, references)
    scores = [metric._aggregate_and_compute(system).score for system in statistics]
    signature = metric.get_signature()
    if len(systems) == 1:
        return Column(key, label, str(signature), [Measure(scores[0])])
    tables = [np.array(system, np.float32) for system in statistics]
    by_resample = [
        [metric._compute_score_from_stats(table[rows].sum(0)).score for table in tables]
        for rows in _resamples(len(systems[0]))
    ]
    signature.update("seed", _seed())
    signature.update("bs", RESAMPLES)
    return Column(key, label, str(signature), _compared(scores, list(map(np.array, zip(*by_resample, strict=True)))))


def _sentence_statistics(
    metric: Metric, systems: Sequence[list[str]], references: Sequence[list[str]] | None
) -> list[list[Any]]:
    if references is None:
        return [metric._extract_corpus_statistics(system, None) for system in systems]
    statistics: list[list[Any]] = [[] for _ in systems]
    for start in range(0, len(systems[0]), _SENTENCES_AT_A_TIME):
        part = slice(start, start + _SENTENCES_AT_A_TIME)
        metric._ref_cache = metric._cache_references([lines[part] for lines in references])
        for own, system in zip(statistics, systems, strict=True):
            own += metric._extract_corpus_statistics(system[part], None)
    metric._ref_cache = None
    return statistics


def mean_column(key: str, label: str, signature: str, systems: Sequence[Sequence[float]]) -> Column:
    """For a metric that is a mean over sentences: sacreBLEU's test, on the resamples that it draws."""
    scores = np.array(systems, dtype=np.float64)
    means = scores.mean(1)
    if len(systems) == 1:
        return Column(key, label, signature, [Measure(float(means[0]))])
    resampled = np.array([[system[rows].mean() for system in scores] for rows in _resamples(scores.shape[1])])
    return Column(key, label, f"{signature}|bs:{RESAMPLES}|seed:{_seed()}", _compared(means.tolist(), [*resampled.T]))


def _compared(scores: list[float], resampled: list[NDArray[Any]]) -> list[Measure]:
    """`resampled` has each system's score on each resample."""
    others = zip(scores[1:], resampled[1:], strict=True)
    p_values = [None, *(bootstrap_p(system - resampled[0], score - scores[0]) for score, system in others)]
    intervals = [float(estimate_ci(system)[1]) for system in resampled]
    return _with_ties_cleared(list(map(Measure, scores, intervals, p_values)))


def draw_resamples(sentences: int) -> tuple[NDArray[np.int64], str]:
    """Those that sacreBLEU draws, and their seed."""
    return np.array(list(_resamples(sentences))), _seed()


def _resamples(sentences: int) -> Iterator[NDArray[np.int64]]:
    generator = np.random.default_rng(None if _seed() == "none" else int(_seed()))
    return (generator.choice(sentences, sentences) for _ in range(RESAMPLES))


def _seed() -> str:
    return os.environ.get("SACREBLEU_SEED", "12345").lower()


def bootstrap_p(differences: NDArray[np.float64], observed: float) -> float:
    """sacreBLEU's, from two systems' difference on each resample."""
    by_chance = abs(differences) - abs(differences).mean() > abs(observed)
    return (int(by_chance.sum()) + 1) / (RESAMPLES + 1)


def _with_ties_cleared(measures: list[Measure]) -> list[Measure]:
    """sacreBLEU's test gives two identical systems its smallest p, since no resample exceeds their difference of 0."""
    first, *others = measures
    return [first, *(other._replace(p=1.0) if other.score == first.score else other for other in others)]


logger = logging.getLogger(__name__)

# After a hyphen, only its capitals tell a region or a script from a language.
_LANGUAGE = r"([a-z]{2,3})(?:_[A-Za-z]+|-[A-Z]{2}|-[A-Z][a-z]{3})?"
_PAIR = re.compile(f"{_LANGUAGE}-{_LANGUAGE}")
_ALIASES = {"zho": "zh", "cmn": "zh", "yue": "zh", "jpn": "ja", "kor": "ko", "eng": "en", "deu": "de", "fra": "fr"}
# sacreBLEU's own choices, and characters for the other scripts that put no space between words.
_TOKENIZERS = {"zh": "zh", "ja": "ja-mecab", "ko": "ko-mecab", **dict.fromkeys(["th", "lo", "km", "my"], "char")}
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_HAN, _KANA = re.compile("[\u3400-\u9fff]"), re.compile("[\u3040-\u30ff]")


def parse_pair(pair: str) -> tuple[str, str]:
    found = _PAIR.fullmatch(pair) or _PAIR.fullmatch(pair.lower())
    if not found:
        raise CCLError(f"-l takes the source and target languages, such as en-de or en-zh_CN, and not {pair!r}.")
    return _ALIASES.get(found[1], found[1]), _ALIASES.get(found[2], found[2])


def choose_tokenizer(target_lang: str, reference_name: str, reference: list[str]) -> str:
    tokenizer = _TOKENIZERS.get(target_lang, "13a")
    text = "".join(reference)
    if tokenizer == "13a" and 2 * len(_UNSPACED.findall(text)) > sum(map(str.isalpha, text)):
        raise CCLError(
            f"{reference_name} is in a script without spaces, which the tokeniser for {target_lang} cannot split; "
            "check that -l ends with the reference's language, or give --tokenize."
        )
    return tokenizer


def language_of(code: str) -> str:
    """A file's ending need not be a language that `ccl score` knows, and is then "undetermined"."""
    try:
        return parse_pair(f"en-{code}")[1]
    except CCLError:
        return "und"


def guess_tokenizer(lang: str, split: str, references: list[str]) -> str:
    try:
        return choose_tokenizer(lang, split, references)
    except CCLError:  # ccl score would ask for another -l, which training does not have
        text = "".join(references)
        guess = "ja" if 20 * len(_KANA.findall(text)) > len(text) else "zh" if _HAN.search(text) else "th"
        logger.warning("%s has a script without spaces, so it is scored as %s and not as %s.", split, guess, lang)
        return choose_tokenizer(guess, split, references)
