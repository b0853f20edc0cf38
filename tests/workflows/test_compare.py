"""`ccl compare`: equal cost, choosing on validation, and toy comparisons through fairseq-train."""

import json
import multiprocessing
import os
import shutil
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from fairseq_runs import REPOSITORY, ccl, ccl_refusal, run
from hypothesis import given
from hypothesis import strategies as st
from report_files import Page
from sacrebleu import BLEU, CHRF
from scipy.stats import ttest_rel
from untrained_models import cache  # noqa: F401

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.compare import running
from ccl_fairseq.workflows.compare.arms import DEFAULT_ARMS, RunPlanner, define_arms, parse_tries
from ccl_fairseq.workflows.compare.outcome import Outcome
from ccl_fairseq.workflows.compare.result_files import compare_systems, make_system, read_results
from ccl_fairseq.workflows.compare.running import Runner, Stopwatch, run_all
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train import pipeline
from ccl_fairseq.workflows.train.defaults import Hardware, TextSize, choose
from ccl_fairseq.workflows.train.out_folder import files_in

PAIRS = synthetic_pairs(60)
TOY = (
    "--encoder-layers 1 --decoder-layers 1 --width 16 --ffn-width 16 --heads 2 --batch-tokens 256 --beam 1 --device cpu"
)
BASE_FLAGS = "--arch lstm --encoder-embed-dim 32 --decoder-embed-dim 32 --optimizer adam --batch-size 4"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def table():
    """The name of a TSV file of the toy pairs."""
    Path("pairs.tsv").write_text("".join("\t".join(pair) + "\n" for pair in PAIRS))
    return "pairs.tsv"


@pytest.fixture
def no_report(monkeypatch):
    """Skip writing the HTML report."""
    monkeypatch.setattr(Outcome, "write_report", lambda *_: None)


def make_planner(tries, seeds, definitions=None):
    return RunPlanner(define_arms(definitions or {}), parse_tries(tries), seeds, {})


def fake_result(planned, valid_bleu=0, views="2"):
    history = [{"settings": {"stages": {"curves": {"views": views}}}}]
    return {"seed": planned.seed, "valid_bleu": valid_bleu, "history": history} | (
        {"test": {}} if planned.is_final else {}
    )


@given(st.floats(0.01, 0.1), st.floats(1, 3), st.floats(1, 3), st.sampled_from([{"minutes": 20}, {"updates": 5_000}]))
def test_each_arm_gets_the_updates_that_fill_the_same_time(one_view, rdrop, staged, length):
    costs, trials, load = {"baseline": one_view, "rdrop": rdrop * one_view, "staged": staged * one_view}, {}, 1

    class Timed(Runner):
        def time_trial(self, arm, updates, epochs=0, seconds=1e9):
            cost = load * costs[arm.method] * (2 if arm.flags else 1)
            trials[arm.method] = min(updates, int(seconds / cost))
            if arm.method == "staged":  # about the real run's
                assert epochs == pytest.approx(2 * budget / (costs["rdrop"] + one_view) / 10**4)
            return cost, trials[arm.method]

    budget, updates = 1_200 if "minutes" in length else 5_000 * one_view, {}
    backend = SimpleNamespace(updates_per_epoch=lambda *_: 10**4)
    choices = choose(TextSize(1, 50), Hardware(2), length)
    runner = Timed(backend, None, None, choices, define_arms({"slow": "--slow"}), updates)
    found, measured = runner.fill_equal_time(list(costs), None)
    updates |= measured
    assert found == pytest.approx(budget, abs=1e-3) and len(set(trials.values())) == 1
    assert all(abs(updates[arm] * each - found) <= each for arm, each in costs.items())
    assert runner.planned_updates_of_arm("ccl") == updates["rdrop"]
    load = 3  # an arm that is added later, on a busier machine
    assert runner.fill_equal_time(["slow"], found)[1]["slow"] == pytest.approx(updates["rdrop"] / 2, abs=1)


