"""A metric's value for each system, and with several systems, a paired bootstrap against the first."""

import os
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from sacrebleu.metrics.base import Metric
from sacrebleu.significance import PairedTest, estimate_ci

RESAMPLES = 1000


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


def sacrebleu_column(key: str, label: str, metric: Metric, systems: Sequence[list[str]]) -> Column:
    """`metric` holds the references."""
    if len(systems) == 1:
        measures = [Measure(metric.corpus_score(systems[0], None).score)]
        return Column(key, label, str(metric.get_signature()), measures)
    named = [(str(index), system) for index, system in enumerate(systems)]
    signatures, results = PairedTest(named, {key: metric}, None, "bs", RESAMPLES)()  # type: ignore[arg-type]
    ((name, signature),) = signatures.items()
    measures = [Measure(found.score, float(found.ci), found.p_value) for found in results[name]]  # type: ignore[union-attr, arg-type]
    return Column(key, label, str(signature), _with_ties_cleared(measures))


def mean_column(key: str, label: str, signature: str, systems: Sequence[Sequence[float]]) -> Column:
    """For a metric that is a mean over sentences: sacreBLEU's test, on the resamples that it draws."""
    scores = np.array(systems, dtype=np.float64)
    means = scores.mean(1)
    if len(systems) == 1:
        return Column(key, label, signature, [Measure(float(means[0]))])
    rows, seed = draw_resamples(scores.shape[1])
    resampled = np.array([system[rows].mean(1) for system in scores])
    p_values = [None, *map(bootstrap_p, resampled[1:] - resampled[0], means[1:] - means[0])]
    intervals = [float(estimate_ci(system)[1]) for system in resampled]
    measures = list(map(Measure, means.tolist(), intervals, p_values))
    return Column(key, label, f"{signature}|bs:{RESAMPLES}|seed:{seed}", _with_ties_cleared(measures))


def draw_resamples(sentences: int) -> tuple[NDArray[np.int64], str]:
    """Those that sacreBLEU draws, and their seed."""
    seed = os.environ.get("SACREBLEU_SEED", "12345").lower()
    return np.random.default_rng(None if seed == "none" else int(seed)).choice(sentences, (RESAMPLES, sentences)), seed


def bootstrap_p(differences: NDArray[np.float64], observed: float) -> float:
    """sacreBLEU's, from two systems' difference on each resample."""
    by_chance = abs(differences) - abs(differences).mean() > abs(observed)
    return (int(by_chance.sum()) + 1) / (RESAMPLES + 1)


def _with_ties_cleared(measures: list[Measure]) -> list[Measure]:
    """sacreBLEU's test gives two identical systems its smallest p, since no resample exceeds their difference of 0."""
    first, *others = measures
    return [first, *(other._replace(p=1.0) if other.score == first.score else other for other in others)]
