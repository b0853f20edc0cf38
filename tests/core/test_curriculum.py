import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from ccl_fairseq.core.curriculum import Curriculum, mean_cl_of_run
from ccl_fairseq.core.loss import SentenceLosses
from ccl_fairseq.core.measures import difficulty
from ccl_fairseq.core.plan import Plan
from ccl_fairseq.errors import CCLError
from ccl_fairseq.kernels.cpu import FastSorter

GAP = Plan("gap", duration=100, t_max=0.8)


def record_cl_losses(curriculum, cl, ids=None, tokens=1):
    cl = torch.tensor(cl, dtype=torch.float32)
    ids = torch.arange(len(cl)) if ids is None else torch.tensor(ids)
    curriculum.record(ids, SentenceLosses(cl, 8 - cl, torch.tensor(tokens).expand(len(cl))))
    return curriculum


def sentence_weights(curriculum, size=3, num_updates=0):
    return curriculum.weights(torch.arange(size), num_updates).tolist()


@pytest.mark.parametrize(
    ("scores", "normalize", "expected"),
    [([1, 2, 4], "max", [0, 0.25, 0.75]), ([9, 1, 1000, 9], "rank", [0.25, 0, 0.75, 0.25])],
)
def test_scores_become_difficulties_by_max_or_by_rank(scores, normalize, expected):
    assert difficulty(torch.tensor(scores).float(), normalize).tolist() == expected


def test_equations_3_to_5_by_hand():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [1, 2, 4])
    assert sentence_weights(curriculum) == [1, 1, 1]
    reading = curriculum.update(10, valid_cl=7 / 3 + 0.2)
    assert (reading.train_cl, reading.competence) == pytest.approx((7 / 3, 0.25))
    assert sentence_weights(curriculum) == pytest.approx([1.1170, 1.7183, 0.6487], abs=1e-4)


@pytest.mark.parametrize(
    ("plan", "valid_cl", "competence"),
    [
        (GAP, 0.0, 0),
        (GAP, 99.0, 1),
        (Plan("linear", 100), None, 0.25),
        (Plan("sqrt", 100), None, 0.5),
        (Plan("linear", 10), None, 1),
        (Plan("off"), 3.0, None),
    ],
)
def test_each_schedule_gives_its_competence(plan, valid_cl, competence):
    assert record_cl_losses(Curriculum(plan, 3), [1, 2, 4]).update(25, valid_cl).competence == competence


def test_only_the_duration_ends_the_curriculum():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [1, 2, 4])
    assert curriculum.update(10, 99.0).competence == 1
    assert sentence_weights(curriculum, num_updates=99)[0] == 0 and sentence_weights(curriculum, num_updates=100) == [
        1,
        1,
        1,
    ]
    assert curriculum.update(20, 0.0).competence == 0
    assert curriculum.update(110, 0.0).mean_weight == 1


def test_unscored_rows_keep_weight_1_and_stay_out_of_the_statistics():
    curriculum = record_cl_losses(Curriculum(GAP, 5), [1, 2, 4], ids=[4, 0, 2])
    assert curriculum.update(1, 7 / 3 + 0.2).scored == 3
    assert sentence_weights(curriculum, 5) == pytest.approx([1.7183, 1, 0.6487, 1, 1.1170], abs=1e-4)


def test_a_replayed_batch_counts_once_and_non_finite_scores_not_at_all():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [1, 2, 50])
    curriculum.update(1, 20.0)
    record_cl_losses(record_cl_losses(curriculum, [1, 2, 4]), [math.nan, math.inf, 4])
    reading = curriculum.update(2, None)
    assert (reading.train_cl, reading.competence) == pytest.approx((7 / 3, 1))  # competence is held


def test_a_table_with_no_finite_score_leaves_all_weights_1():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [math.nan] * 3)
    assert curriculum.update(1, 2.0).train_cl is None and sentence_weights(curriculum) == [1, 1, 1]


def test_mean_reduction_divides_by_the_tokens():
    curriculum = record_cl_losses(Curriculum(Plan("off", reduction="mean"), 3), [2, 6, 4], tokens=[2, 3, 1])
    assert curriculum.update(1, None).train_cl == pytest.approx(7 / 3)


