"""BLEU from the counts in result files, and two tests of a difference between arms.

A system is one checkpoint's entry under a result's "test".
"""

import statistics
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from plan import Result
from sacrebleu import BLEU
from scipy.stats import ttest_rel

from ccl_fairseq.evaluation.scores.measures import draw_resamples


def mean_bleu(systems: Sequence[Result], samples: Sequence[Sequence[int]] | NDArray[np.int64]) -> NDArray[np.float64]:
    """Over the systems, on each sample of the test sentences."""
    scores = []
    for system in systems:
        counts = system["counts"]
        ngrams = [np.maximum(np.array(counts["length"]) - order, 0) for order in range(4)]
        table = np.array([*counts["matches"], *ngrams, counts["length"], counts["reference_length"]])
        sums = (table[:, rows].sum(1).tolist() for rows in samples)
        scores.append([BLEU.compute_bleu(each[:4], each[4:8], *each[8:]).score for each in sums])
    return np.mean(scores, 0)


def bleu(system: Result) -> float:
    return float(mean_bleu([system], [range(len(system["counts"]["length"]))])[0])


def p_over_sentences(systems: Sequence[Result], controls: Sequence[Result]) -> float:
    """Would these very models differ on other sentences? A paired bootstrap of the seeds' mean.

    It is two-sided like the test beside it, which sacreBLEU's is not.
    """
    samples, _ = draw_resamples(len(systems[0]["counts"]["length"]))
    observed = statistics.mean(map(bleu, systems)) - statistics.mean(map(bleu, controls))
    differences = mean_bleu(systems, samples) - mean_bleu(controls, samples)
    by_chance = abs(differences - differences.mean()) >= abs(observed)
    return (int(by_chance.sum()) + 1) / (len(samples) + 1)


def p_over_seeds(systems: Sequence[Result], controls: Sequence[Result]) -> float | None:
    """Would other seeds differ on these sentences? A paired t-test, since a seed fixes the start and the batches."""
    return float(ttest_rel(list(map(bleu, systems)), list(map(bleu, controls))).pvalue) if len(systems) > 1 else None
