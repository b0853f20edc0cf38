"""BLEU and chrF from the counts in result files, and two tests of a difference between arms.

A system is one model's entry under a result's "test".
"""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sacrebleu import BLEU, CHRF
from scipy.stats import ttest_1samp

from ...evaluation.scores.metrics import draw_resamples
from .plan import Result

Samples = Sequence[Sequence[int]] | NDArray[np.int64]


def bleu_counts(translations: Sequence[str], references: Sequence[str], tokenize: str) -> dict[str, Any]:
    """What BLEU needs of each sentence, so that systems can be tested against each other without their text."""
    metric = BLEU(force=True, effective_order=True, tokenize=tokenize)
    scores = [metric.sentence_score(ours, [theirs]) for ours, theirs in zip(translations, references, strict=True)]
    return {
        "length": [score.sys_len for score in scores],
        "reference_length": [score.ref_len for score in scores],
        "matches": [[score.counts[order] for score in scores] for order in range(4)],
    }


def chrf_counts(translations: Sequence[str], references: Sequence[str]) -> list[list[int]]:
    """The same for chrF, with a row for each sentence."""
    return CHRF()._extract_corpus_statistics(translations, [references])


def mean_score(systems: Sequence[Result], samples: Samples, metric: str = "bleu") -> NDArray[np.float64]:
    """Over the systems, on each sample of the test sentences."""
    return np.mean([(_bleu if metric == "bleu" else _chrf)(system, samples) for system in systems], 0)


def _bleu(system: Result, samples: Samples) -> list[float]:
    counts, smoothing = system["counts"], system.get("smoothing", "none")
    ngrams = [np.maximum(np.array(counts["length"]) - order, 0) for order in range(4)]
    table = np.array([*counts["matches"], *ngrams, counts["length"], counts["reference_length"]])
    sums = (table[:, rows].sum(1).tolist() for rows in samples)
    return [BLEU.compute_bleu(each[:4], each[4:8], each[8], each[9], smoothing).score for each in sums]


def _chrf(system: Result, samples: Samples) -> list[float]:
    table, metric = np.array(system["chrf_counts"]), CHRF()
    return [metric._compute_f_score(table[rows].sum(0).tolist()) for rows in samples]


def score_of(system: Result, metric: str = "bleu") -> float:
    return float(mean_score([system], [range(len(system["counts"]["length"]))], metric)[0])


def p_over_sentences(systems: Sequence[Result], controls: Sequence[Result], metric: str = "bleu") -> float:
    """Would these very models differ on other sentences? A paired bootstrap of the seeds' mean.

    It is two-sided like the test beside it, which sacreBLEU's is not.
    """
    samples, _ = draw_resamples(len(systems[0]["counts"]["length"]))
    observed = statistics.mean(gains(systems, controls, metric))
    differences = mean_score(systems, samples, metric) - mean_score(controls, samples, metric)
    by_chance = abs(differences - differences.mean()) >= abs(observed)
    return (int(by_chance.sum()) + 1) / (len(samples) + 1)


def p_over_seeds(systems: Sequence[Result], controls: Sequence[Result], metric: str = "bleu") -> float | None:
    """Would other seeds differ on these sentences? A paired t-test, since a seed fixes the start and the batches."""
    return p_of_differences(gains(systems, controls, metric))


def p_of_differences(differences: Sequence[float]) -> float | None:
    """A t-test against 0. None if they do not vary, as with one seed."""
    return float(ttest_1samp(differences, 0).pvalue) if max(differences) - min(differences) > 1e-9 else None


def gains(systems: Sequence[Result], controls: Sequence[Result], metric: str = "bleu") -> list[float]:
    return [score_of(one, metric) - score_of(other, metric) for one, other in zip(systems, controls, strict=True)]
