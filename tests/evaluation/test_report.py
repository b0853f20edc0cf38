"""`ccl report`."""

import json
import random

import pytest
import sacrebleu
from fairseq_runs import EPOCH, ccl, ccl_refusal, history, train
from report_files import Page

from ccl_fairseq.evaluation.difficulty_table import write_difficulty_table
from ccl_fairseq.evaluation.report.diagnosis import warnings
from ccl_fairseq.evaluation.runs import RecordedRun, read_run
from ccl_fairseq.workflows.model.folder import ModelFolder

MARKUP = "<script>alert(1)</script> & $x_{$ </dd>"


def make_history_rows(gaps, levels=None, **more):
    return [
        {"format": 1, "epoch": epoch, "num_updates": 100 * epoch, "train_cl": 2.0, "valid_cl": 2.0 + gap}
        | {"competence": levels and levels[epoch - 1], "elapsed_seconds": 10 * epoch, **more}
        for epoch, gap in enumerate(gaps, 1)
    ]


def write_run(folder, bleu, curriculum=False, **settings):
    """Write a run's history with little more than the keys that it must have."""
    steps = [0.1 * epoch for epoch in range(1, len(bleu) + 1)]
    rows = make_history_rows(steps, steps if curriculum else None, settings=settings)
    folder.mkdir(parents=True)
    lines = (json.dumps({**row, "valid_bleu": score}) + "\n" for row, score in zip(rows, bleu, strict=True))
    (folder / "ccl_history.jsonl").write_text("".join(lines))
    return folder


@pytest.fixture
def report(tmp_path):
    """A function that runs `ccl report` and returns the parsed page."""

    def page(*arguments):
        ccl("report", *arguments, "--out", tmp_path / "report.html")
        return Page(tmp_path / "report.html")

    return page


def test_real_runs_give_an_offline_page_and_pdf_figures(default_run, tmp_path, report):
    folder, result = default_run
    (tmp_path / "train.log").write_text(result.log)
    page = report(folder, tmp_path / "train.log", "--pdf", tmp_path / "figures", "--metric", "loss")
    assert all(link.startswith(("#", "data:")) for link in page.links) and "script" not in page.tags
    best = min(history(folder), key=lambda row: row["valid_loss"])
    assert [row[1:3] for row in page.table("Each run's best")[1:]] == [
        [f"{best['valid_loss']:.4g}", str(best["num_updates"])]
    ] * 2
    assert [float(row[5]) for row in page.table("The readings")[1:]] == [row["competence"] for row in history(folder)]
    assert {"Epoch", "competence", "median"} <= set(page.plots["Difficulty and competence"])
    figures = [path.read_bytes() for path in (tmp_path / "figures").iterdir()]
    assert len(figures) == len(page.plots) == 6
    assert all(figure.startswith(b"%PDF") and b"/Type3" not in figure for figure in figures)


def test_validations_between_the_curriculums_updates_are_kept_over_a_resume(data, tmp_path):
    flags = ["--validate-interval-updates", 3, "--ccl-duration", 99, "--log-format", "simple"]
    logs = [train(data, tmp_path / "run", *flags, "--max-update", limit).ok().log for limit in (6, 9)]
    (tmp_path / "train.log").write_text("".join(logs))
    ours, logged = (read_run(tmp_path / name, name).validations for name in ("run", "train.log"))
    assert [row["num_updates"] for row in ours] == [3, 6, EPOCH, 9]
    assert [(row["num_updates"], row["valid_loss"]) for row in logged] == [
        (row["num_updates"], row["valid_loss"]) for row in ours
    ]


def test_a_log_of_a_killed_run_forgets_what_was_repeated_and_adds_up_the_time(tmp_path):
    def epoch(number, loss, wall):
        return (
            f"epoch {number:03} | valid on 'valid' subset | loss {loss} | num_updates {10 * number}\n"
            f"epoch {number:03} | valid on 'valid1' subset | loss 99 | num_updates {10 * number}\n"
            f"epoch {number:03} | loss 1 | num_updates {10 * number} | train_wall 1 | wall {wall}\n"
        )

    (tmp_path / "a.log").write_text(epoch(1, 5, 60) + epoch(2, 4, 120) + epoch(3, 3, 180) + epoch(2, 4.5, 70))
    assert read_run(tmp_path, "run").validations == [
        {"num_updates": 10, "valid_loss": 5, "elapsed_seconds": 60},
        {"num_updates": 20, "valid_loss": 4.5, "elapsed_seconds": 130},
    ]


