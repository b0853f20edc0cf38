"""`ccl compare`: equal cost, choosing on validation, and a toy comparison through fairseq-train."""

import json
import operator
import shutil
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
from fairseq_runs import ccl, ccl_refusal
from hypothesis import given
from hypothesis import strategies as st
from report_files import Page
from sacrebleu import BLEU, CHRF
from scipy.stats import ttest_rel
from untrained_models import cache  # noqa: F401

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.compare import cost, job, running
from ccl_fairseq.workflows.compare.arms import ARMS, METHODS, options_for, read_tries
from ccl_fairseq.workflows.compare.plan import Plan
from ccl_fairseq.workflows.compare.results import read_results
from ccl_fairseq.workflows.compare.scheduling import run_all
from ccl_fairseq.workflows.compare.significance import bleu_counts, chrf_counts, p_over_seeds, score_of
from ccl_fairseq.workflows.train.defaults import Hardware, TextSize, choose
from ccl_fairseq.workflows.train.pacing import Speed

PAIRS = synthetic_pairs(60)
TOY = (
    "--encoder-layers 1 --decoder-layers 1 --width 16 --ffn-width 16 --heads 2 --batch-tokens 256 --beam 1 --device cpu"
)


def plan_of(tries, seeds):
    return Plan(ARMS, options_for(read_tries(tries)), seeds, {}, operator.itemgetter("valid_bleu"))


@given(st.floats(0.01, 0.1), st.floats(1, 3), st.floats(1, 3), st.sampled_from([{"minutes": 20}, {"updates": 5_000}]))
def test_each_arm_gets_the_updates_that_fill_the_same_time(one_view, rdrop, staged, length):
    costs, trials = {"baseline": one_view, "rdrop": rdrop * one_view, "staged": staged * one_view}, {}

    def measure_speed(_, choices, seconds):
        trials[choices.method] = min(choices.updates, int(seconds / costs[choices.method]))
        return Speed(1, costs[choices.method], 1, trials[choices.method])

    def with_stage_costs(_, choices, epochs):
        assert epochs == pytest.approx(2 * seconds / (costs["rdrop"] + one_view) / 10**4)  # about the real run's
        return choices

    seconds = 1_200 if "minutes" in length else 5_000 * one_view
    kind = SimpleNamespace(measure_speed=measure_speed, with_stage_costs=with_stage_costs)
    kind.updates_per_epoch = lambda *_: 10**4
    found = cost.equal_lengths(kind, None, choose(TextSize(1, 50), Hardware(2), length))
    assert found["seconds"] == pytest.approx(seconds, abs=1e-3)
    assert all(abs(found["updates"][arm] * each - found["seconds"]) <= each for arm, each in costs.items())
    assert found["updates"]["ccl"] == found["updates"]["rdrop"] and len(set(trials.values())) == 1


def test_the_stopwatch_leaves_out_starts_and_validations_and_goes_on_after_a_resume(tmp_path, monkeypatch):
    for events in (
        [(100, False, 10), (120, False, 20), (500, True, 25), (510, False, 30), (999, False, 40)],
        [(2_000, False, 30), (2_040, False, 40), (2_041, False, 40), (3_000, True, 40)],
    ):
        stopwatch = cost.Stopwatch(tmp_path / "timing.json")
        for now, is_validation, update in events:
            monkeypatch.setattr(cost, "time", SimpleNamespace(monotonic=lambda now=now: now))
            stopwatch(is_validation, {"num_updates": update})
    assert cost.Stopwatch(tmp_path / "timing.json").seconds_for(40) == 40 * (20 + 40) / 20


def test_each_arm_chooses_before_it_is_tested_and_a_lost_run_holds_up_no_other(tmp_path):
    plan, order = plan_of(["lr=0.1,0.2", "alpha=1,2"], 3), []
    best = {"baseline": {"lr": 0.2}, "rdrop": {"alpha": 2, "lr": 0.1}, "staged": {"alpha": 1, "lr": 0.2}}

    def run(each, pilot):
        order.append(each)
        assert (pilot and pilot["seed"]) == (each.seed if each.arm == "ccl" else None)
        if (each.arm, each.seed) == ("rdrop", 3):
            raise CCLError("It broke.")
        if (each.arm, each.seed) == ("ccl", 1):
            return {"skipped": "no gap"}
        result = {"seed": each.seed, "valid_bleu": each.settings == best.get(each.arm)}
        return result | ({"test": {}} if each.is_final else {})

    assert run_all(plan, METHODS, run, 1, tmp_path) == ["rdrop_alpha-2.0_lr-0.1_seed-3"]
    assert all(each.settings == best.get(each.arm, best["rdrop"]) for each in order if each.is_final)
    assert len([each for each in order if not each.is_final]) == 2 + 4 + 4
    tested = {arm: sorted(plan.tested(arm)) for arm in METHODS}
    assert tested == {"baseline": [1, 2, 3], "rdrop": [1, 2], "ccl": [2], "staged": [1, 2, 3]}


