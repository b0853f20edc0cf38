"""A run's result file, which holds n-gram counts and no text, and the scores and tests that follow from the counts.

A system is one model's entry under a result's "test".
"""

import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sacrebleu import BLEU, CHRF
from scipy.stats import ttest_1samp

from ...evaluation.runs import RecordedRun, read_run
from ...evaluation.scores.metrics import draw_resamples
from ...files.atomic import write_text_atomically
from ...files.records import read_record
from .arms import Result

FORMAT = 1
MODEL = "final"  # the system under a result's "test"


def read_results(folder: Path) -> dict[str, Result]:
    """Return the folder's results by their runs' names."""
    results = {path.stem: read_record(path, FORMAT) for path in sorted(folder.glob("*.json"))}
    for result in results.values():
        if "best" in result.get("test", ()):  # as the study of the paper's curriculum stored it
            result["test"][MODEL] = result["test"]["best"]
            result["choices"] = {"updates": result["validations"][-1]["num_updates"]}
    return results


def write_result(folder: Path, name: str, result: Result) -> None:
    """Write a result with one line for each key, since indented counts would take thousands."""
    entries = {"format": FORMAT, **result}
    lines = (f'"{key}":{json.dumps(value, separators=(",", ":"))}' for key, value in entries.items())
    folder.mkdir(parents=True, exist_ok=True)
    write_text_atomically(folder / f"{name}.json", "{\n" + ",\n".join(lines) + "\n}\n")


def read_curves(save_folder: Path) -> Result:
    """Return a run's validations and history. The CL losses keep every digit, since T_max is read from them."""
    run = read_run(save_folder, save_folder.name)
    history = [
        {key: [round(each, 4) for each in value] if isinstance(value, list) else value for key, value in row.items()}
        for row in run.history
    ]
    for row in history[:-1]:
        del row["settings"]
    return {"validations": run.validations, "history": history}


def as_run(name: str, result: Result) -> RecordedRun:
    """Return a stored result as the `RecordedRun` that the report plots."""
    return RecordedRun(name, result["validations"], result["history"])


def make_system(pairs: Sequence[tuple[str, str]], tokenised: Sequence[tuple[str, str]]) -> Result:
    """Return the scores and each sentence's counts for pairs of a translation and its reference."""
    bleu = BLEU(force=True, effective_order=True, tokenize="none")
    scores = [bleu.sentence_score(translation, [reference]) for translation, reference in tokenised]
    counts = {"length": [each.sys_len for each in scores], "reference_length": [each.ref_len for each in scores]}
    matches = [[each.counts[order] for each in scores] for order in range(4)]
    translations, references = zip(*pairs, strict=True)
    chrf_counts = CHRF()._extract_corpus_statistics(translations, [references])
    system = {"counts": {**counts, "matches": matches}, "smoothing": "exp", "chrf_counts": chrf_counts}
    return {metric: score_of(system, metric) for metric in ("bleu", "chrf")} | system


def score_of(system: Result, metric: str = "bleu") -> float:
    """Return a system's BLEU or chrF on the whole test set, from its counts."""
    return float(_scores(system, [range(len(system["counts"]["length"]))], metric)[0])


def _scores(system: Result, samples: Any, metric: str) -> NDArray[np.float64]:
    """Return a system's score on each sample of the test sentences."""
    if metric == "chrf":
        table, chrf = np.array(system["chrf_counts"]), CHRF()
        return np.array([chrf._compute_f_score(table[rows].sum(0).tolist()) for rows in samples])
    counts, smoothing = system["counts"], system.get("smoothing", "none")
    ngrams = [np.maximum(np.array(counts["length"]) - order, 0) for order in range(4)]
    table = np.array([*counts["matches"], *ngrams, counts["length"], counts["reference_length"]])
    sums = (table[:, rows].sum(1).tolist() for rows in samples)
    return np.array([BLEU.compute_bleu(each[:4], each[4:8], each[8], each[9], smoothing).score for each in sums])


class Difference(NamedTuple):
    """An arm's gain over its control in each seed, with the p-values of the two tests."""

    gains: list[float]
    p_sentences: float
    p_seeds: float | None

    def cells(self) -> dict[str, str]:
        cells = {"Seeds": str(len(self.gains)), "Difference": with_spread(self.gains, "+")}
        p_seeds = "" if self.p_seeds is None else f"{self.p_seeds:.3f}"
        return cells | {"p, sentences": f"{self.p_sentences:.3f}", "p, seeds": p_seeds}


def compare_systems(systems: Sequence[Result], controls: Sequence[Result], metric: str) -> Difference:
    """Test systems against controls of the same seeds. The bootstrap is two-sided, which sacreBLEU's is not."""
    pairs, (samples, _) = list(zip(systems, controls, strict=True)), draw_resamples(len(systems[0]["counts"]["length"]))
    gains = [score_of(one, metric) - score_of(other, metric) for one, other in pairs]
    resampled = np.mean([_scores(one, samples, metric) - _scores(other, samples, metric) for one, other in pairs], 0)
    by_chance = abs(resampled - resampled.mean()) >= abs(statistics.mean(gains))
    return Difference(gains, (int(by_chance.sum()) + 1) / (len(samples) + 1), p_over_seeds(gains))


def p_over_seeds(gains: Sequence[float]) -> float | None:
    """Return the p-value of a t-test of the gains against 0, or None if they do not vary, as with one seed."""
    return float(ttest_1samp(gains, 0).pvalue) if max(gains) - min(gains) > 1e-9 else None


def with_spread(values: Sequence[float], sign: str = "") -> str:
    """Return the mean and the sample standard deviation as text."""
    return f"{statistics.mean(values):{sign}.2f}" + (f" ± {statistics.stdev(values):.2f}" if len(values) > 1 else "")