def test_a_preview_changes_nothing():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [1, 2, 4])
    preview = curriculum.preview(5, 2.6)
    assert sentence_weights(curriculum) == [1, 1, 1] and curriculum.competence == 0
    assert curriculum.update(5, 2.6) == preview


def test_scores_that_cannot_tell_sentences_apart_are_refused():
    with pytest.raises(CCLError, match="never differed"):
        record_cl_losses(Curriculum(GAP, 3), [0, 0, 0]).update(1, 0.0)
    with pytest.raises(CCLError, match="same difficulty"):
        Curriculum(Plan("linear", 9, difficulty="length"), 3, fixed=torch.tensor([5, 5, 5]))


@pytest.mark.parametrize(("measure", "fixed"), [("cl", None), ("nll", None), ("length", torch.tensor([3, 1, 2]))])
def test_a_saved_curriculum_keeps_scores_recorded_since_its_last_update(measure, fixed):
    first = record_cl_losses(Curriculum(Plan("linear", 10, difficulty=measure), 3, fixed), [1, 2, 4])
    first.update(3, None)
    state = record_cl_losses(first, [3], ids=[1]).state_dict()
    second = Curriculum.from_state_dict(state, 3)
    assert sentence_weights(second) == sentence_weights(first) and second.update(6, 1.0) == first.update(6, 1.0)
    with pytest.raises(CCLError, match="3 sentences and the training set has 4"):
        Curriculum.from_state_dict(state, 4)


@given(
    scores=st.lists(st.floats(2**-20, 2**20, width=32), min_size=1, max_size=30),
    valid_cl=st.floats(0, 1e6),
    normalize=st.sampled_from(["max", "rank"]),
)
def test_weights_stay_within_their_bounds(scores, valid_cl, normalize):
    curriculum = record_cl_losses(Curriculum(Plan("gap", 9, 0.8, normalize=normalize), len(scores)), scores)
    curriculum.update(1, valid_cl)
    assert all(0 <= weight <= math.e - 1 + 1e-6 for weight in sentence_weights(curriculum, len(scores)))


def test_shuffled_weights_are_the_same_weights_on_other_sentences():
    def weights_under(shuffle, num_updates):
        curriculum = record_cl_losses(
            Curriculum(Plan("linear", duration=100, shuffle_weights=shuffle), 40), range(1, 41)
        )
        state = torch.get_rng_state()
        reading = curriculum.update(num_updates, None)
        assert torch.equal(state, torch.get_rng_state())
        found = sentence_weights(curriculum, 40)
        assert reading.weight_of_heaviest == pytest.approx(sum(sorted(found)[-2:]) / sum(found))
        return found

    plain, shuffled = weights_under(False, 10), weights_under(True, 10)
    assert sorted(shuffled) == sorted(plain) and plain != shuffled == weights_under(True, 10)


def test_shuffled_weights_follow_the_seed():
    def weights_under(seed):
        curriculum = Curriculum(Plan("linear", duration=100, shuffle_weights=True), 40, seed=seed)
        record_cl_losses(curriculum, range(1, 41)).update(10, None)
        return sentence_weights(curriculum, 40)

    assert weights_under(1) != weights_under(2) == weights_under(2)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30))
def test_the_fast_sorter_gives_the_same_ranks(scores):
    scores = torch.tensor(scores).float()
    assert torch.equal(difficulty(scores, "rank", FastSorter()), difficulty(scores, "rank"))


def test_the_mean_over_the_run_counts_each_reading_once_and_survives_saving():
    curriculum = record_cl_losses(Curriculum(GAP, 3), [1, 2], ids=[0, 1])
    curriculum.update(10, 1.0)
    curriculum.preview(11, 1.0)
    resumed = Curriculum.from_state_dict(record_cl_losses(curriculum, [5], ids=[0]).state_dict(), 3)
    resumed.update(20, 1.0)
    assert mean_cl_of_run(resumed.state_dict()).tolist() == pytest.approx([3, 2, math.nan], nan_ok=True)
