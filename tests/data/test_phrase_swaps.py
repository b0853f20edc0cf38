"""Phrases are found and swapped in a synthetic language, whose translation is known."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ccl_fairseq.data.augment import phrase_swaps as module
from ccl_fairseq.data.augment.phrase_swaps import PhraseSwaps, find_phrases, word_starts

END, WORDS, NO_LIMIT = 0, 30, (1_000, 1_000)


def translated(source):
    """Return the translation, in which the first word goes last and every third type is two words."""
    return [token for word in [*source[1:], source[0]] for token in (100 + word, 200 + word)[: 1 + (word % 3 == 0)]]


def flatten_rows(rows, end=()):
    rows = [[*row, *end] for row in rows]
    return np.array([token for row in rows for token in row], np.int64), np.array([len(row) for row in rows])


def split_into_rows(sentences):
    return [row[:-1].tolist() for row in np.split(sentences[0], sentences[1].cumsum()[:-1])]


def make_phrase_swaps(*sides):
    sides = [flatten_rows(side) for side in sides]
    return PhraseSwaps(sides, find_phrases(sides, [np.ones(len(tokens), bool) for tokens, _ in sides]))


def swap_whole_corpus(swaps, sides, rate, longest=NO_LIMIT):
    ids = np.random.default_rng(1).permutation(len(sides[0]))
    batch = [flatten_rows([side[id] for id in ids], [END]) for side in sides]
    new = swaps.swap(ids, batch, rate, np.random.default_rng(2), longest)
    return [[rows[place] for place in ids.argsort()] for rows in map(split_into_rows, new)]


@pytest.fixture(scope="module")
def toy_corpus():
    random, shares = np.random.default_rng(0), 1 / np.arange(3, WORDS + 3)
    draws = (random.choice(WORDS, random.integers(3, 8), False, shares / shares.sum()) for _ in range(1_500))
    sources = [(1 + words).tolist() for words in draws]
    return sources, [translated(source) for source in sources]


@pytest.mark.parametrize("cells", [10**6, 20_000], ids=["at-once", "in-parts"])
def test_most_swapped_pairs_are_still_exact_translations(toy_corpus, cells, monkeypatch):
    """The others have one word of two, where the aligner missed a link."""
    monkeypatch.setattr(module, "CELLS_AT_ONCE", cells)
    sources, targets = swap_whole_corpus(make_phrase_swaps(*toy_corpus), toy_corpus, 0.3)
    assert np.mean([translated(source) == target for source, target in zip(sources, targets, strict=True)]) > 0.8
    changed = [a != b for new, old in zip(sources, toy_corpus[0], strict=True) for a, b in zip(new, old, strict=False)]
    assert 0.24 < np.mean(changed) < 0.32


def test_rare_phrases_are_met_more_often(toy_corpus):
    sources, _ = swap_whole_corpus(make_phrase_swaps(*toy_corpus), toy_corpus, 1)
    before, after = (Counter(word for row in rows for word in row) for rows in (toy_corpus[0], sources))
    assert 1 < after[1] / after[WORDS] < 0.6 * before[1] / before[WORDS]


def test_a_pair_that_would_outgrow_the_model_stays_whole(toy_corpus):
    swaps = make_phrase_swaps(*toy_corpus)
    for old, free, held in zip(
        *(
            zip(*sides, strict=True)
            for sides in (
                toy_corpus,
                swap_whole_corpus(swaps, toy_corpus, 1),
                swap_whole_corpus(swaps, toy_corpus, 1, (99, 8)),
            )
        ),
        strict=True,
    ):
        assert held == (free if len(free[1]) < 8 else old)


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(st.tuples(*[st.lists(st.integers(1, 6), max_size=7)] * 2), min_size=1, max_size=12))
def test_any_corpus_has_phrases_inside_its_pairs_that_do_not_overlap(pairs):
    sides = [list(side) for side in zip(*pairs, strict=True)]
    arrays = [flatten_rows(side) for side in sides]
    found = find_phrases(arrays, [word_starts(each, ["x", "a", "b@@", "c", "d@@", "e", "f"]) for each in arrays])
    for side, starts, lengths in zip(sides, found.starts, found.lengths, strict=True):
        places = [(p, s + i) for p, s, n in zip(found.pairs, starts, lengths, strict=True) for i in range(n)]
        assert len(set(places)) == len(places) and all(0 <= place < len(side[pair]) for pair, place in places)
        assert (lengths > 0).all()
    assert swap_whole_corpus(PhraseSwaps(arrays, found), sides, 0) == sides
    assert [len(side) for side in swap_whole_corpus(PhraseSwaps(arrays, found), sides, 1)] == [len(pairs)] * 2


@pytest.mark.parametrize(
    ("text", "starts"),
    [("▁हि ंदी ▁b c ।", [1, 0, 1, 0, 1]), ("a@@ b c d@@ e", [1, 0, 1, 1, 0]), ("a b c d e", [1] * 5)],
    ids=["sentencepiece", "subword-nmt", "words"],
)
def test_word_starts_are_found_from_the_dictionarys_symbols(text, starts):
    assert word_starts((np.arange(5), np.array([5])), text.split()).tolist() == starts
