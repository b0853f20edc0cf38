"""Tuning pretrained translators and decoding with them, by the commands and from Python."""

import json
import shutil

import pytest
import torch
from fairseq_runs import ccl, ccl_refusal, history
from llm_runs import alpaca_records, assert_same_weights, write_records
from report_files import read_tsv
from transformers import AutoModelForSeq2SeqLM, AutoModelForSpeechSeq2Seq, AutoTokenizer, T5ForConditionalGeneration
from translator_runs import PAIRS, write_clips

from ccl_fairseq.data.speech.clip_lists import TableLayout, table_clips
from ccl_fairseq.errors import CCLError
from ccl_fairseq.evaluation.runs import read_run
from ccl_fairseq.llm.families.published import load_family
from ccl_fairseq.llm.families.search import Validation
from ccl_fairseq.llm.models import load_model
from ccl_fairseq.llm.options import DecodingOptions
from ccl_fairseq.llm.records.record_files import Translation
from ccl_fairseq.llm.trainer.trainer_settings import TRANSLATOR_ALPHA
from ccl_fairseq.llm.translators import load_translator, tune_translator
from ccl_fairseq.llm.tuning.forms import TranslatorForm

SOURCES, TARGETS = map(list, zip(*PAIRS, strict=True))
EN_DE = {"source": "en", "target": "de"}


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    """Cap the length of translations, since an untrained model never ends a sentence."""
    monkeypatch.setattr("ccl_fairseq.llm.families.search._MAX_NEW_TOKENS", 2)


def write_pairs(path, source="en", target="de"):
    return write_records(path, [{"translation": {source: one, target: other}} for one, other in PAIRS])


def finetune_args(model, data, folder, *flags):
    return "finetune", "--model", model, "--data", data, "--valid", data, "--output_dir", folder, *flags


def read_tuning_record(folder):
    return json.loads((folder / "ccl_finetune.json").read_text())


@pytest.fixture(scope="module")
def tuned(published, tmp_path_factory):
    """A Marian model, tuned part of the way to knowing three pairs by heart."""
    folder = tmp_path_factory.mktemp("marian")
    flags = ["--max_steps", 45, "--eval_steps", 15, "--learning_rate", 0.02]
    ccl(*finetune_args(published("marian"), write_pairs(folder / "pairs.jsonl"), folder / "run", *flags))
    return folder


def test_validation_scores_are_those_of_generate_and_score(tuned, tmp_path, capsys):
    run, out, references = read_run(tuned / "run", ""), tmp_path / "out", tmp_path / "references"
    assert [row["num_updates"] for row in run.scored("chrf")] == [0, 15, 30, 45]
    assert (run.settings["alpha"], run.settings["criterion"]) == (TRANSLATOR_ALPHA, "ccl_dropout")
    ccl("generate", "--model", tuned / "run", "--data", tuned / "pairs.jsonl", "--out", out, "--references", references)
    capsys.readouterr()
    ccl("score", out, "--ref", references, "-l", "en-de", "--json")
    (scores,) = json.loads(capsys.readouterr().out)
    best = max(reversed(run.history), key=lambda row: row.get("valid_bleu", -1))
    assert [scores["bleu"], scores["chrf"]] == pytest.approx([best["valid_bleu"], best["valid_chrf"]], abs=0.06)
    assert scores["chrf"] > 50


def test_difficulty_and_the_report_take_a_translators_run(tuned, tmp_path):
    table, page = tmp_path / "table.tsv", tmp_path / "report.html"
    ccl("difficulty", tuned / "run", "--data", tuned / "pairs.jsonl", "--split", "train", "--draws", 1, "--out", table)
    assert sorted(row["target"] for row in read_tsv(table)) == sorted(TARGETS)
    ccl("report", tuned / "run", "--metric", "chrf", "--out", page)
    assert "Best chrF" in page.read_text()


@pytest.mark.parametrize(("settings", "kept"), [({}, 2), ({"metric_for_best_model": "chrf"}, 1)])
def test_the_score_chooses_the_model_and_a_tie_the_later_one(settings, kept, published, tmp_path, monkeypatch):
    scripted = {0: (9, 99), 1: (5, 40), 2: (5, 30), 3: (1, 20)}
    monkeypatch.setattr(
        Validation,
        "scores",
        lambda _, trainer: dict(zip(("bleu", "chrf"), scripted[trainer.state.global_step], strict=True)),
    )
    scores = tune_translator(
        published("m2m100"), tmp_path, PAIRS, PAIRS, **EN_DE, updates=3, method="baseline", settings=settings
    )
    assert (scores["num_updates"], scores["valid_bleu"], scores["valid_chrf"]) == (kept, *scripted[kept])
    assert_same_weights(*map(AutoModelForSeq2SeqLM.from_pretrained, (tmp_path, tmp_path / f"checkpoint-{kept}")), 0)
    assert [row["valid_bleu"] for row in read_run(tmp_path, "").validations] == [9, 5, 5, 1]


