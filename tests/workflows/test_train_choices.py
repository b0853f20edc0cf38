"""What `ccl train` decides before it trains."""

from dataclasses import replace
from pathlib import Path

import pytest
from fairseq import options
from fairseq_runs import ccl_refusal
from hypothesis import given
from hypothesis import strategies as st

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.data.pairs.reading import Pair, sentence_key
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.train import defaults
from ccl_fairseq.workflows.train.back_translation import read_monolingual
from ccl_fairseq.workflows.train.choices import gather_overrides, write_choices
from ccl_fairseq.workflows.train.defaults import Hardware, TextSize, choose, choose_tuning
from ccl_fairseq.workflows.train.fairseq_command import FairseqCommand
from ccl_fairseq.workflows.train.pacing import Speed, fit
from ccl_fairseq.workflows.train.splits import make_splits

CPU, SMALL = Hardware(2), TextSize(1.3, 90)


def pairs_of(rows, direction=("en", "de")):
    return [Pair(*row, direction, "file", line) for line, row in enumerate(rows, 1)]


def numbered(count):
    return [(f"source {number}", f"target {number}") for number in range(count)]


@given(extra=st.lists(st.tuples(st.integers(0, 59), st.sampled_from(["source {}", "SOURCE, {}!"]), st.integers(0, 70))))
def test_held_out_sentences_are_nowhere_in_training_and_no_pair_is_lost(extra):
    rows = numbered(60) + [(form.format(source), f"target {target}") for source, form, target in extra[:12]]
    pairs = pairs_of(rows) + pairs_of([row[::-1] for row in rows], ("de", "en"))
    splits = make_splits({"train": pairs})
    texts = [{sentence_key(text) for pair in part for text in pair[:2]} for part in splits.pairs.values()]
    assert all(texts) and sum(map(len, texts)) == len(set().union(*texts))
    accounted = [pair for part in splits.pairs.values() for pair in part] + [each.pair for each in splits.findings]
    assert sorted(accounted) == sorted(pairs)


def test_the_held_out_pairs_do_not_depend_on_the_order_and_avoid_what_a_model_has_seen():
    forward, backward = (make_splits({"train": pairs_of(numbered(200)[::step])}).pairs for step in (1, -1))
    assert [len(part) for part in forward.values()] == [160, 20, 20]
    assert {pair[:2] for pair in forward["test"]} == {pair[:2] for pair in backward["test"]}
    seen = {sentence_key(pair.source) for pair in forward["train"]}
    more = make_splits({"train": pairs_of(numbered(300))}, seen=seen).pairs
    assert len(more["test"]) == 30 and not seen & {sentence_key(pair.source) for pair in more["test"] + more["valid"]}


@pytest.mark.parametrize("keep_all", [False, True])
def test_faults_are_listed_by_line_and_given_sets_stay_whole(keep_all):
    rows = [("a b", "c"), ("a b", "c"), ("Same", "same"), ("lone", ""), ("a b", "d")]
    sets = {"train": pairs_of(rows), "valid": pairs_of([("new", "")]), "test": pairs_of([("x", "y"), ("A b.", "z")])}
    splits = make_splits(sets, keep_all=keep_all)
    assert [pair.line for pair in splits.pairs["train"]] == ([1, 2, 3, 5] if keep_all else [1, 5])
    assert (splits.pairs["valid"], splits.pairs["test"]) == (sets["valid"], sets["test"])
    assert [(each.split, each.pair.line, each.what, each.other and each.other.line) for each in splits.findings] == [
        ("train", 2, "a duplicate", 1),
        ("train", 3, "an untranslated copy", None),
        ("train", 4, "a side is empty", None),
        ("test", 2, "its source is also in training", 1),
    ]


def test_monolingual_text_gives_away_no_held_out_sentence(tmp_path):
    splits = make_splits({"train": pairs_of(numbered(20))})
    (tmp_path / "text").write_text(f"new\n\n{splits.pairs['test'][0].target.upper()}\nnew\nother\n")
    pairs, findings = read_monolingual([tmp_path / "text"], splits)
    assert [pair.line for pair in pairs] == [1, 5] and [each.pair.line for each in findings] == [3, 4]


@pytest.mark.parametrize(("device", "row"), [(device, row) for device, rows in defaults.ROWS.items() for row in rows])
def test_each_row_can_be_reached_and_shares_its_batch_among_the_processes(device, row, data):
    hardware = Hardware(32) if device == "cpu" else Hardware(8, 2, True)
    choices = choose(TextSize(row.megabytes, 50), hardware, {"minutes": max(1, row.work)})
    assert (choices.device, choices.width, choices.vocab_size) == (device, row.width, row.vocab_size)
    flags = FairseqCommand(data, Path("run"), replace(choices, updates=100)).flags()
    value = {name: int(flags[flags.index(f"--{name}") + 1]) for name in ("max-tokens", "update-freq")}
    assert choices.processes == 2 and 2 * value["max-tokens"] * value["update-freq"] == row.batch_tokens


