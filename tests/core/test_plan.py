import json
import logging
from types import SimpleNamespace

import pytest

from ccl_fairseq.core.plan import RunLength, make_plan, warn_of_idle_settings
from ccl_fairseq.core.settings import CCLSettings, read_settings
from ccl_fairseq.errors import CCLError

TEN_EPOCHS = RunLength(100, by_max_epoch=1000)


def make_settings(**values):
    return CCLSettings(**{f"ccl_{name}": value for name, value in values.items()})


def checked_plan(length=TEN_EPOCHS, pretrained=False, **values):
    make_settings(**values).check()
    return make_plan(make_settings(**values), length, pretrained)


def write_pilot_history(folder, gaps=(0.1, 0.2, 0.3, 0.4, 0.5, 0.6), **changes):
    common = {"format": 1, "train_cl": 2, "competence": None, "finished": True, "settings": {"reduction": "sum"}}
    rows = [
        {**common, "epoch": epoch, "num_updates": 10 * epoch, "valid_cl": 2 + gap, **changes}
        for epoch, gap in enumerate(gaps, 1)
    ]
    (folder / "ccl_history.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(folder)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, {"schedule": "linear", "duration": 800, "prescore": False, "normalize": "rank"}),
        ({"t_max": "0.5"}, {"schedule": "gap", "t_max": 0.5, "duration": 800, "normalize": "max"}),
        ({"normalize": "max"}, {"schedule": "linear", "normalize": "max"}),
        ({"t_max": "0.5", "length": RunLength(100)}, {"duration": None}),
        ({"length": RunLength(100, 500, 1000)}, {"duration": 400}),
        ({"length": RunLength(100, 5000, 1000)}, {"duration": 800}),
        ({"duration": 300, "length": RunLength(100)}, {"duration": 300}),
        ({"pretrained": True}, {"prescore": True}),
        ({"pretrained": True, "prescore": "no"}, {"prescore": False}),
        ({"pretrained": True, "schedule": "off"}, {"prescore": False, "duration": None}),
        ({"duration": 80}, {"prescore": True}),
        ({"difficulty_file": "scores.txt"}, {"difficulty": "file"}),
    ],
)
def test_the_plan_resolves_each_default(arguments, expected):
    assert vars(checked_plan(**arguments)).items() >= expected.items()


@pytest.mark.parametrize(
    ("arguments", "due"),
    [({}, []), ({"interval": 40}, [40, 80, 120]), ({"duration": 80}, list(range(8, 81, 8)))],
)
def test_the_curriculum_updates_at_its_interval_within_an_epoch(arguments, due):
    assert list(filter(checked_plan(**arguments).is_due, range(1, 121))) == due


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        *[({"t_max": text}, "positive") for text in ("0", "-1", "nan", "inf")],
        ({"t_max": "0,5"}, "neither a number"),
        ({"t_max": "1", "schedule": "linear"}, "would ignore --ccl-t-max"),
        ({"alpha": -1}, "--ccl-alpha"),
        ({"alpha": float("nan")}, "--ccl-alpha"),
        ({"alpha": 1e39}, "--ccl-alpha must be at most"),
        ({"strength": 0}, "--ccl-strength"),
        ({"schedule": "Linear"}, "--ccl-schedule must be one of gap, linear, sqrt, off"),
        ({"difficulty": "rarity"}, "--ccl-difficulty must be one of cl, nll"),
        ({"difficulty": "file"}, "names no file"),
        ({"plugin": "absent.py"}, "there is none at"),
        ({"duration": 0}, "--ccl-duration"),
        ({"interval": 0}, "--ccl-interval"),
        ({"reduction": "average"}, "sum, mean"),
        ({"difficulty": "nll", "difficulty_file": "scores.txt"}, "drop one"),
        ({"length": RunLength(100), "schedule": "sqrt"}, "needs a length"),
    ],
)
def test_invalid_settings_are_refused_with_their_cause(arguments, cause):
    with pytest.raises(CCLError, match=cause):
        checked_plan(**arguments)


@pytest.mark.parametrize(
    ("values", "length", "warning"),
    [
        ({"alpha": 0}, TEN_EPOCHS, "--ccl-alpha is 0"),
        ({"alpha_warmup": 1000}, TEN_EPOCHS, "alpha will stay 0"),
        ({"duration": 4000}, RunLength(100, 5000, 1000), "start again with --ccl-duration 800"),
        ({"duration": 500}, RunLength(100, 100), "all weights are 1"),
    ],
)
def test_settings_that_cannot_take_effect_get_a_warning(caplog, values, length, warning):
    warn_of_idle_settings(checked_plan(length, **values), make_settings(**values), length)
    assert warning in caplog.text


def test_yaml_booleans_are_the_words_that_were_typed():
    read = read_settings(SimpleNamespace(**vars(make_settings(schedule="False", prescore="True"))))
    assert (read.ccl_schedule, read.ccl_prescore) == ("off", "yes")


@pytest.mark.parametrize(("rows", "t_max"), [(6, 0.5), (5, 0.4), (1, 0.1)])
def test_t_max_is_the_first_gap_at_or_after_80_percent(tmp_path, caplog, rows, t_max):
    pilot = write_pilot_history(tmp_path, [0.1 * row for row in range(1, rows + 1)])
    assert (
        checked_plan(t_max=pilot).t_max
        == checked_plan(t_max=f"{pilot}/ccl_history.jsonl").t_max
        == pytest.approx(t_max)
    )
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


def test_an_unfinished_pilot_warns(tmp_path, caplog):
    assert checked_plan(t_max=write_pilot_history(tmp_path, finished=False)).t_max == pytest.approx(0.5)
    assert "has not finished" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"gaps": [0.5, -0.1]}, "not positive"),
        ({"gaps": []}, "no rows"),
        ({"settings": {"reduction": "mean"}}, "--ccl-reduction mean"),
        ({"settings": {"divergence": "js"}}, "--ccl-divergence js"),
        ({"competence": 0.3}, "--ccl-schedule off"),
        ({"valid_cl": None}, "--disable-validation"),
        ({"num_updates": "ten"}, "line 1, has no number for num_updates"),
        ({"format": 2}, "upgrade"),
    ],
)
def test_an_unusable_pilot_is_refused_with_its_cause(tmp_path, changes, cause):
    with pytest.raises(CCLError, match=cause):
        checked_plan(t_max=write_pilot_history(tmp_path, **changes))


def test_a_pilot_with_a_missing_or_damaged_history_is_refused(tmp_path):
    with pytest.raises(CCLError, match=r"ccl_history\.jsonl: No such file"):
        checked_plan(t_max=str(tmp_path))
    (tmp_path / "checkpoint_last.pt").touch()
    with pytest.raises(CCLError, match="save folder and not a checkpoint"):
        checked_plan(t_max=str(tmp_path / "checkpoint_last.pt"))
    (tmp_path / "ccl_history.jsonl").write_text('{"format": 1, "ep')
    with pytest.raises(CCLError, match="line 1"):
        checked_plan(t_max=str(tmp_path))