@pytest.mark.parametrize(("seconds", "made"), [(0, 8), (30, 19), (1e9, 50)])
def test_a_trial_times_the_warm_updates_until_its_limit(seconds, made, monkeypatch):
    def train(_folder, _save_dir, choices, watch):
        for update in range(1, choices.updates + 1):
            now = 2 * update + 100 * (update > 1) + 100 * (update == choices.updates)
            now += 100 * (update > 4)  # it compiles
            monkeypatch.setattr(running, "time", SimpleNamespace(monotonic=lambda now=now: now))
            watch(False, {"num_updates": update})

    runner = Runner(SimpleNamespace(train=train), None, None, choose(TextSize(1, 50), Hardware(2), {}), {}, {})
    assert runner.time_trial(define_arms({})["rdrop"], 50, seconds=seconds) == (2, made)


def test_each_arm_is_timed_under_the_load_of_all_the_jobs(monkeypatch):
    trials, starter = [], running._run_starter
    monkeypatch.setattr(running, "_run_starter", lambda *_: starter(1))
    monkeypatch.setattr(Runner, "time_trial", lambda _, arm, *__: trials.append(arm.method) or (len(trials), 8))
    backend, choices = SimpleNamespace(updates_per_epoch=lambda *_: 100), choose(TextSize(1, 50), Hardware(2), {})
    runner = Runner(backend, None, None, choices, define_arms({}), {}, jobs=3)
    seconds, updates = runner.fill_equal_time(["baseline", "rdrop"], None)
    assert trials == 3 * ["rdrop"] + 3 * ["baseline"]
    assert (updates["rdrop"], updates["baseline"]) == (seconds / 2, seconds / 5)


@pytest.mark.parametrize(
    ("visible", "jobs", "expected"),
    [(None, 5, ["0", "1", "2", "3", "0"]), ("4,5,GPU-a,GPU-b", 2, ["4,5", "GPU-a,GPU-b"])],
)
def test_jobs_take_the_gpus_in_turn(visible, jobs, expected, monkeypatch):
    monkeypatch.setattr(running, "end_with_parent", lambda: None)
    taken = multiprocessing.Value("i")
    for gpus in expected:
        monkeypatch.setattr(os, "environ", {"CUDA_VISIBLE_DEVICES": visible} if visible else {})
        running._start_worker(taken, jobs, 4)
        assert os.environ["CUDA_VISIBLE_DEVICES"].startswith(gpus)


def test_the_stopwatch_leaves_out_starts_and_validations_and_goes_on_after_a_resume(tmp_path, monkeypatch):
    for events in (
        [(100, False, 10), (120, False, 20), (500, True, 25), (510, False, 30), (999, False, 40)],
        [(2_000, False, 30), (2_040, False, 40), (2_041, False, 40), (3_000, True, 40)],
    ):
        stopwatch = Stopwatch(tmp_path / "timing.json")
        for now, is_validation, update in events:
            monkeypatch.setattr(running, "time", SimpleNamespace(monotonic=lambda now=now: now))
            stopwatch(is_validation, {"num_updates": update})
    assert Stopwatch(tmp_path / "timing.json").seconds_for(40) == 40 * (20 + 40) / 20


def test_each_arm_chooses_before_it_is_tested_and_a_lost_run_holds_up_no_other(tmp_path):
    planner, order = make_planner(["lr=0.1,0.2", "alpha=1,2"], 3), []
    best = {"baseline": {"lr": 0.2}, "rdrop": {"alpha": 2, "lr": 0.1}, "staged": {"alpha": 1, "lr": 0.2}}

    def do(each, pilot):
        order.append(each)
        assert (pilot and pilot["seed"]) == (each.seed if each.arm == "ccl" else None)
        if (each.arm, each.seed) == ("rdrop", 3):
            raise CCLError("It broke.")
        if (each.arm, each.seed) == ("ccl", 1):
            return {"skipped": "no gap"}
        # The winner comes out lower when it is trained again, as on another machine.
        return fake_result(each, -1 if each.is_final else each.settings == best.get(each.arm))

    run_all(planner, DEFAULT_ARMS, do, 1, tmp_path)
    assert planner.failed == ["rdrop_alpha-2.0_lr-0.1_seed-3"]
    assert all(each.settings == best.get(each.arm, best["rdrop"]) for each in order if each.is_final)
    assert len([each for each in order if not each.is_final]) == 2 + 4 + 4
    tested = {arm: sorted(planner.tested(arm)) for arm in DEFAULT_ARMS}
    assert tested == {"baseline": [1, 2, 3], "rdrop": [1, 2], "ccl": [2], "staged": [1, 2, 3]}