@pytest.mark.parametrize("loss", ["\x1b[31mloss\x1b[0m 5", "loss\xa05"])
def test_a_log_copied_from_a_terminal_or_a_web_page_is_read(tmp_path, loss):
    (tmp_path / "a.log").write_text(f"epoch 001 | valid on 'valid' subset | {loss} | num_updates 10\n")
    assert read_run(tmp_path, "run").best("loss")["valid_loss"] == 5


def test_a_historys_ending_may_be_in_capitals(tmp_path):
    path = (write_run(tmp_path / "run", [1, 2]) / "ccl_history.jsonl").rename(tmp_path / "RUN.JSONL")
    assert len(read_run(path, "run").history) == 2


def test_each_run_must_reach_the_best_of_its_own_vanilla_run(tmp_path, report):
    runs = [
        write_run(tmp_path / "cl1", [10, 20, 25, 30, 29], seed=1),
        write_run(tmp_path / "cl2", [10, 20, 40, 30, 29], seed=2),
        write_run(tmp_path / "ccl1", [15, 30, 31, 32, 33], True, seed=1),
        write_run(tmp_path / "ccl2", [15, 30, 31, 32, 33], True, seed=2),
    ]
    assert report(*runs).table("Updates to reach")[3:] == [
        ["ccl1", "33", "500", "cl1", "200", "20.0", "2.00"],
        ["ccl2", "33", "500", "cl2", "not reached", "", ""],
    ]
    assert report(runs[3], "--vanilla", runs[0]).table("Updates to reach")[1][3:5] == ["cl1", "200"]
    other_alpha = write_run(tmp_path / "cl3", [10], seed=1, alpha=2)
    assert report(runs[2], other_alpha, runs[1]).table("Updates to reach")[1][3] == "cl2"


def test_the_vanilla_run_may_be_a_models_folder(tmp_path, report):
    model = ModelFolder(tmp_path / "model")
    write_run(model.run, [10, 20])
    model.write_record({})
    page = report(write_run(tmp_path / "ccl", [20, 30], True), "--vanilla", model.path)
    assert page.table("Updates to reach")[1][4:] == ["100", "10.0", "2.00"]


def test_an_empty_run_gets_a_warning_and_the_others_a_report(tmp_path, report, capsys):
    (tmp_path / "new").mkdir()
    page = report(tmp_path / "new", *(write_run(tmp_path / name, [1, 2]) for name in "a猫"), "--pdf", tmp_path / "pdf")
    assert [row[0] for row in page.table("Updates to reach")[1:]] == ["a", "猫"]
    printed = capsys.readouterr().err
    assert "new holds no ccl_history.jsonl" in printed and "validation-by-update.pdf has a name with" in printed


GROWING = [0.1 * epoch for epoch in range(1, 11)]


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (make_history_rows([-0.5, *GROWING[1:]], GROWING), None),
        (make_history_rows([-0.1] * 5), "gap is negative"),
        (make_history_rows([-0.1]), None),
        (make_history_rows([-0.1], finished=True), "gap is negative"),
        (make_history_rows([0.01, 0.09] * 5), "lost in noise"),
        (make_history_rows(GROWING, [0.01] * 10), "never moves"),
        (make_history_rows(GROWING, [0.001] * 10, settings={"schedule": "linear"}), None),  # a long run's beginning
        (make_history_rows(GROWING, [1] * 10, curriculum_ended=True), "ended before"),
        (make_history_rows(GROWING, [0.1, *[1] * 9]), "jumps from 0.10 to 1 at update 200"),
        (make_history_rows(GROWING, GROWING, weight_of_heaviest=0.4), "heaviest 5% have 40%"),
        (make_history_rows(GROWING, GROWING, mean_weight=0.2), "mean weight falls to 0.20"),
        (make_history_rows(GROWING, GROWING, difficulty_quantiles=[0, 0, 0, 0, 0, 0.1, 1]), "barely differ"),
    ],
)
def test_each_fault_of_a_curriculum_gets_its_warning(rows, expected):
    found = warnings(RecordedRun("run", [], rows))
    assert [expected in warning for warning in found] == [True] * bool(expected)


