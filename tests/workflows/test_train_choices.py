"""What `ccl train` decides before it trains."""

import itertools
from collections import Counter
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import pytest
from fairseq import options
from fairseq_runs import ccl_refusal
from hypothesis import given
from hypothesis import strategies as st

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.cli import make_parser
from ccl_fairseq.cli.train import corpora_of
from ccl_fairseq.core.pacer import Pacer, RepeatingPacer
from ccl_fairseq.data.pairs.corpus import Pair, sentence_key
from ccl_fairseq.data.prepared_folder import read_manifest
from ccl_fairseq.data.synthetic import synthetic_pairs
from ccl_fairseq.errors import CCLError
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train import defaults, fairseq_backend, final_scores
from ccl_fairseq.workflows.train.back_translation import read_monolingual, screen_monolingual, without_leaks
from ccl_fairseq.workflows.train.choices import gather_overrides, write_choices
from ccl_fairseq.workflows.train.corpus_files import open_start
from ccl_fairseq.workflows.train.defaults import Hardware, TextSize, choose, choose_tuning
from ccl_fairseq.workflows.train.earlier_model import as_held_out_in
from ccl_fairseq.workflows.train.fairseq_backend import FairseqBackend
from ccl_fairseq.workflows.train.fairseq_command import training_flags
from ccl_fairseq.workflows.train.final_scores import is_worse
from ccl_fairseq.workflows.train.preparing import write_prepared
from ccl_fairseq.workflows.train.splits import Splits, keys_of, make_splits, sentence_digest

CPU, SMALL = Hardware(2), TextSize(1.3, 90)


def rows_as_pairs(rows, direction=("en", "de")):
    return [Pair(*row, direction, "file", line) for line, row in enumerate(rows, 1)]


def numbered_rows(count):
    return [(f"source {number}", f"target {number}") for number in range(count)]


@given(extra=st.lists(st.tuples(st.integers(0, 59), st.sampled_from(["source {}", "SOURCE, {}!"]), st.integers(0, 70))))
def test_held_out_sentences_are_nowhere_in_training_and_no_pair_is_lost(extra):
    rows = numbered_rows(60) + [(form.format(source), f"target {target}") for source, form, target in extra[:12]]
    pairs = rows_as_pairs(rows) + rows_as_pairs([row[::-1] for row in rows], ("de", "en"))
    splits = make_splits({"train": pairs})
    texts = [{sentence_key(text) for pair in part for text in pair[:2]} for part in splits.pairs.values()]
    assert all(texts) and sum(map(len, texts)) == len(set().union(*texts))
    accounted = [pair for part in splits.pairs.values() for pair in part] + [each.pair for each in splits.findings]
    assert sorted(accounted) == sorted(pairs)


def test_a_dictionary_joins_the_training_pairs_and_changes_no_held_out_set(tmp_path):
    (tmp_path / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in numbered_rows(200)))
    command = ["train", str(tmp_path / "pairs.tsv"), "-s", "en", "-t", "de", "--out", "model"]

    def read(*flags):
        return corpora_of(make_parser().parse_args([*command, *flags])).read(open_start(None))

    without = read().pairs
    rows = ["German;English", "Hund;dog", "Köter;dog", "Hund;dog", ";cat", f"Leck;{without['test'][0].source}"]
    (tmp_path / "words.csv").write_text("\r\n".join(rows), "utf-8-sig")
    splits = read("--dictionary", str(tmp_path / "words.csv"))
    assert [pair[:2] for pair in splits.pairs["train"][len(without["train"]) :]] == [("dog", "Hund"), ("dog", "Köter")]
    assert all(splits.pairs[split] == without[split] for split in ("valid", "test"))
    assert [each.pair.line for each in splits.findings if each.is_left_out] == [4, 5, 6]


def test_the_held_out_pairs_do_not_depend_on_the_order_and_avoid_what_a_model_has_seen():
    forward, backward = (make_splits({"train": rows_as_pairs(numbered_rows(200)[::step])}).pairs for step in (1, -1))
    assert [len(part) for part in forward.values()] == [160, 20, 20]
    assert {pair[:2] for pair in forward["test"]} == {pair[:2] for pair in backward["test"]}
    seen = {sentence_digest(sentence_key(pair.target)) for pair in forward["train"]}
    more = make_splits({"train": rows_as_pairs(numbered_rows(300))}, seen=seen).pairs
    assert len(more["test"]) == 30 and not keys_of(forward["train"]) & keys_of(more["test"] + more["valid"])


