"""The engine in a loop of its own, and what it takes from a user's schedules and measures."""

import copy
import math

import pytest
import torch
from torch.nn.functional import cross_entropy

from ccl_fairseq.core import (
    BatchPlan,
    CCLSettings,
    ConsistencyLoss,
    Engine,
    FixedMeasure,
    Host,
    Measure,
    RunLength,
    Schedule,
    Setup,
    register_measure,
    register_schedule,
)
from ccl_fairseq.core.curriculum import Curriculum
from ccl_fairseq.core.loss import Objective, SentenceLosses, plain_loss
from ccl_fairseq.core.plan import Plan
from ccl_fairseq.errors import CCLError
from ccl_fairseq.kernels.consistency_loss import FusedConsistencyLoss
from ccl_fairseq.kernels.row_work import choose_kernel

pytestmark = pytest.mark.usefixtures("registries_as_they_were")

IDS = torch.arange(4)
LOSSES = SentenceLosses(torch.tensor([4.0, 1, 3, 2]), torch.tensor([1.0, 2, 3, 4]), torch.ones(4))


def make_engine(host=None, saved=None, **settings):
    settings = CCLSettings(**{f"ccl_{name}": value for name, value in settings.items()})
    return Engine(settings, Setup(4, RunLength(1, 10)), host, saved)


def run_one_batch_epoch(engine):
    plan = engine.plan(IDS)
    engine.record(plan, LOSSES)
    engine.after_update(engine.num_updates + 1, epoch_ended=True)
    return plan


def engine_with_schedule(**methods):
    register_schedule("mine")(type("Mine", (Schedule,), methods))
    return make_engine(schedule="mine")


def test_a_schedule_sees_each_sentences_difficulty_and_the_latest_losses_after_resuming_too():
    def adjust(_, plan, now):
        plan.alpha = plan.difficulty * (now.train_cl or 1) + now.competence

    first = engine_with_schedule(
        adjust=adjust, weights=lambda _, competence, difficulty: (difficulty <= competence).float()
    )
    assert run_one_batch_epoch(first).alpha.tolist() == [0.5] * 4
    second = make_engine(saved=copy.deepcopy(first.state_dict()))
    for plan in (first.plan(IDS), second.plan(IDS)):
        assert plan.alpha.tolist() == [0.75 * 2.5 + 1 / 8, 1 / 8, 0.5 * 2.5 + 1 / 8, 0.25 * 2.5 + 1 / 8]
        assert plan.weights.tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize(("change", "scored"), [({"views": 1}, 0), ({"noise": torch.tensor([0, 0.5, 0, 2])}, 2)])
def test_a_sentence_with_no_second_view_gets_no_difficulty(change, scored):
    run = engine_with_schedule(adjust=lambda _, plan, now: setattr(plan, *next(iter(change.items()))))
    run_one_batch_epoch(run)
    assert run.state_dict()["history"][-1]["scored"] == scored


@pytest.mark.parametrize(
    ("methods", "cause"),
    [
        ({"competence": lambda *_: 1.5}, r"competence 1.5; it must be in \[0, 1\]"),
        ({"competence": lambda *_: math.nan}, "competence nan"),
        ({"weights": lambda _, competence, difficulty: -difficulty}, "weight of at least 0"),
        ({"weights": lambda _, competence, difficulty: difficulty / 0}, "weight of at least 0"),
        ({"adjust": lambda _, plan, now: setattr(plan, "views", 3)}, "1 or 2"),
        ({"adjust": lambda _, plan, now: setattr(plan, "alpha", -1)}, "plan.alpha to -1"),
        ({"adjust": lambda _, plan, now: setattr(plan, "weights", 1)}, "as a tensor"),
        ({"adjust": lambda _, plan, now: setattr(plan, "noise", torch.ones(4, 1))}, "each of the batch's 4"),
        ({"adjust": lambda _, plan, now: setattr(plan, "alpha", -torch.ones(4))}, "finite numbers of at least 0"),
        ({"adjust": lambda _, plan, now: copy.copy(plan)}, "in place"),
        ({"needs_validation": True}, "score_validation_set"),
    ],
)
def test_invalid_values_from_a_schedule_are_refused(methods, cause):
    with pytest.raises(CCLError, match=cause):
        run_one_batch_epoch(engine_with_schedule(**methods))


def test_a_mask_serves_as_weights_and_a_misspelt_field_is_an_error():
    masking = engine_with_schedule(adjust=lambda _, plan, now: setattr(plan, "weights", plan.ids > 1))
    torch.testing.assert_close(run_one_batch_epoch(masking).weights, torch.tensor([0.0, 0, 1, 1]))
    with pytest.raises(AttributeError, match="weight"):
        run_one_batch_epoch(engine_with_schedule(adjust=lambda _, plan, now: setattr(plan, "weight", 1)))


def test_another_measure_gives_a_curriculum_under_one_view():
    engine_with_schedule(adjust=lambda _, plan, now: setattr(plan, "views", 1))
    run_one_batch_epoch(run := make_engine(schedule="mine", difficulty="nll"))
    assert run.plan(IDS).difficulty.tolist() == [0, 0.25, 0.5, 0.75]


