import json
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from fairseq_runs import SHARED_DATA, ccl, needs_shared
from sacrebleu import BLEU, CHRF, TER
from sacrebleu.significance import PairedTest

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.evaluation.scores import metrics
from ccl_fairseq.evaluation.scores.metrics import Estimate, mean_column, sacrebleu_column


@pytest.mark.parametrize(("p", "mark"), [(None, ""), (0.05, ""), (0.049, "†"), (0.01, "†"), (0.009, "‡")])
def test_p_values_get_the_papers_daggers(p, mark):
    assert Estimate(30, 1, p).mark == mark


@needs_shared("wmt22")
def test_the_bootstrap_is_sacrebleus_but_for_a_tie(tmp_path, capsys):
    files = []
    for name in ("ref.A", "hyp.Online-W", "hyp.Lan-Bridge", "hyp.LT22"):
        lines = (SHARED_DATA / "wmt22" / f"generaltest2022.de-en.{name}.en").read_bytes().split(b"\n")
        files.append(tmp_path / name)
        files[-1].write_bytes(b"\n".join(lines[:300]))
    reference, *systems = files
    command = [sys.executable, "-m", "sacrebleu", reference, "-i", *systems, "--paired-bs", "-f", "text", "-w", "2"]
    expected = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    ccl("score", *systems, systems[0], "--ref", reference, "-l", "de-en", "--json")
    first, close, worse, same = json.loads(capsys.readouterr().out)
    assert all(f"± {record['bleu_ci']:.2f})" in expected for record in (first, close, worse))
    assert f"(p = {close['bleu_p']:.4f})" in expected and close["bleu_p"] > 0.01
    assert [(record["bleu_p"], record["bleu_mark"]) for record in (first, same)] == [(None, ""), (1, "")]

    ccl("score", *systems, "--ref", reference, "-l", "de-en")
    assert f"{worse['bleu']:.2f}‡ ± {worse['bleu_ci']:.2f} (p = 0.001, worse)" in capsys.readouterr().out


def systems_and_reference(sentences):
    reference = [target for _, target in synthetic_pairs(sentences)]
    rng = np.random.default_rng(0)
    systems = [[" ".join(word for word in line.split() if rng.random() < 0.8) for line in reference] for _ in range(3)]
    return systems, reference


@pytest.mark.parametrize("metric", [BLEU, CHRF])
def test_the_figures_are_those_of_sacrebleus_paired_test_to_the_last_bit(metric, monkeypatch):
    monkeypatch.setattr(metrics, "_SENTENCES_AT_A_TIME", 40)
    systems, reference = systems_and_reference(101)
    signatures, results = PairedTest(list(enumerate(systems)), {"": metric(references=[reference])}, None, "bs")()
    ((name, signature),) = signatures.items()
    column = sacrebleu_column("", "", metric(), systems, [reference])
    assert column.measures == [(each.score, each.ci, each.p_value) for each in results[name]]
    assert column.signature == str(signature)


def test_the_bootstrap_holds_one_resample_at_a_time():
    scores = np.random.default_rng(0).random((2, 5_000))
    tracemalloc.start()
    mean_column("", "", "", scores)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4_000_000  # the thousand resamples' rows alone take 40 MB


@pytest.mark.parametrize("gain", [0, 0.05, 0.5])
def test_a_mean_over_sentences_gets_the_same_test(gain):
    # Against one-word references, TER is the mean of the words inserted.
    rng = np.random.default_rng(1)
    errors = [rng.poisson(2, 211), rng.poisson(2 - gain, 211)]
    systems = [["a" + " b" * count for count in counts] for counts in errors]
    expected = sacrebleu_column("", "", TER(), systems, [["a"] * 211]).measures
    actual = mean_column("", "", "", [100 * counts for counts in errors]).measures
    assert actual[0][:2] == pytest.approx(expected[0][:2], abs=1e-3) and actual[0].p is None
    assert actual[1] == pytest.approx(expected[1], abs=1e-3)