@pytest.mark.parametrize(
    ("pairs", "left_out"),
    [
        (
            rows_as_pairs(numbered_rows(200))
            + rows_as_pairs([(f"fr {target}", target) for _, target in numbered_rows(200)], ("fr", "de")),
            0,
        ),
        (rows_as_pairs(numbered_rows(200) + [(f"yes {number}", "Ja.") for number in range(200)]), 0),
        (rows_as_pairs([(f"clip {number}", f"text {number % 40}") for number in range(400)]), 0),
        (rows_as_pairs(numbered_rows(200) + [(source, "Ja.") for source, _ in numbered_rows(200)]), 80),
    ],
    ids=["three languages", "a giant group", "only large groups", "one group"],
)
def test_the_sets_share_no_sentence_on_either_side(pairs, left_out):
    splits = make_splits({"train": pairs})
    keys = [keys_of(part) for part in splits.pairs.values()]
    assert sum(map(len, keys)) == len(set().union(*keys)) and len(splits.findings) == left_out
    assert 30 <= len(splits.pairs["test"]) <= 40 and sum(map(len, splits.pairs.values())) + left_out == 400


def test_a_folder_that_grouped_its_pairs_by_source_alone_keeps_its_sets(tmp_path):
    pairs, folder = (
        rows_as_pairs([(f"source {number}", f"target {number // 2}") for number in range(40)]),
        ModelFolder(tmp_path),
    )
    then = Splits({"train": pairs[1:-1], "valid": pairs[:1], "test": pairs[-1:]})
    folder.write_record({"pairs": [["en", "de"]], "request": {"the pairs": then.digest()}})
    write_prepared(folder, then.pairs)
    assert as_held_out_in(folder, make_splits({"train": pairs})).pairs == then.pairs
    other = make_splits({"train": pairs[2:]})
    assert as_held_out_in(folder, other) is other


@pytest.mark.parametrize("keep_all", [False, True])
def test_faults_are_listed_by_line_and_given_sets_stay_whole(keep_all):
    rows = [("a b", "c"), ("a b", "c"), ("Same", "same"), ("lone", ""), ("a b", "d")]
    sets = {
        "train": rows_as_pairs(rows),
        "valid": rows_as_pairs([("new", "")]),
        "test": rows_as_pairs([("x", "y"), ("A b.", "z"), ("w", "d")]),
    }
    splits = make_splits(sets, keep_all=keep_all)
    assert [pair.line for pair in splits.pairs["train"]] == ([1, 2, 3, 5] if keep_all else [1, 5])
    assert (splits.pairs["valid"], splits.pairs["test"]) == (sets["valid"], sets["test"])
    assert [(each.split, each.pair.line, each.what, each.other and each.other.line) for each in splits.findings] == [
        ("train", 2, "a duplicate", 1),
        ("train", 3, "an untranslated copy", None),
        ("train", 4, "a side is empty", None),
        ("test", 2, "its source is also in training", 1),
        ("test", 3, "its target is also in training", 5),
    ]


def test_monolingual_text_gives_away_no_held_out_sentence(tmp_path):
    splits = make_splits({"train": rows_as_pairs(numbered_rows(20))})
    (tmp_path / "text").write_text(f"new\n\n{splits.pairs['test'][0].target.upper()}\nnew\nother\n")
    pairs, findings = read_monolingual([tmp_path / "text"], splits)
    assert [pair.line for pair in pairs] == [1, 5] and [each.pair.line for each in findings] == [3, 4]


