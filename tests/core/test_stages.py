import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from ccl_fairseq.core import BatchPlan, CCLSettings, Engine, RunLength, Schedule, Setup, register_schedule
from ccl_fairseq.core.average import RunningAverage
from ccl_fairseq.core.curves import Curve
from ccl_fairseq.core.inputs import cutoff_rates, cutting_off, scaled_dropout
from ccl_fairseq.core.recipes import Budget, staged
from ccl_fairseq.core.views import CutoffView
from ccl_fairseq.errors import CCLError

IDS = torch.arange(8)


def make_engine(updates=100, obstacle=None, host=None, saved=None, has_glosses=False, **settings):
    obstacles = {"unglossed": None if has_glosses else "no word table"}
    setup = Setup(
        len(IDS), RunLength(2, updates), default_alpha=2.0, obstacle_to=lambda part: obstacles.get(part, obstacle)
    )
    return Engine(CCLSettings(**{f"ccl_{name}": value for name, value in settings.items()}), setup, host, saved)


def batch_plan_at_update(engine, num_updates):
    engine.num_updates = num_updates
    return engine.plan(IDS)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("0.3", [0.3] * 5),
        ("1,0@0.5", [1, 0.5, 0, 0, 0]),
        (" 1 @ 0.5 , 0@0.5", [1, 1, 0, 0, 0]),
        ("0@0.25,2@0.75,1@1", [0, 0, 1, 2, 1]),
    ],
)
def test_a_curve_interpolates_between_its_points(text, values):
    assert [Curve.parse(text).at(share / 4) for share in range(5)] == values


@given(st.lists(st.tuples(st.integers(0, 100), st.integers(0, 999)), min_size=1, max_size=4).map(sorted))
def test_a_curve_is_written_as_it_is_read(points):
    curve = Curve(tuple((share / 100, value / 100) for share, value in points))
    assert Curve.parse(str(curve)) == curve


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"cutoff": "0,1"}, "--ccl-cutoff must be a number, or values at shares"),
        ({"cutoff": "nan"}, "must be a number"),
        ({"cutoff": "0.1,0@75"}, "must rise from 0 to at most 1"),
        ({"cutoff": "0.1@0.5,0@0.2"}, "must rise"),
        ({"reversed": "50"}, "between 0 and 1"),
        ({"views": "1.5"}, "1 or 2"),
        ({"views": "1", "schedule": "linear"}, "no CL loss"),
        ({"average": 9.0}, "share of the updates"),
        ({"recipe": "best"}, "one of staged"),
        ({"recipe": "staged", "updates": None}, "need its length"),
        ({"cutoff": "0.1", "obstacle": "no embeddings"}, "--ccl-cutoff cannot be used here: no embeddings"),
    ],
)
def test_invalid_settings_are_refused_with_their_cause(settings, cause):
    with pytest.raises(CCLError, match=cause):
        make_engine(**settings)


def test_the_plan_follows_the_curves():
    curves = {"views": "1,2@0.5", "alpha_scale": "0,1@1", "noise_scale": "2", "reversed": "0.5@0.3,0@0.3"}
    engine = make_engine(schedule="off", subword_dropout="0.2,0@0.8", **curves)
    plans = [batch_plan_at_update(engine, updates) for updates in (0, 40, 50, 100)]
    assert [(plan.views, plan.alpha, plan.reversed) for plan in plans] == [
        (1, 0, 0.5),
        (1, 0.8, 0),
        (2, 1, 0),
        (2, 2, 0),
    ]
    assert [plan.subword_dropout for plan in plans] == pytest.approx([0.2, 0.1, 0.075, 0]) and plans[0].noise == 2


def test_with_glosses_the_recipe_fades_the_chunks_but_has_none_where_pairs_are_weighted():
    engine = make_engine(recipe="staged", has_glosses=True)
    first, last = batch_plan_at_update(engine, 0), batch_plan_at_update(engine, 99)
    assert first.chunked > last.chunked > 0 == first.reversed and last.stand_ins > 0 < last.unglossed
    weighted = batch_plan_at_update(make_engine(recipe="staged", has_glosses=True, schedule="linear"), 0)
    assert (weighted.chunked, weighted.views) == (0, 2)


@pytest.mark.parametrize(
    ("epochs", "chunked", "swapped"),
    [
        (3, "0.04@0.8", "0.005@0.8"),
        (16, "0.04@0.8", "0.005@0.8"),
        (24, "0.23@0.92", "0.029@0.92"),
        (32, "0.4@1", "0.05@1"),
    ],
)
def test_with_glosses_a_short_run_ends_on_nearly_only_real_sentences(epochs, chunked, swapped):
    parts = staged(Budget(epochs, 5_000, pretrained=False, can_swap=True, has_glosses=True))
    assert (parts["chunked"], parts["swapped"]) == (f"0.8,{chunked}", f"0.15,{swapped}")


def test_a_recipe_ends_on_the_clean_task_and_yields_to_flags_and_to_the_host():
    engine = make_engine(10_000, recipe="staged", cutoff="0.2")
    first, last = batch_plan_at_update(engine, 0), batch_plan_at_update(engine, 9_999)
    assert first.reversed > 0 < first.swapped and last.reversed == 0 == last.swapped
    assert (first.views, last.views) == (1, 2)
    assert first.cutoff == last.cutoff == 0.2 and engine.curriculum.plan.schedule == "off"
    speech = batch_plan_at_update(make_engine(recipe="staged", obstacle="speech"), 0)
    assert (speech.swapped, speech.subword_dropout, speech.views) == (0, 0, 2)