def test_an_arm_chooses_without_a_setting_that_fails(tmp_path):
    def do(each, _):
        if each.settings["lr"] == 1:
            raise CCLError("It diverged.")
        return fake_result(each, each.settings["lr"])

    planner = make_planner(["lr=0.1,0.2,1"], 2)
    run_all(planner, ["rdrop"], do, 1, tmp_path)
    assert planner.failed == ["rdrop_lr-1.0_seed-1"] and not planner.missing()
    assert planner.chosen("rdrop") == {"lr": 0.2} and sorted(planner.tested("rdrop")) == [1, 2]
    planner.failed.clear()
    assert not list(planner.due(["rdrop"]))


@pytest.mark.parametrize(
    ("arm", "views", "alphas"), [("staged", "1", {1}), ("staged", "1,2@0.6", {1, 2, 3}), ("fixed", "2", {None})]
)
def test_no_run_tries_an_alpha_that_cannot_matter(arm, views, alphas, tmp_path):
    planner, order = make_planner(["alpha=1,2,3"], 1, {"fixed": "--ccl-alpha 4"}), []
    assert len(list(planner.due([arm]))) == 1  # also with several jobs
    run_all(planner, [arm], lambda each, _: order.append(each) or fake_result(each, views=views), 1, tmp_path)
    assert {each.settings.get("alpha") for each in order} == alphas and planner.tested(arm)


def test_the_counts_give_sacrebleus_scores_and_scipys_test():
    references, systems, scores = [target for _, target in PAIRS], [], []
    for step in range(2, 8):
        lines = [" ".join(word for n, word in enumerate(line.split(), 1) if n % step) for line in references]
        pairs = list(zip(lines, references, strict=True))
        systems.append(make_system(pairs, [tuple(map(BLEU().tokenizer, pair)) for pair in pairs]))
        scores.append([metric().corpus_score(lines, [references]).score for metric in (BLEU, CHRF)])
    for metric, expected in zip(("bleu", "chrf"), zip(*scores, strict=True), strict=True):
        assert [system[metric] for system in systems] == pytest.approx(expected)
        p = compare_systems(systems[3:], systems[:3], metric).p_seeds
        assert p == pytest.approx(ttest_rel(expected[3:], expected[:3])[1])


def test_the_test_over_sentences_is_two_sided():
    def system(matches):
        return [{"counts": {"matches": [matches] * 4, "length": [20] * 100, "reference_length": [20] * 100}}]

    # The difference is 1.93 of its standard errors.
    better, worse = system(10 + np.array([1] * 30 + [-1] * 17 + [0] * 53)), system([10] * 100)
    p = compare_systems(better, worse, "bleu").p_sentences
    assert p == compare_systems(worse, better, "bleu").p_sentences == pytest.approx(0.055, abs=0.02)
    assert compare_systems(worse, worse, "bleu")[1:] == (1, None)


def test_a_stored_studys_runs_count_as_done_and_a_users_flags_stay_text():
    stored = read_results(REPOSITORY / "docs/results/multi30k")
    results = {
        "rdrop_seed-1": stored["rdrop_dropout-0.2_alpha-1_seed-1"],
        "a_b_seed-1": stored["baseline_dropout-0.2_seed-1"],
    }
    flags = "--note '<img src=x> `a` [b](c) *d*\n| e'"
    planner = RunPlanner(define_arms({"a_b": flags}), {}, 1, results)
    assert [each.name for each in planner.due(["rdrop", "ccl", "a_b"])] == ["ccl_seed-1"]
    (prepared := ModelFolder(Path())).write_record({"counts": {"test": 1_000}, "findings": [], "held_out": []})
    outcome = Outcome(planner, None, prepared)
    assert "a_b against R-Drop: -1.9 BLEU" in outcome.as_markdown()
    assert r"a_b trains with --note '\<img src=x> \`a\` \[b](c) \*d\* | e'." in outcome.as_markdown()
    outcome.write_report(Path("report.html"))
    assert "&lt;img src=x&gt;" in Path("report.html").read_text()


