"""The word table, learned from a synthetic language in which each word's translation is known."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.slots import GLOSS_MARK
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.data.word_table import WORD_TABLE, WordTable, without_glosses
from ccl_fairseq.errors import CCLError

DRAW = random.Random(0)
WORDS = {"".join(DRAW.choices("abcdefgh", k=7)): "".join(DRAW.choices("nopqrstu", k=6)) for _ in range(200)}
SOURCES = [DRAW.sample(list(WORDS), 6) for _ in range(150)]
PAIRS = [(" ".join(row).capitalize() + ".", " ".join(map(WORDS.get, row)).capitalize() + ".") for row in SOURCES]
SMALL = WordTable({"": {"the": "", "minister": "ministre", "eau": "water", "bbc": "BBC", "in": "dans"}})


def shown(table, text):
    return table.gloss(text).replace(GLOSS_MARK, ":")


def write_pairs(prefix, pairs, target="xx"):
    for lang, lines in zip(("en", target), zip(*pairs, strict=True), strict=True):
        prefix.with_suffix(f".{lang}").write_text("\n".join(lines))
    return {"train": prefix, "valid": prefix}


def test_nearly_every_word_gets_its_translation():
    table, seen = WordTable.learn(PAIRS, (), None), {word for row in SOURCES for word in row}
    assert sum(shown(table, word) == f"{word}: {WORDS[word]}" for word in seen) > 0.97 * len(seen)


@pytest.mark.parametrize(
    ("text", "glossed"),
    [
        ("“Minister in the", "“Minister: Ministre in: dans the"),
        ("the ministers, l'eau", "the ministers: ministre, l'eau: water"),
        ("the Ministero of Bbc", "the Ministero: Ministero of: of Bbc: Bbc"),
        ("the 93,400 (B-52)", "the 93,400: 93,400 (B-52: B-52)"),
        ("the \ufdd0 中文", "the \ufdd0 中文"),
    ],
    ids=["capital", "other-forms", "names", "numbers", "no-words"],
)
def test_glosses(text, glossed):
    assert shown(SMALL, text) == glossed


def test_an_unknown_word_is_not_copied_into_another_script():
    assert shown(WordTable({"": {"кот": "cat"}}), "кот спит 7 Tulsa") == "кот: cat спит 7: 7 Tulsa: Tulsa"


def test_a_word_that_needs_two_gets_both():
    word = SOURCES[0][1]
    pairs = [(source, target.replace(f" {WORDS[word]}", f" will {WORDS[word]}")) for source, target in PAIRS]
    table = WordTable.learn(pairs, (), None)
    assert shown(table, word) == f"{word}: will: {WORDS[word]}" and without_glosses(table.gloss(word)) == word
    assert sum("will" in shown(table, each) for each in WORDS) == 1


@pytest.mark.parametrize("word", ["ᏪᏌ", "İYİ", "KEDI"])
def test_a_gloss_has_no_letter_that_the_corpus_lacks(word):
    assert shown(WordTable.learn([("cat", word)], (), None), "cat") == f"cat: {word}"


def test_a_name_in_a_target_without_spaces_is_not_the_gloss_of_its_neighbours():
    letters = {word: chr(0x4E00 + number) for number, word in enumerate(WORDS)}
    pairs = [(" ".join(row) + " Ada", "".join(map(letters.get, row)) + "Ada") for row in SOURCES]
    table = WordTable.learn(pairs, (), None)
    assert sum("Ada" in shown(table, word) for word in WORDS) < 0.05 * len(WORDS)


def test_a_dictionarys_entry_keeps_its_capital():
    assert shown(WordTable.learn([*PAIRS, ("house", "Haus")], (), None), "house") == "house: Haus"


def test_each_target_language_has_its_own_glosses():
    pairs = [(f"<2a> {source}", target) for source, target in PAIRS] + [(f"<2b> {b}", a) for a, b in PAIRS]
    table, word = WordTable.learn(pairs, ["<2a>", "<2b>"], None), SOURCES[0][1]
    assert shown(table, f"<2a> {word}") == f"<2a> {word}: {WORDS[word]}"
    assert shown(table, f"<2b> {WORDS[word]}") == f"<2b> {WORDS[word]}: {word}"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from([*"ab1 .,'-(\u0301中+", "minister", "In ", " the "])).map("".join))
def test_taking_the_glosses_away_gives_the_text_back(text):
    assert without_glosses(SMALL.gloss(text)) == text


def test_a_later_folder_keeps_the_glosses_and_adds_its_own(tmp_path):
    options = TextOptions("en", "xx", 90, max_length=60, word_table=True)
    report = prepare_text(write_pairs(tmp_path / "old", PAIRS), tmp_path / "first", options)["train"]
    assert report.kept == len(PAIRS) and report.longest > 60  # the limit is on a source without its glosses
    word, later = SOURCES[0][1], TextOptions("en", "xx", vocabulary_from=str(tmp_path / "first"))
    prepare_text(write_pairs(tmp_path / "new", [("hhhh", "uuuu"), (word, "nnnn")]), tmp_path / "second", later)
    assert shown(WordTable.read(tmp_path / "second"), f"hhhh {word}") == f"hhhh: uuuu {word}: {WORDS[word]}"
    other = TextOptions("en", "yy", vocabulary_from=str(tmp_path / "first"))  # whose glosses must be in its language
    prepare_text(write_pairs(tmp_path / "new", [(word, "nnnn")], "yy"), tmp_path / "third", other)
    assert shown(WordTable.read(tmp_path / "third"), word) == f"{word}: nnnn"


def test_synthetic_pairs_are_trained_on_but_give_no_glosses(tmp_path):
    word, options = SOURCES[0][1], TextOptions("en", "xx", 90, word_table=True)
    prefixes = write_pairs(tmp_path / "text", [*PAIRS, *[(f"{word} hhhh", "nnnn uuuu")] * 50])
    assert prepare_text(prefixes, tmp_path / "bin", options, synthetic=50)["train"].kept == len(PAIRS) + 50
    assert shown(WordTable.read(tmp_path / "bin"), f"{word} hhhh") == f"{word}: {WORDS[word]} hhhh: hhhh"


@pytest.mark.parametrize("glosses", [None, [], {"": {"a": 1}}, {"": 3}], ids=str)
def test_a_lost_or_damaged_table_is_refused(tmp_path, glosses):
    if glosses is not None:
        (tmp_path / WORD_TABLE).write_text(json.dumps({"format": 1, "glosses": glosses}))
    with pytest.raises(CCLError, match="restore it"):
        WordTable.read(tmp_path)
