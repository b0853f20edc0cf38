"""Finding the misaligned pairs of a corpus, with no labels.

Each target is scored against its own source, the two beside it and a far one. Those show what a mismatch gains, and
give a shifted line away. A hidden Markov model over the lines then decides, so that a run is removed whole.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import expit, logit

from ..alignment import Array, joined, select
from ..subwords import FIRST_ID
from ..subwords.sentence_pieces import learn_scratch_pieces
from .plausibility import CELLS_AT_ONCE, WordTable

FEWEST_PAIRS = 200
_MOST_MERGES, _MOST_SUBWORDS, _BATCH_TEXTS = 4_000, 250, 2_000
_BLOCK_LINES = 16  # neighbours share their subject, so they are kept in one fold
_END_LETTERS, _MOST_REPEATS = 20, 20  # more pairs than that with the same beginning or end are a set phrase
_MOST_PARTNERS = 5  # of a sentence; one with more may be boilerplate
_LETTERS_ADDED = 5  # so that the ratio of two very short sides says little
_ROUNDS, _STEPS = 12, 4
_MOST_LOG_ODDS = 6
_LEAST_WRONG_SHARE = 0.01  # so that a plainly wrong pair goes even if it is the only one
_PAIRS_FOR_TRUST = 1_500  # with fewer, a passage of unusual words looks wrong, so a run takes more evidence
# The first guess at how a line follows another. A line is aligned, shifted by one, wrong alone, or in a wrong run.
_TRANSITIONS = [[0.94, 0.02, 0.02, 0.02], [0.48, 0.48, 0.02, 0.02], [0.94, 0.02, 0.02, 0.02], [0.04, 0.02, 0.02, 0.92]]


def find_misaligned(pairs: Sequence[tuple[str, str]]) -> tuple[Array, Array | None]:
    """Return each pair's gain and whether it is misaligned; the second is None if the corpus is too hard to judge.

    The pairs differ from each other, and are in the order of the corpus.
    """
    gains, features = _gains_with_neighbours(pairs)
    # Even if half of the corpus is shifted, its upper quartile is aligned, and the neighbours on one side are wrong.
    if np.quantile(gains[0], 0.75) <= np.quantile(gains[1:3], 0.9, axis=1).min():
        return gains[0], None
    is_misaligned = (_chance_of_alignment(gains, features) < 0.5) | _is_boilerplate(pairs, gains)
    return gains[0], is_misaligned if is_misaligned.mean() < 0.75 else None


def _is_boilerplate(pairs: Sequence[tuple[str, str]], gains: Array) -> Array:
    """Return for each pair whether a side has many partners, most of which gain more like a mismatch than a match."""
    found, typical = np.zeros(len(pairs), bool), np.median(gains[0])
    doubtful = (typical + np.median(gains[1:3])) / 2
    for side in zip(*pairs, strict=True):
        rows_of: dict[str, list[int]] = {}
        for row, text in enumerate(side):
            rows_of.setdefault(text, []).append(row)
        for rows in rows_of.values():
            if len(rows) > _MOST_PARTNERS and np.median(gains[0, rows]) < doubtful:
                found[rows] = True
    return found & (gains[0] < typical)  # its one right partner may be among them


def _gains_with_neighbours(pairs: Sequence[tuple[str, str]]) -> tuple[Array, Array]:
    """Return each target's gain with its own, the next, the previous and a far source, and those pairs' features.

    A fold is scored by a table that other folds taught, so no pair vouches for itself or for its near repeats.
    """
    texts = [text.casefold() for pair in pairs for text in pair]
    subwords = learn_scratch_pieces(texts, min(len(pairs), _MOST_MERGES))
    encode, types = subwords.encode, FIRST_ID + len(subwords.pieces)
    batches = (encode(texts[start : start + _BATCH_TEXTS]) for start in range(0, len(texts), _BATCH_TEXTS))
    both = joined([np.array(ids[:_MOST_SUBWORDS], np.int32) for batch in batches for ids in batch])
    source, target = (select(both, np.arange(side, len(texts), 2)) for side in (0, 1))
    sources = (np.arange(len(pairs)) + np.array([[0], [1], [-1], [0]])) % len(pairs)
    load = source[1] @ target[1] / CELLS_AT_ONCE
    teachers = int(np.clip(1 / load, 1, 4))  # the folds that teach one table; a small corpus can afford several
    folds = max(teachers + 1, math.ceil(load))
    gains, fold_of = np.empty(sources.shape), _first_near_repeats(pairs) // _BLOCK_LINES % folds
    for fold in np.unique(fold_of):
        seen, unseen = np.flatnonzero((fold_of - fold - 1) % folds < teachers), np.flatnonzero(fold_of == fold)
        sources[3, unseen] = np.roll(unseen, len(unseen) // 2)
        table, targets = WordTable(select(source, seen), select(target, seen), types), select(target, unseen)
        gains[:, unseen] = [table.gains_of(select(source, rows), targets) for rows in sources[:, unseen]]
    gains, root_length = np.nan_to_num(gains), np.sqrt(np.minimum(source[1][sources], target[1]))
    letters = np.log([[len(text) + _LETTERS_ADDED for text in pair] for pair in pairs])
    ratios = letters[sources, 0] - letters[:, 1]
    odd_length = abs(ratios - np.median(ratios[0]))
    return gains, np.stack([gains, gains * root_length, root_length, odd_length, np.ones_like(gains)], -1)


def _first_near_repeats(pairs: Sequence[tuple[str, str]]) -> Array:
    """Return for each pair the number of the first pair whose two sides begin, or end, in the same letters."""
    firsts: dict[int, int] = {}
    links = []
    for row, pair in enumerate(pairs):
        source, target = ("".join(filter(str.isalpha, text.casefold())) for text in pair)
        for end in (slice(_END_LETTERS), slice(-_END_LETTERS, None)):
            links.append((row, firsts.setdefault(hash((source[end], target[end])), row)))
    graph = coo_array((np.ones(len(links)), tuple(np.transpose(links))), (len(pairs), len(pairs)))
    groups = connected_components(graph, directed=False)[1]
    _, first, size = np.unique(groups, return_index=True, return_counts=True)
    return np.where(size[groups] <= _MOST_REPEATS, first[groups], np.arange(len(pairs)))


def _chance_of_alignment(gains: Array, features: Array) -> Array:
    """Return each pair's chance of being a translation, by expectation maximisation.

    A logistic regression turns a pair's features into the odds of a translation. Its wrong examples are the
    neighbours of the pairs that look aligned so far.
    """
    aligned, transitions = (gains[0] > np.quantile(gains[1:3], 0.9)).astype(float), np.array(_TRANSITIONS)
    in_run = np.full(len(aligned), min(1, len(aligned) / _PAIRS_FOR_TRUST))
    before = after = np.ones((len(aligned), len(transitions)))
    # A stranger's sentence gains less than a neighbour's, which is on the same subject.
    is_stranger = np.repeat([0, 0, 1], len(aligned))
    alone = 2 * np.exp(features[0] @ _fit_logistic(features[1:], is_stranger, np.ones_like(is_stranger)))
    for _ in range(_ROUNDS):
        labels = np.append(aligned, np.zeros(2 * len(aligned)))
        weights = np.concatenate([np.ones_like(aligned), *(aligned * np.roll(aligned, by) for by in (-1, 1))])
        coefficients = _fit_logistic(features[:3], labels, weights)
        log_odds = features[:3] @ coefficients - logit(labels.sum() / weights.sum())
        own, next_source, previous_source = np.exp(log_odds.clip(-_MOST_LOG_ODDS, _MOST_LOG_ODDS))
        shifted = (next_source + previous_source + np.roll(next_source, 1) + np.roll(previous_source, -1)) / 4
        evidence = np.stack([own, shifted, alone, in_run], 1)
        for _ in range(_STEPS):  # forward-backward on all lines at once, so each step looks one line further
            before = _scale_rows_to_sum_1(np.roll(before * evidence, 1, 0) @ transitions)
            after = _scale_rows_to_sum_1(np.roll(after * evidence, -1, 0) @ transitions.T)
        aligned = _scale_rows_to_sum_1(before * evidence * after)[:, 0]
        left, right = (before * evidence)[:-1], (after * evidence)[1:]
        counts = transitions * (left.T / (left @ transitions * right).sum(1) @ right) + 0.1
        counts[[0, 2]] = counts[0] + counts[2]  # a line that is wrong alone says nothing about the next
        transitions = _scale_rows_to_sum_1(np.maximum(_scale_rows_to_sum_1(counts), [0, 0, _LEAST_WRONG_SHARE, 0]))
    return aligned


def _fit_logistic(examples: Array, labels: Array, weights: Array) -> Array:
    """Return the coefficients of a logistic regression with a unit Gaussian prior, by Newton's method."""
    examples, coefficients = examples.reshape(len(labels), -1), np.zeros(examples.shape[-1])
    for _ in range(2 * _STEPS):
        chances = expit(examples @ coefficients)
        curvature = examples.T * (weights * chances * (1 - chances)) @ examples + np.eye(len(coefficients))
        coefficients += np.linalg.solve(curvature, examples.T @ (weights * (labels - chances)) - coefficients)
    return coefficients


def _scale_rows_to_sum_1(rows: Array) -> Array:
    return rows / rows.sum(1, keepdims=True)