@given(st.floats(0.01, 1_000), st.integers(1, 10**8), st.booleans())
def test_the_recipe_has_one_view_only_with_swaps_and_every_noise_but_cutoff_fades(epochs, sentences, can_swap):
    parts = staged(Budget(epochs, sentences, pretrained=False, can_swap=can_swap))
    assert ("swapped" in parts) == ("views" in parts) == (can_swap and sentences <= 200_000)
    noises = [Curve.parse(parts[name]) for name in parts.keys() & {"swapped", "reversed", "subword_dropout"}]
    assert len(noises) == 2 and all(noise.at(0) > 0 == noise.at(1) for noise in noises)


@pytest.mark.parametrize(
    ("epochs", "views", "swapped"),
    [(30, "1", "0.3@0.4,0@1"), (42, "1,2@0.8", "0.3@0.38,0@0.85"), (50, "1,2@0.6", "0.3@0.35,0@0.7")],
)
def test_the_second_view_comes_earlier_in_a_longer_run(epochs, views, swapped):
    parts = staged(Budget(epochs, 10_000, pretrained=False, can_swap=True))
    assert (parts["views"], parts["swapped"]) == (views, swapped)


def test_a_short_run_has_a_second_view_if_it_weighs_sentences():
    assert [
        batch_plan_at_update(make_engine(20, recipe="staged", schedule=name), 19).views for name in ("off", "linear")
    ] == [1, 2]


def test_resuming_keeps_the_stages_and_refuses_others():
    saved = make_engine(recipe="staged", cutoff="0.2,0@1").state_dict()
    assert batch_plan_at_update(make_engine(1_000, saved=saved, recipe="staged"), 50).cutoff == pytest.approx(0.1)
    for other in ({"schedule": "off"}, {"recipe": "staged", "cutoff": "0.1"}, {"recipe": "staged", "views": "2,1@0.5"}):
        with pytest.raises(CCLError, match="resume with the run's own flags"):
            make_engine(saved=saved, **other)
    with pytest.raises(CCLError, match="--ccl-drop-implausible True"):  # the batches would be others
        make_engine(saved=make_engine(recipe="staged", drop_implausible=True).state_dict(), recipe="staged")
    with pytest.raises(CCLError, match="--ccl-average unset"):
        make_engine(saved=make_engine().state_dict(), average=0.1)


@pytest.mark.usefixtures("registries_as_they_were")
def test_a_schedule_may_set_a_noise_that_the_host_has():
    @register_schedule("doubling")
    class Doubling(Schedule):
        def adjust(self, plan, now):
            plan.cutoff = 2 * plan.cutoff + 0.1

    assert make_engine(schedule="doubling", cutoff="0.2").plan(IDS).cutoff == 0.5
    with pytest.raises(CCLError, match="cutoff, which cannot be done here"):
        make_engine(schedule="doubling", obstacle="why").plan(IDS)


def test_cutoff_zeroes_each_row_at_its_rate_and_spares_special_tokens():
    torch.manual_seed(0)
    layer, tokens = nn.Embedding(3, 2), torch.tensor([[0] * 50 + [1, 2] * 2_000] * 2)
    plan = BatchPlan(IDS[:1], torch.ones(1), cutoff=0.2)
    with cutting_off({layer: torch.tensor([False, True, True])}, cutoff_rates(plan, CutoffView(0.5)).flatten()):
        cut = layer(tokens)
    is_zero = (cut == 0).all(2)
    assert not is_zero[:, :50].any() and is_zero[:, 50:].float().mean(1).tolist() == pytest.approx([0.2, 0.6], abs=0.03)
    assert torch.equal(cut[~is_zero], layer(tokens)[~is_zero])


def test_dropout_is_scaled_for_the_block_only():
    layers = [nn.Dropout(0.2), nn.Dropout(0.6)]
    with scaled_dropout(layers, 2):
        assert [layer.p for layer in layers] == [0.4, 0.9]
    assert [layer.p for layer in layers] == [0.2, 0.6]


def test_the_average_reaches_back_its_share_and_leaves_the_trained_weights():
    model = nn.Linear(1, 1, bias=False)
    average = RunningAverage(model, 0.1)
    for update in range(1, 1_001):
        nn.init.constant_(model.weight, update)
        average.update(update)
    average.show()
    assert model.weight.item() == pytest.approx(1_000 / 1.1, rel=0.01)
    assert copy.deepcopy(average.state_dict())["trained"]["weight"] == 1_000
    average.hide()
    assert model.weight == 1_000


def test_set_length_refits_the_stages_and_a_resumed_run_keeps_them():
    engine = make_engine(100, schedule="off", cutoff="0.2,0@1")
    engine.set_length(200)
    resumed = make_engine(200, saved=engine.state_dict(), schedule="off", cutoff="0.2,0@1")
    assert batch_plan_at_update(engine, 100).cutoff == batch_plan_at_update(resumed, 100).cutoff == pytest.approx(0.1)