@pytest.mark.usefixtures("warm")
def test_a_toy_comparison_resumes_grows_and_keeps_no_text(table, monkeypatch, capsys):
    command = f"compare {table} -s en -t xx {TOY} --lr 0.02 --updates 8 --validations 1 --seeds 1 --out c".split()
    command += ["--no-repeat", 0]
    lengths = {"baseline": 14, "rdrop": 8, "staged": 6, "cipherdaug": 4}
    monkeypatch.setattr(Runner, "fill_equal_time", lambda _, arms, __: (1, {arm: lengths.pop(arm) for arm in arms}))
    with monkeypatch.context() as patch:
        patch.setattr(Outcome, "write_report", lambda *_: None)
        patch.setattr(pipeline, "resolve_t_max", lambda _: -1)
        ccl(*command, "--arms", "ccl")
    assert "ccl_seed-1 was not run: its pilot, rdrop_seed-1, has no positive gap" in capsys.readouterr().out
    shutil.rmtree("c/runs")
    Path("c/results/ccl_seed-1.json").unlink()
    ccl(*command, "--arms", "baseline,ccl,staged,cipherdaug")
    assert {each.name[:-7] for each in Path("c/runs").iterdir()} == {"baseline", "ccl", "staged", "cipherdaug"}
    assert "differs in --try" in ccl_refusal(*command, "--try", "alpha=1,2")
    assert "rdrop was run with no flags of its own" in ccl_refusal(*command, "--arm", "rdrop=--ccl-alpha 1")

    results, page = read_results(Path("c/results")), Page(Path("c/report.html"))
    assert results["ccl_seed-1"]["history"][-1]["settings"]["schedule"] == "gap"
    assert results["cipherdaug_seed-1"]["history"][-1]["settings"]["criterion"] == "ccl_cipherdaug"
    assert [row[1] for row in page.table("Test scores")] == ["Updates", "14", "8", "8", "6", "4"]
    assert [results[f"{arm}_seed-1"]["validations"][-1]["num_updates"] for arm in DEFAULT_ARMS] == [14, 8, 8, 6]
    assert len(page.table("Differences")) == 1 + 2 * 7 and "one seed, so unconfirmed" in page.paragraphs[0]
    final = results["staged_seed-1"]["test"]["final"]
    assert [final[key] for key in ("bleu", "chrf")] == pytest.approx(
        [final["by_direction"]["en-xx"][key] for key in ("bleu", "chrf")]
    )
    assert not [text for pair in PAIRS for text in pair if text in json.dumps(results, ensure_ascii=False)]


@pytest.mark.usefixtures("warm", "no_report")
@pytest.mark.parametrize(
    ("split_word", "more"),
    [
        (lambda word: f"{word[:2]}@@ {word[2:]}" if word[2:] else word, TOY.split()),
        (
            lambda word: f"\u2581{word[:2]} {word[2:]}",
            ["--device", "cpu", "--beam", 1, "--validations", 1, "--base-flags", BASE_FLAGS],
        ),
    ],
    ids=["BPE", "SentencePiece and base flags"],
)
def test_a_folder_of_fairseq_preprocess_is_scored_without_its_subword_marks(split_word, more):
    pairs = [("the cat sleeps", "Die Katze ist müde."), ("dogs bark", "Wir bellen so oft.")] * 2
    for lang, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
        Path(f"text.{lang}").write_text("".join(" ".join(map(split_word, line.split())) + "\n" for line in lines))
    splits = [f"--{split}pref=text" for split in ("train", "valid", "test")]
    run("preprocess", "-s", "en", "-t", "de", *splits, "--destdir", "bin", cwd=Path.cwd()).ok()
    before = {path: path.read_bytes() for path in Path("bin").iterdir()}
    command = ["compare", "bin", "-s", "en", "-t", "de", "--out", "c", "--equal", "updates", "--updates", 60, *more]
    command += ["--lr", 0.02, "--dropout", 0.01, "--validations", 1, "--seeds", 1, "--arms", "stock", "--arm"]
    if "--base-flags" in more:
        assert "These runs failed" in ccl_refusal(*command, "stock=--criterium cross_entropy")
        assert "stock_seed-1 failed, so the tables lack it" in Path("c/tables.md").read_text()
    ccl(*command, "stock=--criterion label_smoothed_cross_entropy")
    result = read_results(Path("c/results"))["stock_seed-1"]
    assert Path("c/runs/stock_seed-1/translations/test.en-de.hyp").read_text().splitlines() == [
        each for _, each in pairs
    ]
    assert [result["test"]["final"]["bleu"], result["valid_bleu"]] == pytest.approx([100, 100])
    assert result["validations"][-1]["num_updates"] == 60 and not result["history"]
    assert {path: path.read_bytes() for path in Path("bin").iterdir()} == before
    assert "has no enciphered views" in ccl_refusal(*command[:-1], "--arm", "stock=", "--arms", "cipherdaug")
    assert Path("c/runs/stock_seed-1/data").resolve() == Path("bin").resolve()
    assert "drop --valid" in ccl_refusal(*command, "stock=", "--valid", "text")


