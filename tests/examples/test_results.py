"""The page of results against the stored runs, and the script that repeats its tables."""

import json
import runpy
import shlex
import statistics
import subprocess

import pytest
from fairseq_runs import REPOSITORY

from ccl_fairseq.data.text.multi30k import write_multi30k_split
from ccl_fairseq.workflows.compare.arms import define_arms, parse_definitions
from ccl_fairseq.workflows.compare.result_files import read_results, score_of, with_spread

SCRIPTS, STORED = REPOSITORY / "examples/results", REPOSITORY / "docs/results"
PAGE = (REPOSITORY / "docs/results.md").read_text()
tables = runpy.run_path(str(SCRIPTS / "tables.py"))["tables"]


def is_in_the_page(cells):
    return " | ".join(filter(None, cells)) in PAGE


def test_the_page_holds_the_study_of_the_papers_curriculum():
    tested = [each["test"] for each in read_results(STORED / "multi30k").values() if "test" in each]
    systems = [each[checkpoint] for each in tested for checkpoint in ("best", "average")]
    assert list(map(score_of, systems)) == pytest.approx([system["bleu"] for system in systems])
    (rows,) = tables(STORED / "multi30k")
    assert len(rows) == 9 and [row for row in rows if not is_in_the_page(list(row.values())[1:])] == []


def test_the_page_holds_the_trials_of_the_staged_curriculum():
    tested, selection = tables(STORED / "stages/third")
    in_words = ("rdrop-alpha-1", "rdrop-alpha-5", "two-views-last-4900")
    rows = [*tested, *(row for row in selection if row["Arm"] not in in_words)]
    rows += [row for name in ("wixarika", "misaligned") for row in tables(STORED / "stages" / name)[0]]
    assert len(rows) == 21
    assert [row for row in rows if not is_in_the_page([f"`{row['Arm']}`", *list(row.values())[1:]])] == []
    (whole,), _ = tables(STORED / "stages/whole")
    assert f"{whole['BLEU']} BLEU and {whole['chrF']} chrF" in PAGE
    sixth = {row["Arm"]: row["BLEU"] for row in tables(STORED / "stages/sixth")[1]}
    assert sixth["rdrop"] == sixth["sampled"] and f"equalled R-Drop at {sixth['rdrop']} BLEU" in PAGE


@pytest.mark.parametrize("arm", ["baseline", "rdrop", "staged"])
def test_the_page_holds_the_scores_of_t5_small(arm):
    tested = [run for run in read_results(STORED / "t5-small/results").values() if run["arm"] == arm and "test" in run]
    cells = [
        str(tested[0]["choices"]["updates"]),
        f"{statistics.mean(run['seconds'] for run in tested) / 60:.1f}",
        f"{statistics.mean(run['valid_bleu'] for run in tested):.2f}",
        *(with_spread([run["test"]["final"][metric] for run in tested]) for metric in ("bleu", "chrf")),
    ]
    assert len(tested) == 3 and is_in_the_page(cells)


def test_the_misaligned_corpus_spoils_the_fifth_that_the_cleaned_one_lacks(tmp_path):
    for name in ("train", "val", "test_2016_flickr"):
        write_multi30k_split(tmp_path / "data/task1", name, [(f"a {n}", f"b {n}", f"{n}.jpg") for n in range(150)])
    corpora = runpy.run_path(str(SCRIPTS / "cut.py"))["CORPORA"]
    third, misaligned, cleaned = (corpora[name](tmp_path) for name in ("third", "third-misaligned", "third-cleaned"))
    assert third["train"] == [(f"a {n}", f"b {n}") for n in range(0, 150, 3)]
    assert third["selection"] == third["valid"] + [(f"a {n}", f"b {n}") for n in range(1, 150, 3)]
    assert [pair for pair in misaligned["train"] if pair in third["train"]] == cleaned["train"]
    assert (len(misaligned["train"]), len(cleaned["train"])) == (50, 40)


@pytest.mark.parametrize(
    ("table", "folder"), [("parts", "third"), *((name, name) for name in ("sixth", "wixarika", "misaligned"))]
)
def test_the_script_gives_each_stored_trial_an_arm_of_its_length(table, folder, tmp_path):
    """The commands are only printed."""
    script = 'ccl() { printf "%q " "$@"; echo; }; python() { :; }; export -f ccl python; "$@"'
    command = ["bash", "-c", script, "-", SCRIPTS / "run.sh", table, "root", tmp_path]
    words = shlex.split(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
    definitions = parse_definitions(words[place + 1] for place, word in enumerate(words) if word == "--arm")
    stored = [path for path in (STORED / "stages" / folder).iterdir() if "-seed-" not in path.name]
    lengths = {name: define_arms(definitions)[name].own_updates for name in definitions}
    assert lengths == {path.stem: json.loads(path.read_text())["updates"] for path in stored}


def test_the_page_holds_the_suite():
    score_rows = runpy.run_path(str(REPOSITORY / "examples/suite/table.py"))["score_rows"]
    systems = ["copy", "peer", "released", "today-10"]
    results = [json.loads(path.read_text()) for name in systems for path in (STORED / "suite").glob(f"*_{name}.json")]
    rows = score_rows(results, systems)
    assert len(rows) == 11 and [row for row in rows if not is_in_the_page(row)] == []


@pytest.mark.parametrize("corpus", ["en-de", "fr-ewe"])
@pytest.mark.parametrize("arm", ["baseline", "rdrop", "staged"])
def test_the_page_holds_the_arms_with_a_word_table(corpus, arm):
    runs = read_results(STORED / "word-table" / corpus / "results").values()
    tested = [run for run in runs if run["arm"] == arm and "test" in run]
    scores = (with_spread([run["test"]["final"][metric] for run in tested]) for metric in ("bleu", "chrf"))
    assert len(tested) == 3 and is_in_the_page([corpus, f"`{arm}`", str(tested[0]["choices"]["updates"]), *scores])


def test_the_page_holds_the_speech_runs():
    rows = [[cell.strip() for cell in line.split("|")] for line in (STORED / "mboshi/dev.txt").read_text().splitlines()]
    assert len(rows[2:]) == 9
    for _, _, updates, clips, whole, _, unseen, shuffled, _ in rows[2:]:
        assert clips == "514" and is_in_the_page([f"{int(updates):,}", whole, unseen, shuffled])
