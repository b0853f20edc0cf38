"""The table of difficulties, and `ccl score` by its buckets."""

import json
import math
import random

import numpy as np
import pytest
import sacrebleu
from fairseq_runs import ccl, ccl_refusal
from hypothesis import given
from hypothesis import strategies as st
from report_files import read_tsv, write_tsv

from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.evaluation.difficulty_table import read_table, write_difficulty_table
from ccl_fairseq.evaluation.scores.buckets import split_into_buckets

REFERENCE = [target for _, target in synthetic_pairs(120)]
CL = random.Random(0).sample(range(120), 120)
SYSTEM = [line if cl < 40 else " ".join(line.split()[cl // 40 :]) for line, cl in zip(REFERENCE, CL, strict=True)]


@pytest.fixture
def files(tmp_path):
    """A folder with a reference, a system's translations and a difficulty table."""
    for name, lines in (("ref", REFERENCE), ("hyp", SYSTEM)):
        (tmp_path / name).write_text("\n".join(lines) + "\n")
    columns = {"line": range(1, 121), "cl": [cl / 4 for cl in CL], "objects": [cl % 2 for cl in CL]}
    write_difficulty_table(tmp_path / "table.tsv", {**columns, "target": REFERENCE})
    return tmp_path


def score_command(files, table="table.tsv"):
    return "score", files / "hyp", "--ref", files / "ref", "-l", "en-de", "--difficulty", files / table


def score_buckets(capsys, *arguments):
    capsys.readouterr()
    ccl(*arguments, "--json")
    return json.loads(capsys.readouterr().out)[0]["buckets"]


def test_each_bucket_is_sacrebleu_on_its_sentences(files, capsys):
    found = score_buckets(capsys, *score_command(files))
    assert [(each["bucket"], each["sentences"]) for each in found] == [("easy", 40), ("medium", 40), ("hard", 40)]
    for level, bucket in enumerate(found):
        ours, theirs = zip(
            *((SYSTEM[row], REFERENCE[row]) for row in range(120) if CL[row] // 40 == level), strict=True
        )
        assert bucket["bleu"] == sacrebleu.corpus_bleu(ours, [theirs]).score
        assert bucket["means"] == {"cl": (40 * level + 19.5) / 4, "objects": 0.5}
    ccl(*score_command(files), "--by", "Objects", "--buckets", 4)
    assert "objects 1 to 1" in capsys.readouterr().out


@pytest.mark.parametrize("dialect", [{"delimiter": ";", "encoding": "utf-8-sig"}, {"delimiter": ",", "quoting": 1}])
def test_a_table_sorted_extended_and_saved_by_a_spreadsheet(files, capsys, dialect):
    rows = sorted(read_tsv(files / "table.tsv"), key=lambda row: float(row["cl"]))
    write_tsv(files / "saved.csv", [{**row, "Comment": 'a "bad"; pair,\nno?'} for row in rows], **dialect)
    clean, saved = (score_buckets(capsys, *score_command(files, name)) for name in ("table.tsv", "saved.csv"))
    assert [each["bleu"] for each in saved] == [each["bleu"] for each in clean]
    assert any("comment is left out" in note for note in saved[0]["notes"])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[1:], "has 119 rows"),
        (lambda rows: [{**row, "cl": "1,250"} for row in rows], "may be 1.25 or 1250"),
        (lambda rows: [{**row, "target": rows[-index]["target"]} for index, row in enumerate(rows)], "not those of"),
        (lambda rows: [{**row, "format": 2} for row in rows], "upgrade"),
        (lambda rows: [{"difficulty": row["cl"]} for row in rows], "line and cl"),
    ],
)
def test_a_table_that_does_not_fit_is_refused(files, change, cause):
    write_tsv(files / "other.tsv", change(read_tsv(files / "table.tsv")))
    assert cause in ccl_refusal(*score_command(files, "other.tsv"))


def test_a_table_saved_by_a_german_spreadsheet(tmp_path):
    rows = ["sep=;", "Line;CL;NLL per token;tokens;target", "1.001;2,345;1.234,5;1.200;Ja, 1.5", "2;0,5;#NV;7;Nein"]
    (tmp_path / "saved.csv").write_text("\n".join(rows))
    table = read_table(tmp_path / "saved.csv")
    found = [table.numbers(name) for name in ("line", "cl", "nll_per_token", "tokens")]
    np.testing.assert_array_equal(found, [[2, 1001], [0.5, 2.345], [math.nan, 1234.5], [7, 1200]])


@pytest.mark.parametrize("zeros", [1, 4, 9])
def test_two_values_give_two_buckets(zeros):
    found = split_into_buckets(np.array([0.0] * zeros + [1.0] * (10 - zeros)), 2)
    assert [len(bucket.rows) for bucket in found] == [zeros, 10 - zeros]


def test_a_short_table_of_another_split_is_refused(files):
    for name in ("ref", "hyp"):
        (files / name).write_text("Zwei Hunde laufen über eine Wiese.\n" * 9)
    write_tsv(files / "short.tsv", read_tsv(files / "table.tsv")[:9])
    assert "not those of" in ccl_refusal(*score_command(files, "short.tsv"))


@given(st.lists(st.sampled_from([0.0, 1.0, 2.5, 3.0, 7.0, math.nan]), max_size=30), st.integers(2, 5))
def test_buckets_hold_each_sentence_once_in_order_and_keep_ties_together(values, count):
    values = np.array([*values, 0, 1, 2, 3, 4])
    found = split_into_buckets(values, count)
    assert sorted(row for bucket in found for row in bucket.rows) == list(range(len(values)))
    scored = [values[bucket.rows] for bucket in found if bucket.name != "no cl"]
    assert len(scored) <= count and all(
        scored[index - 1].max() < scored[index].min() for index in range(1, len(scored))
    )


@given(st.lists(st.text("=+-@'\", ;\t\na<é", max_size=6), min_size=1, max_size=5))
def test_text_comes_back_as_it_was_and_is_never_a_formula(tmp_path_factory, texts):
    path = tmp_path_factory.mktemp("table") / "table.tsv"
    write_difficulty_table(path, {"line": range(1, len(texts) + 1), "cl": [1] * len(texts), "source": texts})
    table = read_table(path)
    assert [table.text("source", row) for row in range(len(texts))] == [" ".join(text.split()) for text in texts]
    assert not any(row["source"].startswith(tuple("=+-@")) for row in read_tsv(path))
