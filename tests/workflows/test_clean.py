"""`ccl clean` on synthetic text."""

import codecs
import csv
import gzip
import itertools
import json
import random
from pathlib import Path

import numpy as np
import pytest
from fairseq_runs import ccl, ccl_refusal

from ccl_fairseq.data.filter.copies import copied_share
from ccl_fairseq.data.filter.misaligned import find_misaligned
from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.workflows import clean

PAIRS = synthetic_pairs(700)
SPOILED = range(0, 600, 10)
NOISY = [
    (source, PAIRS[600 + row // 10][1] if row in SPOILED else target)
    for row, (source, target) in enumerate(PAIRS[:600])
]
ODD = [
    ("  Cafe\u0301\u00a0 au  lait ", '"Kafo"\u2028ﬁ'),
    ("=1+1 is two", "=1+1 is two"),
    ("", "sola"),
    ("Paris", "Paris"),
]


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_corpus(prefix, pairs, langs=("en", "xx")):
    for lang, side in zip(langs, zip(*pairs, strict=True), strict=True):
        Path(f"{prefix}.{lang}").write_text("".join(f"{text}\n" for text in side))


def read_kept_pairs(prefix="out", langs=("en", "xx")):
    return list(zip(*(Path(f"{prefix}.{lang}").read_text().split("\n")[:-1] for lang in langs), strict=True))


def read_removed_rows():
    with Path("out.removed.tsv").open(newline="") as file:
        return list(csv.DictReader(file, dialect="excel-tab"))


def test_misaligned_pairs_are_removed_with_their_repeats_and_a_threshold_overrides(capsys):
    pairs = [*NOISY, NOISY[0], NOISY[1]]
    write_corpus("in", pairs)
    command = ["clean", "in", "-s", "en", "-t", "xx", "--out", "out"]
    ccl(*command)
    found = {int(row["line"]) - 1 for row in read_removed_rows()}
    assert len(found & set(SPOILED)) >= 50 and len(found - {*SPOILED, 600}) <= 3
    assert (0 in found) == (600 in found) and {row["reason"] for row in read_removed_rows()} == {"misaligned"}
    assert read_kept_pairs() == [pair for row, pair in enumerate(pairs) if row not in found]
    assert f"Removed {len(found)} misaligned" in capsys.readouterr().out

    ccl(*command, "--threshold", 100)
    assert len(read_removed_rows()) == len(pairs) and all(float(row["score"]) < 100 for row in read_removed_rows())


def zipf_pairs(count):
    """Return pairs whose words are as unevenly frequent as real ones. A target is its source's words in cipher."""
    draw, words = random.Random(0), ["".join(each) for each in itertools.product("bdgklmnprst", "aeiou", "lmnrs")]
    sources = [" ".join(draw.choices(words, [1 / rank for rank in range(5, 280)], k=9)) for _ in range(count)]
    return [(source, codecs.encode(source, "rot13")) for source in sources]


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize(
    ("rows", "by"), [((), 0), (range(100, 160), 1), (range(100, 160), 3), (range(5, 595, 10), 1), (range(300), -1)]
)
def test_shifted_lines_are_found_and_hardly_another(rows, by, side):
    pairs = [list(pair) for pair in zipf_pairs(600)]
    for row, text in [(row, pairs[row + by][side]) for row in rows]:
        pairs[row][side] = text
    assert len(set(np.flatnonzero(find_misaligned(pairs)[1])) ^ set(rows)) <= 3


def test_a_misaligned_pair_does_not_vouch_for_its_repeats_or_near_repeats():
    *pairs, (source, _), (_, target) = zipf_pairs(1_002)
    wrong = [(source, target), (f"{source.title()}!", target)] * 3
    wrong += [(f"{source} {word}", f"{target} {word[::-1]}") for word in ("ax", "ex", "ix", "ox", "ux", "12")]
    for number, pair in enumerate(wrong):
        pairs.insert(70 * number + 7, pair)
    write_corpus("in", pairs)
    ccl("clean", "in", "-s", "en", "-t", "xx", "--out", "out")
    assert not set(read_kept_pairs()) & set(wrong) and len(read_kept_pairs()) >= 997


@pytest.mark.parametrize("side", [0, 1])
def test_boilerplate_with_many_partners_is_removed_but_not_a_sentence_with_many_translations(side):
    (boilerplate, _), (source, target), *pairs = zipf_pairs(600)
    wrong = range(3, 590, 15)
    pairs = [(boilerplate if row in wrong else pair[0], pair[1]) for row, pair in enumerate(pairs)]
    pairs += [(source, f"{target} {word}") for word in ("ax", "ex", "ix", "ox", "ux", "yx", "zx")]
    found = set(np.flatnonzero(find_misaligned([pair[::-1] if side else pair for pair in pairs])[1]))
    assert found >= set(wrong) and len(found) <= len(wrong) + 3


def test_nothing_is_removed_if_no_pair_is_aligned(capsys):
    sources, targets = zip(*zipf_pairs(400), strict=True)
    write_corpus("in", zip(sources, targets[200:] + targets[:200], strict=True))
    ccl("clean", "in", "-s", "en", "-t", "xx", "--out", "out")
    assert read_kept_pairs() == read_kept_pairs("in") and "cannot be told from a mismatch" in capsys.readouterr().err


@pytest.mark.parametrize("form", ["in", "in.tsv", "in.jsonl"])
def test_the_text_stays_as_it_was_and_each_pair_is_kept_or_listed(form, capsys):
    write_corpus("in", ODD)
    with Path("in.tsv").open("w", newline="") as file:
        csv.writer(file, "excel-tab").writerows([("en", "xx"), *ODD])
    Path("in.jsonl").write_text("".join(json.dumps({"en": source, "xx": target}) + "\n" for source, target in ODD))
    ccl("clean", "--train", form, "-s", "en", "-t", "xx", "--out", "out")
    assert read_kept_pairs() == [ODD[0], ODD[3]] and "No pair in en-xx is judged" in capsys.readouterr().err
    first = 2 + form.endswith("tsv")
    assert [list(row.values()) for row in read_removed_rows()] == [
        [form, str(first), "en-xx", "untranslated", "1.000", "'=1+1 is two", "'=1+1 is two"],
        [form, str(first + 1), "en-xx", "empty", "", "", "sola"],
    ]
    ccl("clean", form, "-s", "en", "-t", "xx", "--out", "out", "--keep-copies")
    assert read_kept_pairs() == [ODD[0], ODD[1], ODD[3]]


def test_each_pair_of_languages_gets_its_own_files_and_a_line_break_becomes_a_space():
    Path("in.csv").write_text('en,de,fr\n"two\nlines",zwei Zeilen,deux lignes\nthe end,the end,la fin\n')
    ccl("clean", "in.csv", "-s", "en,de", "-t", "de,fr,en", "--out", "out")
    assert (
        read_kept_pairs("out.en-de", ("en", "de")) == [("two lines", "zwei Zeilen")]
        and not Path("out.de-en.de").exists()
    )
    assert read_kept_pairs("out.en-fr", ("en", "fr")) == [("two lines", "deux lignes"), ("the end", "la fin")]
    assert [(row["line"], row["languages"]) for row in read_removed_rows()] == [("4", "en-de")]


def test_no_file_of_the_users_is_replaced():
    write_corpus("in", PAIRS[:5])
    for lang in ("en", "xx"):
        Path(f"zipped.{lang}.gz").write_bytes(gzip.compress(Path(f"in.{lang}").read_bytes()))
    Path("link.en").symlink_to("in.en")
    Path("other.xx").write_text("mine")
    Path("theirs.work/en-xx").mkdir(parents=True)
    langs = ["-s", "en", "-t", "xx"]
    for corpus, out in (("in", "./in"), ("zipped", "zipped"), ("in", "link")):
        assert "place of the input" in ccl_refusal("clean", corpus, *langs, "--out", out, "--overwrite")
    assert "other.xx exists" in ccl_refusal("clean", "in", *langs, "--out", "other", "--overwrite")
    assert "not made by ccl clean" in ccl_refusal("clean", "in", *langs, "--out", "theirs", "--overwrite")
    assert "start of the files' names" in ccl_refusal("clean", "in", *langs, "--out", "folder/")
    assert read_kept_pairs("in") == PAIRS[:5] and Path("other.xx").read_text() == "mine"
    ccl("clean", "in", *langs, "--out", "out")
    ccl("clean", "in", *langs, "--out", "out")
    write_corpus("second", PAIRS[5:9])
    assert "out.en exists" in ccl_refusal("clean", "second", *langs, "--out", "out")
    Path("out.xx").write_text("edited")
    assert "out.xx is not as ccl clean wrote it" in ccl_refusal("clean", "in", *langs, "--out", "out")
    ccl("clean", "in", *langs, "--out", "out", "--overwrite")
    assert read_kept_pairs() == PAIRS[:5]


def test_a_failure_while_writing_leaves_the_earlier_outputs(monkeypatch):
    write_corpus("in", ODD)
    command = ["clean", "in", "-s", "en", "-t", "xx", "--out", "out"]
    ccl(*command)
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    monkeypatch.setattr(clean, "_removed_pair_tsv_row", lambda *_: Path("no/room").open())  # noqa: SIM115
    assert "no/room" in ccl_refusal(*command, "--keep-copies")
    assert before == {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    ("source", "target", "share"),
    [
        ("Read the rest.", "read the rest", 1),
        ("Click here to read the whole story", "Click here to read the whole Geschichte", 6 / 7),
        ("THE COUNCIL VOTES TO CLOSE THE OLD BRIDGE", "THE COUNCIL VOTES TO CLOSE THE OLD BRIDGE", 1),
        ("今天天气很好。", "今天天气很好", 1),
        ("Angela Merkel", "Angela Merkel", None),
        ("1,250.50 €", "1.250,50 €", None),
        ("www.example.org/a", "www.example.org/a", None),
        ("iPhone 15", "iPhone 15", None),
        ("Ann, Bob, Cem, Dora, Eva and Finn", "Ann, Bob, Cem, Dora, Eva und Finn", None),
        ("The song 'all you need is love'", "Das Lied 'all you need is love'", None),
    ],
)
def test_copies_are_untranslated_and_names_and_numbers_are_not(source, target, share):
    assert copied_share(source, target) == share