@pytest.mark.usefixtures("warm", "no_report")
def test_overwriting_keeps_the_users_files_and_the_old_results_until_the_new_are_whole(table):
    def command(corpus, *flags):
        toy = f"-s en -t xx {TOY} --equal updates --updates 1 --validations 1 --seeds 1 --no-repeat 0 --out c"
        return ["compare", corpus, *toy.split(), *flags]

    def contents():
        return {
            path: path.read_bytes() for path in files_in(Path("c")) if path.is_file() and "new-run" not in path.parts
        }

    ccl(*command(table, "--arms", "cipherdaug"))
    yours = ["notes.txt", "results/a.tsv", "prepared/data/pairs.tsv", "runs/cipherdaug_seed-1/run/kept.pt"]
    yours = [Path(shutil.copy(table, f"c/{name}")) for name in yours]
    before = contents()
    assert "differs in --lr" in ccl_refusal(*command(table, "--lr", 0.1))
    for corpus in ("c/prepared/corpus/train", "c/prepared/data"):
        assert "the input" in ccl_refusal(*command(corpus, "--overwrite"))
    assert "runs failed" in ccl_refusal(*command(table, "--overwrite", "--arms", "a", "--arm", "a=--droput 0.1"))
    assert "give --overwrite again" in ccl_refusal(*command(table, "--arms", "baseline"))
    assert contents() == before

    ccl(*command(yours[2], "--overwrite", "--arms", "a", "--arm", "a=--dropout 0.1"))
    assert list(read_results(Path("c/results"))) == ["a_seed-1"] and not Path("c/new-run").exists()
    assert all(path.read_bytes() == before[path] for path in yours)
    assert [path for path in files_in(Path("c")) if "cipher" in str(path)] == yours[-1:]
    assert Path("c/runs/a_seed-1/data/dict.xx.txt").is_file()


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--try", "width=16,32"], "--try takes one of lr, alpha"),
        (["--try", "lr=0.1"], "has one value for lr"),
        (["--try", "lr=0.1,fast"], "--lr must be a number"),
        (["--arms", "rdrop,best"], "--arms must be one of"),
        (["--seeds", 0], "must be from 1 to"),
        (["--arm", "../up=--lr 1"], "--arm takes a name of letters and digits"),
        (["--arm", "a|b=--lr 1"], "--arm takes a name of letters and digits"),
        (["--arm", "a=--lr 1", "--arm", "A=--lr 2"], "defines a twice"),
        (["--arm", "a=best --lr 1"], "--arm must be one of"),
        (["--arm", "a=--save-dir elsewhere"], "sets --save-dir for each run"),
        (["--arm", "a=--max-update soon"], "must be a whole number"),
        (["--fairseq-flags", "--seed 2"], "sets --seed for each run"),
        (["--base-flags", "--max-epoch 2"], "sets --max-epoch for each run"),
        (["--base-flags", "--arch lstm", "--width", 8], "would ignore --width"),
        (["--equal", "updates", "--minutes", 1], "from --updates or --epochs"),
        (["--cipher-data", "bin"], "goes with a data folder"),
        (["--arms", "cipherdaug", "--word-table", "on"], "cannot have a word table"),
        (["--out", "."], "--out"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_written(flags, cause, table):
    out = [] if "--out" in flags else ["--out", "c"]
    assert cause in ccl_refusal("compare", table, "-s", "en", "-t", "xx", *out, *flags)
    assert list(Path().iterdir()) == [Path(table)]
