"""A glossary, a memory, documents and a pipe, through `ccl translate` with a model of random weights."""

import csv
import select
import subprocess
import sys

import pytest
from fairseq_runs import ccl, ccl_refusal
from untrained_models import PRE_NORM, cache, write_checkpoint  # noqa: F401

from ccl_fairseq import Translator
from ccl_fairseq.workflows.translate.glossary import Glossary

TERMS = {
    "Invoice": "Rechnung",
    "credit card": "Karte",
    "card": "Blatt",
    "US": "USA",
    "Apple": "Apple",
    "apple": "Apfel",
}
TERMS |= {"driver's licence": "Führerschein", "C++": "C++", "北京": "Peking"}


@pytest.fixture(scope="module")
def model(data, tmp_path_factory):
    write_checkpoint(path := tmp_path_factory.mktemp("model") / "model.pt", data, **PRE_NORM)
    return path


@pytest.mark.parametrize(
    ("sentence", "found"),
    [
        ("an invoice, not invoices", [("invoice", "Rechnung")]),
        ("a Credit Card", [("Credit Card", "Karte"), ("Card", "Blatt")]),
        ("tell us of the US", [("US", "USA")]),
        ("an apple from Apple", [("apple", "Apfel"), ("Apple", "Apple")]),
        ("a driver’s licence in C++.", [("driver’s licence", "Führerschein"), ("C++", "C++")]),
        ("我住在北京。", [("北京", "Peking")]),
    ],
)
def test_terms_are_found_as_whole_words_and_the_longest_first(sentence, found):
    assert [(sentence[item.start : item.end], item.text) for item in Glossary(TERMS)(sentence)] == found


def test_terms_and_stored_sentences_come_out_as_written(model, tmp_path, capsys):
    (tmp_path / "terms.csv").write_text("red fox;Rötel-Fuchs\nfox;Fuchs\nqueen;old\nqueen;Königin\n")
    (tmp_path / "first.tsv").write_text("The dog sees a cat.\tStored, one.\nnot translated\t\n")
    (tmp_path / "second.tsv").write_text("Every goat fears this horse.\tStored, two.\n")
    lines = ["a red fox helps the queen", " The dog  sees a cat. Every goat fears this horse.", "not translated"]
    (tmp_path / "new.en").write_text("\n".join(lines))
    memories = ["--memory", tmp_path / "first.tsv", "--memory", tmp_path / "second.tsv"]
    ccl("translate", model, tmp_path / "new.en", "--glossary", tmp_path / "terms.csv", *memories)
    printed = capsys.readouterr()
    with_terms, stored, other = printed.out.splitlines()
    assert with_terms.count("Rötel-Fuchs") == with_terms.count("Fuchs") == with_terms.count("Königin") == 1
    assert stored == "Stored, one. Stored, two." and [other] == Translator(model).translate(lines[2:])
    assert "the last is used (1 in all, such as 'queen'" in printed.err
    for flag in ("--out", "--doubts"):
        assert "is the input" in ccl_refusal("translate", model, tmp_path / "new.en", *memories, flag, memories[1])


def test_a_document_takes_the_memory_and_gives_a_table_of_doubts(model, tmp_path):
    cues = "1\n00:00:01,000 --> 00:00:02,000\n<i>{}</i>\n"
    (film := tmp_path / "film.srt").write_bytes(cues.format("the café sees\na cat").encode("cp1252"))
    (tmp_path / "memory.tsv").write_text("the café sees a cat\tone two three four\n")
    flags = ["--memory", tmp_path / "memory.tsv", "--encoding", "cp1252", "--doubts", tmp_path / "doubts.csv"]
    ccl("translate", model, film, "--out", tmp_path / "out.srt", *flags)
    assert (tmp_path / "out.srt").read_text() == cues.format("one two three\nfour")
    (row,) = csv.DictReader((tmp_path / "doubts.csv").read_text().splitlines())
    assert (row["source"], row["translation"]) == ("the café sees a cat", "one two three four")
    for words in ([film, film], [film, "--out", tmp_path / "a.vtt"], [tmp_path / "a.docx"]):
        assert "Give a document by itself" in ccl_refusal("translate", model, *words)


def test_a_pipe_gets_each_answer_before_it_sends_the_next_line(model):
    lines = ["the dog sees a cat", "", "a red fox helps the queen"]
    expected, pipe = Translator(model).translate(lines), subprocess.PIPE
    command = [sys.executable, "-m", "ccl_fairseq", "translate", model]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as run:
        for line, translation in zip(lines, expected, strict=True):
            print(line, file=run.stdin, flush=True)
            assert select.select([run.stdout], [], [], 120)[0] and run.stdout.readline() == f"{translation}\n"
        assert run.communicate("\n".join(lines * 20))[0].splitlines() == expected * 20
    assert run.returncode == 0