def test_a_run_from_python_resumes_to_the_same_model(published, tmp_path):
    def tune(folder, pairs=PAIRS):
        settings = {"label_smoothing_factor": 0.1, "dropout": 0.3, "eval_steps": 2, "eval_on_start": False}
        return tune_translator(
            published("mbart"), folder, pairs, PAIRS, **EN_DE, updates=4, method="rdrop", settings=settings
        )

    scores, copy = tune(tmp_path / "run"), shutil.copytree(tmp_path / "run", tmp_path / "copy")
    shutil.rmtree(copy / "checkpoint-4")
    (copy / "config.json").unlink()
    assert tune(copy) == scores and history(copy) == history(tmp_path / "run")
    first, second = map(AutoModelForSeq2SeqLM.from_pretrained, (tmp_path / "run", copy))
    assert_same_weights(first, second, 0)
    assert first.config.dropout == 0.3 and history(copy)[-1]["competence"] is None
    with pytest.raises(CCLError, match="another set of training data"):
        tune(copy, PAIRS[:2])


@pytest.mark.parametrize(
    ("name", "token", "like", "lora"),
    [
        ("nllb", "hch_Latn", "spa_Latn", True),
        ("m2m100", "__hch__", "__es__", True),
        ("mbart50", "hch_XX", "es_XX", False),
        ("mbart", "hch_XX", "es_XX", True),
        ("marian_multi", ">>hch<<", ">>nld<<", True),
    ],
)
def test_a_language_is_added_on_request(name, token, like, lora, published, tmp_path):
    base, run, data = published(name), tmp_path / "run", write_pairs(tmp_path / "pairs.jsonl", target="hch")
    flags = [
        "-l",
        "en-hch",
        "--max_steps",
        2,
        "--learning_rate",
        1e-3,
        "--eval_on_start",
        "false",
        *["--lora_rank", 2] * lora,
    ]
    assert "--add_language" in ccl_refusal(*finetune_args(base, data, run, *flags))
    request = f"{'hch_Latn' if name == 'nllb' else 'hch'}={like.strip('_<>')}"
    ccl(*finetune_args(base, data, run, *flags, "--add_language", request))

    old, new = (AutoTokenizer.from_pretrained(folder) for folder in (base, run))
    (index,), origin = new(token, add_special_tokens=False).input_ids, old.convert_tokens_to_ids(like)
    assert index >= len(old) and index != origin and old.get_vocab().items() <= new.get_vocab().items()
    before, after = (AutoModelForSeq2SeqLM.from_pretrained(each).get_input_embeddings().weight for each in (base, run))
    assert 0 < (after[index] - before[origin]).abs().max() < 0.01
    assert torch.equal(after[: len(old)], before[: len(old)]) == lora
    merged, checkpoint = (
        load_translator(each, options=DecodingOptions(max_new_tokens=4)) for each in (run, run / "checkpoint-2")
    )
    assert merged.direction[1] == token.strip("_<>") and merged.translate(SOURCES) == checkpoint.translate(SOURCES)
    family = load_family(str(run / "checkpoint-2"))
    form, pairs = TranslatorForm(family), [Translation(1, *merged.direction, *pair) for pair in PAIRS]
    batch = form.collate([form.dataset(data, [pair], 64, "")[0] for pair in pairs])
    for model in (load_model(str(folder), torch.float32).eval() for folder in (run, run / "checkpoint-2")):
        assert model(**batch).loss.item() == pytest.approx(history(run)[-1]["valid_loss"], rel=1e-6)


def test_a_model_without_tokens_for_languages_is_taught_one_too(published, tmp_path):
    for name in ("marian", "t5"):
        languages = {"source": "en", "target": "hch", "add_languages": ["hch"]}
        settings = {"eval_on_start": False}
        tune_translator(published(name), tmp_path / name, PAIRS, None, **languages, updates=1, settings=settings)
        assert load_translator(tmp_path / name, "en", "hch").direction[1] == "hch"


def test_a_folder_that_was_tuned_on_prompts_keeps_them(published, tmp_path, monkeypatch):
    base, data, seen = published("t5"), write_pairs(tmp_path / "pairs.jsonl"), []
    flags = ["-l", "en-de", "--max_steps", 1, "--eval_on_start", "false"]
    ccl(*finetune_args(base, data, tmp_path / "own", *flags))
    assert history(tmp_path / "own")[-1]["settings"]["criterion"] == "ccl_substitution"
    assert history(tmp_path / "own")[-1]["settings"]["alpha"] == pytest.approx(1.2e-4 * 128 * (20 + 32 + 16 + 3) / 3)
    ccl(*finetune_args(base, data, tmp_path / "old", *flags, "--template", "alpaca"))
    first_release = {key: value for key, value in read_tuning_record(tmp_path / "old").items() if key != "tuned_with"}
    (tmp_path / "old/ccl_finetune.json").write_text(json.dumps(first_release))
    ccl(*finetune_args(base, data, tmp_path / "old", *flags, "--max_steps", 2))  # on other tokens it would be refused
    shutil.copytree(tmp_path / "old", tmp_path / "shared", ignore=shutil.ignore_patterns("ccl_*"))

    def generate(_, input_ids, **__):
        seen.append(AutoTokenizer.from_pretrained(base).decode(input_ids[0], skip_special_tokens=True))
        return input_ids

    monkeypatch.setattr("transformers.GenerationMixin.generate", generate)
    assert T5ForConditionalGeneration.generate is generate
    for model in (base, tmp_path / "own", tmp_path / "old", tmp_path / "shared"):
        ccl("generate", "--model", model, "--prompt", "a dog", "-l", "en-de")
    assert seen[:2] == ["translate English to German: a dog"] * 2
    assert seen[2] == seen[3] and seen[2].endswith("this from English to German: English: a dog German:")