@pytest.mark.parametrize(("device", "row"), [(device, row) for device, rows in defaults.ROWS.items() for row in rows])
def test_each_row_can_be_reached_and_shares_its_batch_among_the_processes(device, row, data):
    hardware = Hardware(32) if device == "cpu" else Hardware(8, 2, True)
    choices = choose(
        TextSize(row.megabytes, 50), hardware, {"minutes": max(1, row.work), "processes": 2, "word_table": "off"}
    )
    assert (choices.device, choices.width, choices.vocab_size) == (device, row.width, row.vocab_size)
    flags = training_flags(replace(choices, updates=100), read_manifest(data))["model"].split()
    value = {name: int(flags[flags.index(f"--{name}") + 1]) for name in ("max-tokens", "update-freq")}
    assert choices.processes == 2 and 2 * value["max-tokens"] * value["update-freq"] == row.batch_tokens


def test_only_a_small_staged_run_has_a_word_table_unless_one_is_asked_for():
    runs = [(1, {}), (1, {"method": "rdrop"}), (15, {}), (15, {"word_table": "on"})]
    chosen = [choose(TextSize(megabytes, 50), Hardware(2), given).word_table for megabytes, given in runs]
    assert chosen == ["on", "off", "off", "on"]


@pytest.mark.parametrize(
    ("pair", "table"),
    [(("I sleep", "我在睡觉"), "off"), (("ฉันนอน", "I sleep"), "off"), (("I, 李", "Moi, 李"), "on")],
)
def test_a_language_without_spaces_has_no_word_table(pair, table):
    splits = Splits({"train": [Pair(*pair, ("a", "b"), "", 1)]})
    assert choose(FairseqBackend().text_size(splits), Hardware(2), {}).word_table == table


@pytest.mark.parametrize(
    ("megabytes", "hardware", "given", "processes"),
    [
        (0.2, Hardware(64, 8), {}, 1),
        (20, Hardware(64, 8), {}, 2),
        (500, Hardware(64, 8), {}, 8),
        (0.2, Hardware(64, 8), {"batch_tokens": 16_384}, 4),
        (0.2, Hardware(64, 8), {"processes": 8}, 8),
        (0.2, Hardware(128), {}, 2),
    ],
)
def test_a_run_takes_only_the_processes_that_its_batches_keep_busy(megabytes, hardware, given, processes):
    choices = choose(TextSize(megabytes, 50), hardware, given)
    assert choices.processes == processes and choices.threads <= defaults.MOST_THREADS_OF_A_PROCESS


def test_fairseq_takes_the_command_for_several_gpus(data, tmp_path, monkeypatch):
    given = {"fairseq_flags": "--lr 0.5", "processes": 4}
    choices = replace(choose(TextSize(20, 5_000), Hardware(8, 4, False), given), updates=1_000)
    (tmp_path / "data").symlink_to(data)
    with monkeypatch.context() as patch:
        patch.setattr(Hardware, "detect", lambda: Hardware(8, 4))
        patch.setattr(fairseq_backend, "run_fairseq", run := Mock())
        fairseq_backend.FairseqBackend().train(ModelFolder(tmp_path), tmp_path / "run", choices, None)
    flags = list(map(str, run.call_args[0][0]))
    del flags[flags.index("--user-dir") : flags.index("--user-dir") + 2]  # it is loaded
    args = options.parse_args_and_arch(options.get_training_parser(), flags)
    assert (args.distributed_world_size, args.fp16, args.cpu, args.lr) == (4, True, False, [0.5])
    assert 0 < args.warmup_updates < args.max_update == int(args.total_num_update) and choices.vocab_size > 14_000
    with pytest.raises(CCLError, match="for 4 GPU"):
        CPU.check(choices)


def paced_run(folder, seconds_of_update, most=10**6, first=1, seconds=1_000):
    """Return a simulated run's pacer, its time, and the share of its length that each update had reached."""
    pacer, now, shares = Pacer(str(folder), seconds, most, 0.1, 10, 3, 100), 0.0, []
    while not shares or shares[-1] < 1:
        done = first + len(shares)
        now += seconds_of_update(now)
        pacer.after_update(done, now)
        shares.append(done / pacer.updates)
        now += 2 * pacer.should_validate
    return pacer, now, shares