class HostWithFourPairs(Host):
    def sentence_pairs(self):
        return [(torch.ones(length), torch.ones(1)) for length in (1, 2, 3, 4)]


def test_registered_measures_set_the_weights():
    register_measure("nll_again")(type("Again", (Measure,), {"score": lambda _, losses: losses.nll}))
    register_measure("long")(type("Long", (FixedMeasure,), {"score": lambda _, source, target: len(source)}))
    runs = [make_engine(HostWithFourPairs(), difficulty=name) for name in ("nll", "nll_again", "long", "cl")]
    for run in runs:
        run_one_batch_epoch(run)
    *same, other = (make_engine(saved=run.state_dict(), difficulty=run.curriculum.plan.difficulty) for run in runs)
    assert all(torch.equal(run.plan(IDS).weights, same[0].plan(IDS).weights) for run in same)
    assert not torch.equal(other.plan(IDS).weights, same[0].plan(IDS).weights)


@pytest.mark.parametrize(("base", "score"), [(Measure, lambda _, losses: -losses.cl), (FixedMeasure, lambda *_: -1)])
def test_a_negative_score_is_refused(base, score):
    register_measure("mine")(type("Mine", (base,), {"score": score}))
    with pytest.raises(CCLError, match=r"Mine\.score .* at least 0"):
        run_one_batch_epoch(make_engine(HostWithFourPairs(), difficulty="mine"))


@pytest.mark.parametrize(
    ("settings", "method"),
    [({"prescore": "yes"}, "score_training_set"), ({"difficulty": "length"}, "fixed_difficulty")],
)
def test_settings_that_need_a_host_name_its_method(settings, method):
    with pytest.raises(CCLError, match=method):
        make_engine(**settings)


@pytest.mark.parametrize(
    ("register", "cause"),
    [
        (lambda: register_schedule("linear")(type("LinearSchedule", (Schedule,), {})), "already"),
        (lambda: [register_schedule("mine")(type(name, (Schedule,), {})) for name in "AB"], "is A already"),
        (lambda: register_schedule("mine")(int), "must subclass Schedule"),
        (lambda: register_schedule(Schedule), "takes the name"),
    ],
)
def test_a_wrong_registration_is_refused(register, cause):
    with pytest.raises(CCLError, match=cause):
        register()


@pytest.mark.parametrize(
    "call",
    [
        lambda: Curriculum(Plan("cubic", 9), 3),
        lambda: Curriculum(Plan("linear", 9, difficulty="cubic"), 3),
        lambda: Plan("linear", 9, normalize="cubic"),
        lambda: Plan("linear", 9, reduction="cubic"),
        lambda: plain_loss(torch.ones(2, 1, 3), torch.tensor([0]), torch.ones(1), Objective(1, 0, "cubic")),
        lambda: CCLSettings(ccl_divergence="cubic").check(),
        lambda: ConsistencyLoss(divergence="cubic"),
        lambda: choose_kernel("cubic", torch.device("cpu"), torch.float32, "kl"),
    ],
)
def test_an_unknown_name_is_an_error(call):
    with pytest.raises(CCLError, match=r"must be one of .*, not 'cubic'"):
        call()


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("fused", [False, True])
def test_consistency_loss_is_eq_6_with_an_alpha_for_each_sentence(views, fused):
    torch.manual_seed(0)
    head, features, target = torch.nn.Linear(5, 11), torch.randn(views * 3, 4, 5), torch.randint(11, (3, 4))
    target[1, 2:] = -100
    plan = BatchPlan(torch.arange(3), torch.tensor([0.5, 1, 1.7]), torch.tensor([0.0, 2, 7]), views)
    expected = 0
    for row, (weight, alpha) in enumerate(zip(plan.weights, plan.alpha, strict=True)):
        kept = target[row] != -100
        p, q = (head(features[index][kept]).log_softmax(-1) for index in (row, row + 3 * (views - 1)))
        ce = sum(cross_entropy(each, target[row][kept], reduction="sum", label_smoothing=0.1) for each in (p, q))
        expected += weight * (ce + alpha * ((p.exp() - q.exp()) * (p - q)).sum() / 2)
    if fused:
        losses = FusedConsistencyLoss(head, label_smoothing=0.1)(features, target, plan)
    else:
        losses = ConsistencyLoss(label_smoothing=0.1)(head(features), target, plan)
    torch.testing.assert_close(*((each, torch.autograd.grad(each, head.weight)) for each in (losses.total, expected)))
    assert losses.sentences.tokens.tolist() == [4, 2, 4]


def test_outputs_of_one_view_are_not_taken_for_two():
    with pytest.raises(CCLError, match=r"need outputs \[8, 3, \.\.\.\]"):
        ConsistencyLoss()(torch.ones(4, 3, 9), torch.ones(4, 3))


def test_a_run_that_is_cut_short_at_the_end_of_an_epoch_counts_as_finished():
    engine = make_engine(schedule="off")
    run_one_batch_epoch(engine)
    for length, is_finished in ((2, False), (1, True)):
        engine.set_length(length)
        assert engine.state_dict()["history"][-1]["finished"] is is_finished