def test_both_directions_are_tagged_and_scored(published, tmp_path):
    data = write_pairs(tmp_path / "pairs.jsonl", "eng", "de_DE")
    ccl(*finetune_args(published("nllb"), data, tmp_path / "run", "--max_steps", 1, "--eval_on_start", "false"))
    directions = read_tuning_record(tmp_path / "run")["tuned_with"]["translator"]["directions"]
    assert (
        directions == [["deu_Latn", "eng_Latn"], ["eng_Latn", "deu_Latn"]]
        and history(tmp_path / "run")[-1]["scored"] == 6
    )
    assert "choose one with -l" in ccl_refusal("generate", "--model", tmp_path / "run", "--prompt", "a")


def test_whisper_is_tuned_from_a_table_and_no_clip_is_cut_silently(published, tmp_path, caplog, capsys, monkeypatch):
    monkeypatch.setattr("ccl_fairseq.llm.families.search._MAX_NEW_TOKENS", 35)
    table, run = write_clips(tmp_path, (0.5, 0.8, 0.3, 2.5)), tmp_path / "run"
    flags = ["-l", "qu-de", "--max_steps", 50, "--eval_steps", 50, "--learning_rate", 0.02, "--eval_on_start", "false"]
    ccl(*finetune_args(published("whisper"), table, run, *flags, "--per_device_train_batch_size", 3))
    assert "1 of 4 clips are over the model's 1 seconds, and are left out (record 4)" in caplog.text
    last = history(run)[-1]
    assert last["settings"]["criterion"] == "ccl_framemask" and last["train_cl"] > 0 and last["valid_chrf"] > 30
    (tmp_path / "new.csv").write_text("file\n" + "".join(f"{index}.wav\n" for index in range(4)))
    capsys.readouterr()
    ccl("generate", "--model", run, "--data", tmp_path / "new.csv", "--audio-column", "file")
    printed = capsys.readouterr()
    lines = printed.out.splitlines()
    assert lines == load_translator(run).translate_clips(table_clips(table, TableLayout()))
    assert "from line 4 on: 1 too long" in printed.err and len(lines[3]) > 2 * len(lines[0]) > 0
    assert "reads speech" in ccl_refusal("generate", "--model", run, "--prompt", "a")


def test_whisper_learns_a_spoken_language_under_lora(published, tmp_path):
    clips, run = list(table_clips(write_clips(tmp_path), TableLayout())), tmp_path / "run"
    request = {"source": "qu", "target": "en", "add_languages": ["qu=es"], "settings": {"eval_on_start": False}}
    tune_translator(published("whisper"), run, clips, clips[:1], **request, updates=1, lora_rank=2)
    old, new = map(AutoModelForSpeechSeq2Seq.from_pretrained, (published("whisper"), run))
    index = new.generation_config.lang_to_id["<|qu|>"]
    difference = new.proj_out.weight[index] - old.proj_out.weight[old.generation_config.lang_to_id["<|es|>"]]
    assert index == old.config.vocab_size and 0 < difference.abs().max() < 1e-3
    assert load_translator(run / "checkpoint-1").direction == ("qu", "en")


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("nllb", ["--template", "alpaca"], "drop --template"),
        ("nllb", ["--add_language", "xqz"], "name a script"),
        ("nllb", ["--add_language", "Wixarika"], "takes an ISO code"),
        ("nllb", ["--metric_for_best_model", "ter"], "one of loss, bleu, chrf"),
        ("nllb", ["--greater_is_better", "false"], "the lowest bleu"),
        ("nllb", ["--max_length", 2], "marks alone fill"),
        ("nllb", ["--text_column", "de"], "are for Whisper"),
        ("marian", ["--add_language", "hch=de"], "drop =de"),
        ("marian_multi", [], "give -l"),
        ("whisper", [], "give -l"),
    ],
)
def test_finetune_refuses_flags_that_do_not_suit_the_family(name, flags, message, published, tmp_path):
    assert message in ccl_refusal(
        *finetune_args(published(name), write_pairs(tmp_path / "pairs.jsonl"), tmp_path / "run", *flags)
    )


def test_a_translator_takes_no_instructions(published, tmp_path):
    data = write_records(tmp_path / "mixed.jsonl", [*alpaca_records(1), {"translation": {"en": "a", "de": "b"}}])
    assert '"translation" records only' in ccl_refusal(*finetune_args(published("nllb"), data, tmp_path / "run"))
    with pytest.raises(CCLError, match="needs --ccl-t-max"):
        tune_translator(published("t5"), tmp_path / "run", PAIRS, PAIRS, **EN_DE, updates=2, method="ccl")