def test_fairseq_takes_the_command_for_several_gpus(data):
    choices = replace(choose(TextSize(20, 5_000), Hardware(8, 4, False), {"fairseq_flags": "--lr 0.5"}), updates=1_000)
    flags = FairseqCommand(data, Path("run"), choices).flags()
    del flags[flags.index("--user-dir") : flags.index("--user-dir") + 2]  # it is loaded
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    assert (args.distributed_world_size, args.fp16, args.cpu, args.lr) == (4, True, False, [0.5])
    assert 0 < args.warmup_updates < args.max_update == int(args.total_num_update) and choices.vocab_size > 14_000
    with pytest.raises(CCLError, match="for 4 GPU"):
        CPU.check(choices)


@given(st.floats(5, 600), st.floats(0.01, 1), st.floats(0.1, 10), st.sampled_from(["staged", "ccl"]))
def test_the_schedule_fills_its_minutes_and_no_more(minutes, update, validation, method):
    choices = choose(SMALL, CPU, {"minutes": minutes, "method": method})
    fitted = fit(choices, Speed(8, update, validation), 20, 10**9, 3)
    run = 8 + fitted.updates * update + fitted.validations * validation
    assert 0.9 * 60 * minutes < 20 + (2 if method == "ccl" else 1) * run + 8 + 3 * validation < 60 * minutes
    assert fit(choices, Speed(8, update, validation), 20, 12, 3).updates == 12


def test_too_few_minutes_are_refused():
    with pytest.raises(CCLError, match="no time to train; give at least 4 times as many --minutes"):
        fit(choose(SMALL, CPU, {"minutes": 0.5}), Speed(8, 0.2, 3), 20, 1_000, 2)


def test_flags_override_the_file_and_saved_choices_repeat_a_run(tmp_path):
    (tmp_path / "a.yaml").write_text("\ufeff# mine\r\nlr: 1e-3\r\nBatch-Tokens: 2048\r\ndropout: 0.3\r\nupdates: 7\r\n")
    overrides = gather_overrides({"dropout": "0.1", "minutes": "5"}, tmp_path / "a.yaml")
    assert overrides == {"lr": 0.001, "batch_tokens": 2048, "dropout": 0.1, "minutes": 5}
    choices = choose(SMALL, CPU, gather_overrides({"fairseq_flags": "--x 'a b'"}, tmp_path / "a.yaml"))
    write_choices(tmp_path / "saved.yaml", choices)
    assert choose(TextSize(500, 900), Hardware(64, 8), gather_overrides({}, tmp_path / "saved.yaml")) == choices


@pytest.mark.parametrize(
    ("flags", "config", "cause"),
    [
        ("", "droput: 0.1", "'droput', which is no choice of ccl train; write dropout"),
        ("", "lr: [1, 2]", "several values for lr"),
        ("", "width: 1.5", "In a.yaml, --width must be a whole number"),
        ("", "- lr: 1", "is not a line such as name: value"),
        ("--minutes nan", "", "--minutes must be a number"),
        ("--minutes 5 --updates 9", "", "would ignore --minutes"),
        ("--width 30", "", "a multiple of --heads"),
        ("-t fr", "", "give it a header that names en and de or en and fr"),
        ("--from .", "", "--from takes a folder that ccl train has finished"),
        ("--test absent.tsv", "", "absent.tsv is not a file"),
        ("", "", "model exists and was not made by ccl train"),
    ],
)
def test_a_wrong_command_is_refused_before_anything_is_written(tmp_path, monkeypatch, flags, config, cause):
    monkeypatch.chdir(tmp_path)
    Path("a.tsv").write_text("".join("\t".join(row) + "\n" for row in numbered(20)))
    Path("a.yaml").write_text(config)
    Path("model/mine").mkdir(parents=True)
    command = f"train a.tsv -s en -t de --out model --config a.yaml {flags}"
    assert cause in ccl_refusal(*command.split()) and list(Path("model").iterdir()) == [Path("model/mine")]


@pytest.mark.parametrize(
    ("family", "overrides", "method", "alpha"),
    [
        ("T5", {}, "baseline", 0.2),
        ("T5", {"alpha": 1}, "rdrop", 1),
        ("T5", {"alpha": 1, "method": "staged"}, "staged", 1),
        ("NLLB", {}, "rdrop", 0.2),
    ],
)
def test_a_pretrained_model_gets_the_method_of_its_family_or_one_with_alpha(family, overrides, method, alpha):
    choices = choose_tuning(family, None, CPU, overrides)
    assert (choices.method, choices.alpha) == (method, alpha)
