"""Misaligned pairs are found in a synthetic language whose words are as unevenly frequent as real ones."""

import numpy as np
import pytest

from ccl_fairseq.data.alignment import select
from ccl_fairseq.data.filter import plausibility
from ccl_fairseq.errors import CCLError
from ccl_fairseq.tasks.translation import Sieve

PAIRS = 1_200


def corpus(spoiled, count=PAIRS):
    """The first pairs pass their targets round."""
    random = np.random.default_rng(0)
    lengths, shares = random.integers(6, 16, count), 1 / np.arange(5, 305)
    words = random.choice(300, lengths.sum(), p=shares / shares.sum())
    donors = np.append(np.roll(np.arange(spoiled), 1), np.arange(spoiled, count))
    return [(words, lengths), select((299 - words, lengths), donors)]


@pytest.mark.parametrize(("spoiled", "cells"), [(0, 10**6), (60, 10**6), (480, 10**6), (240, 50_000)])
def test_the_misaligned_pairs_are_left_out_and_hardly_another(spoiled, cells, monkeypatch):
    monkeypatch.setattr(plausibility, "CELLS_AT_ONCE", cells)
    errors = Sieve(corpus(spoiled)).kept != (np.arange(PAIRS) >= spoiled)
    assert errors.sum() <= 0.01 * PAIRS


def test_a_pair_cannot_vouch_for_its_own_new_words_and_an_empty_one_stays():
    new = np.arange(1_000, 1_010)
    sides = [(np.append(tokens, new), np.append(lengths, [len(new), 0])) for tokens, lengths in corpus(0)]
    gains = plausibility.pair_gains(*sides)
    assert gains[-2] <= 0 < gains[:-2].min() and np.isnan(gains[-1]) and Sieve(sides).kept[-1]


@pytest.mark.parametrize("sides", [corpus(PAIRS), corpus(0, 1), corpus(0, 3), corpus(0, 12)], ids=["wrong", 1, 3, 12])
def test_a_corpus_that_cannot_be_judged_is_refused(sides):
    with pytest.raises(CCLError, match="too small or too noisy"):
        Sieve(sides)


@pytest.mark.parametrize("misaligned", [0, 100, 1_000, 5_000])
def test_the_threshold_makes_nearly_the_fewest_errors_at_any_share_of_noise(misaligned):
    random = np.random.default_rng(0)
    wrong, good = random.normal(0, 0.3, misaligned), random.normal(2, 0.5, 10_000 - misaligned)
    gains, decoys = np.concatenate([wrong, good, [np.nan]]), random.normal(0, 0.3, 3_000)

    def errors(threshold):
        return (wrong >= threshold).sum() + (good < threshold).sum()

    assert plausibility.can_judge(gains, decoys) and not plausibility.can_judge(gains / 4, decoys)
    assert errors(plausibility.find_threshold(gains, decoys)) <= 1.2 * min(map(errors, np.linspace(-1, 2, 100))) + 5
