"""scripts/study: its order of work, its statistics, and a toy run through the stock commands."""

import json
import os
import runpy
import sys
from dataclasses import replace

import numpy as np
import pytest
from fairseq_runs import REPOSITORY, TINY, history
from iwslt_release import write_release_with_a_gap

from ccl_fairseq.workflows.compare.results import read_results
from ccl_fairseq.workflows.compare.significance import p_over_sentences, score_of

STUDY = REPOSITORY / "scripts" / "study"
sys.path.append(str(STUDY))

from arms import ARMS, CHECKPOINTS, plan_for  # noqa: E402
from scales import SCALES  # noqa: E402
from tables import tables  # noqa: E402


def test_only_settings_chosen_on_validation_see_the_test_set():
    results, order = {}, []
    plan = plan_for(SCALES["multi30k"], 3, results)
    while job := next(plan.due(ARMS), None):
        assert job.pilot is None or "test" in results[job.pilot]
        # The winner comes out lower when it is trained again, as on another machine.
        score = 10 if job.is_final else 30 if job.settings.get("ccl-alpha") == 5 else 20
        results[job.name] = {"validations": [{"valid_bleu": score}], **({"test": {}} if job.is_final else {})}
        order.append(job)
    finals = [job for job in order if job.is_final]
    assert {job.settings["ccl-alpha"] for job in finals if job.arm.startswith("rdrop")} == {5}
    assert {arm: [job.seed for job in finals if job.arm == arm] for arm in ARMS} == {
        arm: [1] if ARMS[arm].one_seed else [1, 2, 3] for arm in ARMS
    }


def test_the_test_over_sentences_is_two_sided():
    def system(matches):
        return {"counts": {"matches": [matches] * 4, "length": [20] * 100, "reference_length": [20] * 100}}

    # The difference is 1.93 of its standard errors.
    gains = np.array([1] * 30 + [-1] * 17 + [0] * 53)
    better, worse = system(10 + gains), system([10] * 100)
    assert p_over_sentences([better], [worse]) == p_over_sentences([worse], [better]) == pytest.approx(0.055, abs=0.02)
    assert p_over_sentences([worse], [worse]) == 1


def test_the_docs_hold_the_tables_of_the_committed_results():
    results = read_results(REPOSITORY / "docs" / "results" / "multi30k")
    for system in (result["test"][name] for result in results.values() if "test" in result for name in CHECKPOINTS):
        assert score_of(system) == pytest.approx(system["bleu"])
    found = tables(plan_for(SCALES["multi30k"], 3, results), SCALES["multi30k"])
    text = (REPOSITORY / "docs" / "study.md").read_text()
    assert found and [title for title, table in found.items() if table not in text] == []


@pytest.mark.usefixtures("warm")
def test_a_toy_study_goes_on_from_its_result_files(corpus, tmp_path, monkeypatch, capsys):
    archive, results = write_release_with_a_gap(tmp_path, corpus), tmp_path / "results"
    monkeypatch.setitem(SCALES, "iwslt14", replace(SCALES["iwslt14"], prepare="--bpe-merges 100"))
    monkeypatch.setenv("PATH", os.defpath)

    def study(work, *flags):
        toy = [*TINY, "--max-update", 35, "--warmup-updates", 5, "--eval-bleu-args", '{"beam": 1, "max_len_b": 5}']
        command = [STUDY, "iwslt14", archive, tmp_path / work, "--results", results, "--seeds", 1, *toy, *flags]
        monkeypatch.setattr(sys, "argv", list(map(str, command)))
        runpy.run_path(str(STUDY), run_name="__main__")
        return capsys.readouterr().out

    study("first work", "--arms", "rdrop")
    printed = study("second work", "--arms", "rdrop-ccl")
    (pilot,), (run,) = ((tmp_path / work / "runs").iterdir() for work in ("first work", "second work"))
    assert history(run)[0]["settings"]["t_max"] == history(pilot)[3]["gap"]
    best = json.loads((results / f"{run.name}.json").read_text())["test"]["best"]
    assert score_of(best) == pytest.approx(best["bleu_compound_split"]) and f"| {score_of(best):.2f} " in printed
    with pytest.raises(SystemExit, match="other flags or text"):
        study("second work", "--lr", 1)
    with pytest.raises(SystemExit, match="has no COMET"):
        study("second work", "--comet")
    with pytest.raises(SystemExit):
        study("second work", "--seed", 5)
    assert "the study sets --seed" in capsys.readouterr().err