def test_an_arm_chooses_without_a_setting_that_fails(tmp_path):
    def run(each, _):
        if each.settings["lr"] == 1:
            raise CCLError("It diverged.")
        return {"seed": each.seed, "valid_bleu": each.settings["lr"]} | ({"test": {}} if each.is_final else {})

    plan = replace(plan_of(["lr=0.1,0.2,1"], 2), failed=set())
    assert run_all(plan, ["rdrop"], run, 1, tmp_path) == ["rdrop_lr-1.0_seed-1"]
    assert plan.chosen("rdrop") == {"lr": 0.2} and sorted(plan.tested("rdrop")) == [1, 2]
    assert not list(replace(plan, failed=set()).due(["rdrop"]))


def test_the_counts_give_sacrebleus_scores_and_scipys_test():
    references, systems, scores = [target for _, target in PAIRS], [], []
    for step in range(2, 8):
        lines = [" ".join(word for n, word in enumerate(line.split(), 1) if n % step) for line in references]
        systems.append({"counts": bleu_counts(lines, references, "13a"), "smoothing": "exp"})
        systems[-1]["chrf_counts"] = chrf_counts(lines, references)
        scores.append([metric().corpus_score(lines, [references]).score for metric in (BLEU, CHRF)])
    for metric, expected in zip(("bleu", "chrf"), zip(*scores, strict=True), strict=True):
        assert [score_of(system, metric) for system in systems] == pytest.approx(expected)
        assert p_over_seeds(systems[3:], systems[:3], metric) == pytest.approx(ttest_rel(expected[3:], expected[:3])[1])
    assert p_over_seeds(systems, systems) is None


@pytest.mark.usefixtures("warm")
def test_a_toy_comparison_resumes_grows_and_keeps_no_text(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("pairs.tsv").write_text("".join("\t".join(pair) + "\n" for pair in PAIRS))
    command = f"compare pairs.tsv -s en -t xx {TOY} --lr 0.02 --updates 8 --validations 1 --seeds 1 --out c".split()
    lengths = iter([{"seconds": 1, "updates": {"baseline": 14, "rdrop": 8, "ccl": 8, "staged": 6}}])
    monkeypatch.setattr(job, "equal_lengths", lambda *_: next(lengths))  # a second call would fail
    with monkeypatch.context() as patch:
        patch.setattr(job.Outcome, "write_report", lambda *_: None)
        patch.setattr(running, "resolve_t_max", lambda _: -1)
        ccl(*command, "--arms", "ccl")
    assert "ccl_seed-1 was not run: its pilot, rdrop_seed-1, has no positive gap" in capsys.readouterr().out
    shutil.rmtree("c/runs")
    Path("c/results/ccl_seed-1.json").unlink()
    ccl(*command)
    assert {run.name for run in Path("c/runs").iterdir()} == {"baseline_seed-1", "ccl_seed-1", "staged_seed-1"}
    assert "differs in --try" in ccl_refusal(*command, "--try", "alpha=1,2")

    results, page = read_results(Path("c/results")), Page(Path("c/report.html"))
    assert results["ccl_seed-1"]["history"][-1]["settings"]["schedule"] == "gap"
    assert [row[1] for row in page.table("Test scores")] == ["Updates", "14", "8", "8", "6"]
    assert [results[f"{arm}_seed-1"]["validations"][-1]["num_updates"] for arm in METHODS] == [14, 8, 8, 6]
    assert len(page.table("Differences")) == 1 + 2 * 5 and "one seed, so unconfirmed" in page.paragraphs[0]
    final = results["staged_seed-1"]["test"]["final"]
    assert [final[key] for key in ("bleu", "chrf")] == pytest.approx(
        [final["by_direction"]["en-xx"][key] for key in ("bleu", "chrf")]
    )
    assert not [text for pair in PAIRS for text in pair if text in json.dumps(results, ensure_ascii=False)]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--try width=16,32", "--try takes one of lr, alpha"),
        ("--try lr=0.1", "has one value for lr"),
        ("--try lr=0.1,fast", "--lr must be a number"),
        ("--arms rdrop,best", "--arms must be one of"),
        ("--seeds 0", "must be from 1 to"),
        ("", "exists and was not made by ccl compare"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_written(flags, cause, tmp_path):
    (table := tmp_path / "a.tsv").write_text("".join("\t".join(pair) + "\n" for pair in PAIRS))
    assert cause in ccl_refusal("compare", table, "-s", "en", "-t", "xx", "--out", tmp_path, *flags.split())
    assert list(tmp_path.iterdir()) == [table]