@pytest.mark.parametrize(("early", "late"), [(0.5, 0.5), (0.1, 3), (3, 0.1)])
def test_a_paced_run_reaches_its_last_update_on_time_whatever_the_speed_does(early, late, tmp_path):
    pacer, seconds, shares = paced_run(tmp_path, lambda now: early if now < 400 else late)
    assert 975 < seconds + 3 * 2 < 1_005 and pacer.should_validate
    assert all(-0.015 < after - before < 0.02 for before, after in itertools.pairwise(shares))


def test_a_run_that_fits_its_time_keeps_its_length_and_a_resumed_one_takes_the_time_that_is_left(tmp_path):
    pacer, _, shares = paced_run(tmp_path, lambda now: 0.5 if now else 50, most=500)
    assert shares == [done / 500 for done in range(1, 501)]
    pacer.save()
    assert paced_run(tmp_path, lambda _: 0.5, first=376)[1] == pytest.approx(250, abs=15)


def test_a_paced_run_can_be_repeated_though_it_was_killed_and_resumed(tmp_path):
    pacer, _, before = paced_run(tmp_path, lambda now: 1 if now < 400 else 3)
    pacer.save()
    pacer, _, after = paced_run(tmp_path, lambda _: 0.5, first=301)  # from an older checkpoint
    pacer.save()
    repeating, shares = RepeatingPacer(str(tmp_path)), []
    for done in range(1, pacer.updates + 1):
        repeating.after_update(done, 0)
        shares.append(done / repeating.updates)
    assert shares[:299] == before[:299] and shares[300:] == after and repeating.should_validate


def test_a_run_with_no_time_left_still_validates_and_saves(tmp_path):
    pacer, _, shares = paced_run(tmp_path, lambda _: 1, seconds=-5)
    assert shares == [1] and pacer.should_validate


def test_a_large_validation_set_is_sampled_in_each_direction():
    pairs = rows_as_pairs(numbered_rows(1_000)) + rows_as_pairs(numbered_rows(20), ("en", "fr"))
    splits = make_splits({"train": pairs, "valid": pairs, "test": pairs})
    assert Counter(pair.direction[1] for pair in splits.with_sample(1_000).scored("valid")) == {"de": 99, "fr": 16}
    assert splits.with_sample(1e6).scored("valid") == pairs


@pytest.mark.parametrize(
    ("valid", "earlier", "is_rejected"), [(51.9, 60, True), (56, 40, True), (65, 45, False), (55.4, 50, False)]
)
def test_a_tuned_model_is_judged_on_both_validation_sets_and_never_on_the_test(valid, earlier, is_rejected):
    def scores(*chrf):
        return {"en-de": {name: {"chrf": each} for name, each in zip(("valid", "earlier", "test"), chrf, strict=True)}}

    assert is_worse(scores(valid, earlier, 0), scores(55.4, 50, 99), ("valid", "earlier")) == is_rejected


def test_a_language_that_cannot_be_scored_is_refused_before_anything_is_written(tmp_path, monkeypatch):
    monkeypatch.setattr(final_scores, "guess_tokenizer", Mock(side_effect=CCLError("It needs MeCab.")))
    (tmp_path / "a.tsv").write_text("".join("\t".join(row) + "\n" for row in numbered_rows(20)))
    assert "MeCab" in ccl_refusal("train", tmp_path / "a.tsv", "-s", "en", "-t", "ja", "--out", tmp_path / "model")
    assert not (tmp_path / "model").exists()


def test_text_in_the_source_language_is_not_back_translated():
    pairs = synthetic_pairs(260)
    splits = make_splits({"train": rows_as_pairs(pairs[:200])})
    sources, targets = (rows_as_pairs(("", pair[side]) for pair in pairs[200:]) for side in (0, 1))
    assert screen_monolingual(targets, splits) == (targets, [])
    kept, findings = screen_monolingual(targets + sources[:5], splits)
    assert kept == targets and len(findings) == 5
    with pytest.raises(CCLError, match="file reads as en, and --monolingual takes text in the target language, de"):
        screen_monolingual(sources, splits)
    leak = splits.pairs["test"][0]._replace(target="new")
    assert without_leaks([leak, targets[0]], splits)[0] == targets[:1]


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
    Path("a.tsv").write_text("".join("\t".join(row) + "\n" for row in numbered_rows(20)))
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
