"""Pairs are recombined in a synthetic language, whose translation is known."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccl_fairseq.data import alignment
from ccl_fairseq.data.augment.phrases import Spelling
from ccl_fairseq.data.augment.recombining import Rates, Recombiner
from ccl_fairseq.data.slots import GLOSS_MARK, SLOTS

WORDS = 30
LETTERS = ["".join(each) for each in itertools.product("bcdfghjk", "aeiou", "lmn")]
# The source's words, the target's two kinds, and what stand-ins are made of.
SYMBOLS = [*(f"▁{word}x" for word in LETTERS[: 3 * WORDS]), "▁", *SLOTS, "▁Qu", "▁7", "z", "8"]
SPACE = SYMBOLS.index("▁")


def translated(source):
    """Return the translation, in which every third word of the language becomes two."""
    return [token for word in source for token in (WORDS + word, 2 * WORDS + word)[: 1 + (word % 3 == 0)]]


def flattened(rows):
    return np.array([token for row in rows for token in row], np.int64), np.array([len(row) for row in rows])


def recombined(sides, symbols=SYMBOLS, chunked=0, swapped=0, stand_ins=0):
    recombiner, ids = Recombiner(list(map(flattened, sides)), [symbols] * 2), np.arange(len(sides[0]))[::-1]
    made = recombiner.make(ids, Rates(chunked, swapped, stand_ins), np.random.default_rng(2))
    return [[row.tolist() for row in np.split(tokens, lengths.cumsum()[:-1])][::-1] for tokens, lengths in made]


def share_of_right(sources, targets):
    return np.mean([translated(source) == target for source, target in zip(sources, targets, strict=True)])


@pytest.fixture(scope="module")
def corpus():
    random, shares = np.random.default_rng(0), 1 / np.arange(3, WORDS + 3)
    sources = [random.choice(WORDS, random.integers(3, 8), False, shares / shares.sum()).tolist() for _ in range(1_500)]
    return sources, [translated(source) for source in sources]


@pytest.mark.parametrize("cells", [10**6, 20_000], ids=["at-once", "in-parts"])
def test_most_swapped_pairs_are_still_exact_translations(corpus, cells, monkeypatch):
    """The others have one word of two, where the aligner missed a link."""
    monkeypatch.setattr(alignment, "CELLS_AT_ONCE", cells)
    sources, targets = recombined(corpus, swapped=0.3)
    changed = [a != b for new, old in zip(sources, corpus[0], strict=True) for a, b in zip(new, old, strict=False)]
    assert share_of_right(sources, targets) > 0.7 and 0.24 < np.mean(changed) < 0.32


def test_rows_of_chunks_are_new_translations_of_about_the_same_length(corpus):
    sources, targets = recombined(corpus, chunked=0.5)
    assert share_of_right(sources, targets) > 0.8
    assert 0.45 < np.mean([new != old for new, old in zip(sources, corpus[0], strict=True)]) < 0.55
    assert 0.85 < sum(map(len, sources)) / sum(map(len, corpus[0])) < 1.1


def test_where_little_aligns_the_few_phrases_do_not_crowd_out_the_corpus():
    sides = [[[0]] * 5 + [[1] * 30] * 95, [[WORDS]] * 5 + [[WORDS + 1] * 30] * 95]
    assert sum(row == [1] * 30 for row in recombined(sides, chunked=1)[0]) > 75


def test_rare_phrases_are_met_more_often(corpus):
    sources, _ = recombined(corpus, swapped=1)
    before, after = (Counter(word for row in rows for word in row) for rows in (corpus[0], sources))
    assert 1 < after[0] / after[WORDS - 1] < 0.6 * before[0] / before[WORDS - 1]


def test_slots_and_invented_names_are_the_same_on_both_sides_and_no_row_has_a_slot_twice(corpus):
    sides = [[[token for token in row if token >= SPACE] for row in side] for side in recombined(corpus, stand_ins=1)]
    slots = [[token for token in row if SYMBOLS[token] in SLOTS] for row in sides[0]]
    assert sides[0] == sides[1] and all(len(set(row)) == len(row) for row in slots)
    assert {SYMBOLS[token] for row in sides[0] for token in row} == set(SYMBOLS[SPACE:])


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.lists(st.integers(0, 7), min_size=1, max_size=7)] * 2), min_size=1, max_size=12))
def test_any_corpus_comes_back_whole_at_rate_0_and_with_no_empty_row_at_rate_1(pairs):
    sides, symbols = [list(side) for side in zip(*pairs, strict=True)], ["▁a", "▁b", "▁C", "d", "▁", ",", "'", "▁("]
    assert recombined(sides, symbols) == sides
    assert all(len(side) == len(pairs) and all(side) for side in recombined(sides, symbols, 1, 1, 1))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("▁हि ंदी ▁b c ।", ["हिंदी", "bc", "।"]),
        ("▁( a ' b ) ▁ 1 , 5 ,", ["(", "a'b", ")", "1,5", ","]),
        (f"▁a b {GLOSS_MARK} ▁ c d ▁e {GLOSS_MARK} ▁f .", ["ab", "e", "."]),
        (f"▁我 用 a {GLOSS_MARK} ▁a 拍照 b", ["我", "用", "a", "拍照", "b"]),
        ("a@@ b c d@@ e", ["ab", "c", "de"]),
        ("a b c", ["a", "b", "c"]),
    ],
    ids=["sentencepiece", "signs", "glosses", "no-spaces", "subword-nmt", "words"],
)
def test_words_are_found_from_the_dictionarys_symbols(text, words):
    tokens = np.arange(len(symbols := text.split()))
    assert Spelling(symbols).words((tokens, np.array([len(tokens)])))[0][0].tolist() == words