def test_sentences_and_translations_by_difficulty_stay_text(tmp_path, report):
    run = write_run(tmp_path / "_<b>$x^$ 猫", [1, 2])
    other = write_run(tmp_path / "other", [1, 2], True)
    draw = random.Random(0)
    references = [" ".join(draw.choices("abcdef", k=5 + line)) for line in range(14)] + [MARKUP]
    columns = {"line": range(1, 16), "cl": range(1, 16), "run_mean_cl": range(15, 0, -1), "depth": range(0, 30, 2)}
    write_difficulty_table(run / "difficulty.test.tsv", {**columns, "source": ["=1+1"] * 15, "target": references})
    early = [line[2:] for line in references]
    for name, lines in (("ref", references), ("early", early)):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    systems = [tmp_path / "early", tmp_path / "ref"]
    scoring = ["--hyp", *systems, "--stages", *systems, "--ref", tmp_path / "ref", "-l", "en-de"]
    page = report(run, other, *scoring, "--sentences", 2)

    assert not {"script", "b"} & page.tags and run.name in page.plots["By update"]
    assert page.sentences["The hardest, by CL loss"] == ["=1+1", MARKUP, "=1+1", references[13]]
    assert page.sentences["The easiest, by CL loss"][1::2] == references[:2]
    assert page.sentences["The hardest sentences' translations (Table 9)"][:4] == ["=1+1", MARKUP, MARKUP[2:], MARKUP]
    assert page.table("Means in each fifth")[2] == ["depth", "26", "20", "14", "8", "2", "-1.00"]
    easy = sacrebleu.corpus_bleu(early[:5], [references[:5]]).score
    assert page.table("BLEU (lower-cased) in each bucket")[1][1].startswith(f"{easy:.2f} ±")
    assert {"easy", "medium", "hard"} <= set(page.plots["chrF (lower-cased) by stage (the paper's Figure 4)"])


def test_a_flag_without_effect_is_named(tmp_path, report, capsys):
    report(write_run(tmp_path / "run", [1]), "--sentences", 3)
    assert "--sentences is not used" in capsys.readouterr().err


def test_a_loss_of_nan_is_not_a_trainers_best(tmp_path):
    log = [{"step": step, "eval_loss": loss} for step, loss in enumerate([float("nan"), 2.5])]
    (tmp_path / "trainer_state.json").write_text(json.dumps({"log_history": log}))
    assert read_run(tmp_path, "run").scored("loss") == [{"num_updates": 1, "valid_loss": 2.5}]


def test_refusals_name_the_cause(tmp_path):
    run, out = write_run(tmp_path / "run", [1]), ["--out", tmp_path / "report.html"]
    for arguments, cause in [
        ([tmp_path, *out], "what fairseq-train printed"),
        ([tmp_path / "nowhere", *out], "does not exist"),
        ([run, run, *out], "twice"),
        ([run, "--out", run / "ccl_history.jsonl"], "report.html"),
        ([run, "--metric", "loss", *out], "they have bleu"),
        ([run, "--hyp", "file", *out], "--ref"),
        ([run, "--by", "length", *out], "--by is for scoring"),
    ]:
        assert cause in ccl_refusal("report", *arguments)
    assert not (tmp_path / "report.html").exists()


def test_only_its_own_page_and_figures_are_replaced(tmp_path):
    run, page, figure = write_run(tmp_path / "run", [1]), tmp_path / "a.html", tmp_path / "validation-by-update.pdf"
    for _ in range(2):
        ccl("report", run, "--out", page, "--pdf", tmp_path)
    for path in (figure, page):
        path.write_text("my own")
        assert f"{path} exists" in ccl_refusal("report", run, "--out", page, "--pdf", tmp_path)
        assert path.read_text() == "my own"
