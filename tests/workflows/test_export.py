"""`ccl export` with models that fairseq trained."""

import json
import re
import resource
import shutil
import subprocess
import sys

import ctranslate2
import pytest
import sacrebleu
import torch
import yaml
from fairseq_runs import ccl, ccl_refusal, on_the_fork
from untrained_models import (
    PRE_NORM,
    RELEASED,
    SCORES,
    UNTIED,
    cache,  # noqa: F401
    greedily,
    sentences,
    write_checkpoint,
    write_tagged_model,
)

from ccl_fairseq import Translator
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.prepared_folder import subword_model_in
from ccl_fairseq.data.subwords.sentence_pieces import read_sentence_pieces
from ccl_fairseq.data.text.earlier_vocabulary import EarlierVocabulary
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.workflows.model.finding import read_export_record
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.model.vocabulary import TextModelInfo, Vocabulary

LEARNED = {"encoder_learned_pos": True, "decoder_learned_pos": True}
MODELS = {
    "pre-norm": PRE_NORM,
    "post-norm": {},
    "pre-norm, untied": PRE_NORM | UNTIED | {"activation_fn": "gelu", "no_scale_embedding": True},
    "post-norm, untied": UNTIED | LEARNED,
    "subword-nmt": PRE_NORM,
}


@pytest.fixture(scope="module")
def bpe_data(corpus, tmp_path_factory):
    """The toy corpus, prepared with subword-nmt's BPE."""
    folder = tmp_path_factory.mktemp("bpe") / "bin"
    prepare_text({"train": corpus / "train"}, folder, TextOptions("en", "xx", bpe_merges=60))
    return folder


def export_random_model(tmp_path, form, data, **flags):
    model, task = write_checkpoint(tmp_path / "model.pt", data, **flags)
    ccl("export", tmp_path / "model.pt", "--to", form, "--out", tmp_path / form)
    return model, task, EarlierVocabulary(data).subwords.encode


def fairseq_logits(model, source, target):
    return model(torch.tensor([[*source, 2]]), torch.tensor([len(source) + 1]), torch.tensor([[2, *target]]))[0][0]


def function_in_card(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(program_in_card(folder), names := {})
    return names["translate"]


def program_in_card(folder):
    return re.search(r"```python\n(.*)```", (folder / "README.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("name", MODELS)
def test_transformers_gives_fairseqs_logits(name, corpus, data, bpe_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    model, task, encode = export_random_model(
        tmp_path, "transformers", bpe_data if "nmt" in name else data, **MODELS[name]
    )
    folder = tmp_path / "transformers"
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    assert theirs.config.model_type == ("marian" if "post" in name else "m2m_100")
    assert "nmt" in name or type(tokenizer) is transformers.MarianTokenizer

    sources, targets = sentences(corpus), sentences(corpus, "xx")
    batch = tokenizer(sources, text_target=targets, padding=True, return_tensors="pt")
    for logits, source, target in zip(theirs(**batch).logits, encode(sources), encode(targets), strict=True):
        expected = fairseq_logits(model, source, target)
        torch.testing.assert_close(logits[: len(expected), : expected.shape[1]], expected, atol=1e-4, rtol=1e-4)
    assert tokenizer.batch_decode(batch["labels"], skip_special_tokens=True) == targets
    assert tokenizer("a </s> dog")["input_ids"].count(2) == 1

    expected = greedily(model, task, sources[0], encode)
    assert Translator(folder, beam=1).translate(sources[:1]) == [expected]
    found = theirs.generate(**tokenizer(sources[0], return_tensors="pt"), num_beams=1, max_length=9)[0, :-1]
    assert expected.replace(" ", "").startswith(tokenizer.decode(found, skip_special_tokens=True).replace(" ", ""))


@pytest.mark.parametrize("name", [*MODELS, "embedding norm"])
def test_ctranslate2_gives_fairseqs_probabilities(name, corpus, data, bpe_data, tmp_path, monkeypatch):
    flags = MODELS.get(name, {"layernorm_embedding": True})
    model, task, encode = export_random_model(tmp_path, "ctranslate2", bpe_data if "nmt" in name else data, **flags)
    assert_same_probabilities(tmp_path / "ctranslate2", model, task, encode, corpus)
    text = sentences(corpus)[0]
    ours = Translator(tmp_path / "ctranslate2").translate([text])[0]
    assert ours == " ".join(function_in_card(tmp_path / "ctranslate2", monkeypatch)(text).split())


def assert_same_probabilities(folder, model, task, encode, corpus):
    sources, targets = encode(sentences(corpus)), encode(sentences(corpus, "xx"))
    pieces = ([[task.source_dictionary[index] for index in row] for row in side] for side in (sources, targets))
    results = ctranslate2.Translator(str(folder), intra_threads=1).score_batch(*pieces)
    for result, source, target in zip(results, sources, targets, strict=True):
        expected = fairseq_logits(model, source, target).log_softmax(-1)[range(len(target) + 1), [*target, 2]]
        torch.testing.assert_close(torch.tensor(result.log_probs), expected, atol=1e-4, rtol=1e-4)


def test_ctranslate2s_own_converter_takes_our_checkpoints(corpus, data, tmp_path):
    from ctranslate2.converters import FairseqConverter

    model, task = write_checkpoint(tmp_path / "model.pt", data)
    ccl("average", tmp_path / "model.pt", "--out", tmp_path / "mean.pt")
    flags = torch.load(tmp_path / "mean.pt", weights_only=True)["cfg"]["model"]
    assert (flags["task"], flags.task) == ("ccl_translation", "translation")  # so it needs no --user_dir
    FairseqConverter(str(tmp_path / "mean.pt"), str(data)).convert(str(tmp_path / "theirs"))
    assert_same_probabilities(tmp_path / "theirs", model, task, EarlierVocabulary(data).subwords.encode, corpus)


def test_fairseq_still_overrides_a_checkpoints_flags(data, tmp_path):
    from fairseq import checkpoint_utils

    write_checkpoint(tmp_path / "model.pt", data)
    (model,), _ = checkpoint_utils.load_model_ensemble([str(tmp_path / "model.pt")], {"dropout": 0.45})
    assert model.encoder.dropout_module.p == 0.45


@pytest.mark.parametrize("form", ["transformers", "ctranslate2"])
def test_the_card_of_a_model_of_several_pairs(form, corpus, data, tmp_path, monkeypatch):
    pytest.importorskip(form)
    model, task = write_tagged_model(tmp_path / "model", corpus, data)
    ccl("export", tmp_path / "model", "--to", form, "--out", tmp_path / "first")
    encode = read_sentence_pieces(tmp_path / "model" / "data" / "sentencepiece.bpe.model").encode
    shutil.rmtree(tmp_path / "model")
    folder, text = (tmp_path / "first").rename(tmp_path / "moved"), sentences(corpus)[0]

    card = (folder / "README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["language"] == ["en", "xx", "yy"]
    assert "`<2xx>`, `<2yy>`." in card and "| train | 4,321 |" in card and str(tmp_path) not in card
    assert r"| en-xx | valid | 12.35 | 45.68 | bleu\_signature: nrefs:1\|tok:13a |" in card
    theirs = " ".join(function_in_card(folder, monkeypatch)(text).split())
    assert "<" not in theirs and theirs == Translator(folder, target="xx").translate([text])[0]
    assert not [path for path in folder.iterdir() if str(tmp_path.parent).encode() in path.read_bytes()]
    assert Translator(folder, target="yy", beam=1).translate([text]) == [greedily(model, task, f"<2yy> {text}", encode)]
    if form == "ctranslate2":
        without = "import sys; sys.modules.update(dict.fromkeys(['ccl_fairseq', 'fairseq', 'torch']))\n"
        subprocess.run([sys.executable, "-c", without + program_in_card(folder)], check=True, capture_output=True)
    else:
        assert not [path for path in folder.iterdir() if path.suffix in (".py", ".pt", ".bin")]
        assert "auto_map" not in json.loads((folder / "config.json").read_text())


@pytest.mark.parametrize(("form", "beam"), [("transformers", 3), ("transformers", 1), ("ctranslate2", 3)])
def test_the_cards_program_searches_as_ccl_translate_does(form, beam, corpus, data, tmp_path, monkeypatch):
    pytest.importorskip(form)
    folder, lines = ModelFolder(tmp_path / "model"), sentences(corpus)
    write_checkpoint(folder.checkpoint, shutil.copytree(data, folder.data))
    folder.write_record({"choices": {"beam": beam, "length_penalty": 2.0, "no_repeat": 2}})
    ccl("export", folder.path, "--to", form, "--out", tmp_path / "out")
    translate = function_in_card(tmp_path / "out", monkeypatch)
    assert [" ".join(translate(line).split()) for line in lines] == Translator(folder.path, beam=beam).translate(lines)


def test_another_checkpoint_of_a_run_gets_its_own_scores(corpus, data, tmp_path):
    folder, lines = ModelFolder(tmp_path / "model"), sentences(corpus)
    write_checkpoint(folder.run / "checkpoint_last.pt", shutil.copytree(data, folder.data))
    folder.write_record({"pairs": [["en", "xx"]], "scores": {"en-xx": {"test": SCORES["en-xx"]["valid"]}}})
    folder.translations.mkdir()
    sources, references, _ = folder.translated("test", "en-xx")
    sources.write_text("\n".join(lines))
    references.write_text("\n".join(sentences(corpus, "xx")))
    ccl("export", folder.run, "--to", "ctranslate2", "--out", tmp_path / "out")
    chrf = sacrebleu.corpus_chrf(Translator(folder.run).translate(lines), [sentences(corpus, "xx")]).score
    card = (tmp_path / "out/README.md").read_text()
    assert f"| {chrf:.2f} |" in card and "45.68" not in card


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("sentencepiece", "transformers"),
        ("inherited", "ctranslate2"),
        ("subword-nmt", "transformers"),
        ("subword-nmt with Windows's line ends", "ctranslate2"),
    ],
)
def test_no_exported_file_holds_a_rare_name_or_a_long_number(kind, form, corpus, tmp_path):
    pytest.importorskip(form)
    row, folder = " ".join(["Zwyrtkowski 4417123456"] * 9), tmp_path / "bin"
    for lang in ("en", "xx"):
        (tmp_path / f"train.{lang}").write_text(f"{(corpus / f'train.{lang}').read_text()}{row}\n")
    options = {"bpe_merges": 160} if "nmt" in kind else {"vocab_size": 250}
    with pytest.MonkeyPatch.context() as patch:  # as an earlier release learned it
        patch.setattr("ccl_fairseq.data.subwords.sentence_pieces.revealing_pieces", lambda *_: set())
        prepare_text({"train": tmp_path / "train"}, folder, TextOptions("en", "xx", **options))
    manifest = json.loads((folder / "ccl_data.json").read_text())
    (folder / "ccl_data.json").write_text(json.dumps(manifest | {"private_subwords": False}))
    if kind == "inherited":
        options = TextOptions("en", "xx", vocabulary_from=str(folder))
        prepare_text({"train": corpus / "test"}, folder := tmp_path / "later", options)
    lines, subwords = sentences(corpus, count=3), EarlierVocabulary(folder).subwords
    if "Windows" in kind:
        (folder / "bpecodes").write_bytes((folder / "bpecodes").read_bytes().replace(b"\n", b"\r\n"))
    assert "Zwyrt" in (folder / "dict.en.txt").read_text()
    export_random_model(tmp_path, form, folder)
    for path in (tmp_path / form).iterdir():
        assert not re.search(rb"Zwy|kowsk|4417|1234", path.read_bytes().replace(b" ", b"")), path.name
    vocabulary = Vocabulary(
        subword_model_in(tmp_path / form), TextModelInfo.from_record(read_export_record(tmp_path / form))
    )
    assert [len(vocabulary.encode(line)) for line in lines] == list(map(len, subwords.encode(lines)))
    assert Translator(tmp_path / form).translate([row])[0]


def test_the_card_of_a_model_whose_tuning_was_rejected_claims_none_of_it(data, tmp_path):
    folder = ModelFolder(tmp_path / "model")
    write_checkpoint(folder.checkpoint, shutil.copytree(data, folder.data))
    folder.write_record({"counts": {"train": 4321}, "scores": SCORES, "scores_before": SCORES, "kept_start": True})
    ccl("export", folder.path, "--to", "ctranslate2", "--out", tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert card.count("45.68") == 1 and "| train |" not in card


def test_a_models_record_puts_no_code_in_its_card(data, tmp_path):
    folder, code = ModelFolder(tmp_path / "model"), "1, 'x': print('ran')"
    write_checkpoint(folder.checkpoint, shutil.copytree(data, folder.data))
    choices = dict.fromkeys(("beam", "length_penalty", "no_repeat"), code)
    folder.write_record({"pairs": [["en", "xx`\n```python\nprint(1)\n"]], "tagged": True, "choices": choices})
    ccl("export", folder.path, "--to", "ctranslate2", "--out", tmp_path / "out")
    card = (tmp_path / "out/README.md").read_text()
    assert card.count(code) == card.count(repr(code)) == 3 and card.count("\n```python") == 1


@pytest.mark.parametrize("form", ["transformers", "ctranslate2"])
def test_a_full_disk_is_named_and_the_old_export_stays(form, data, tmp_path):
    pytest.importorskip(form)
    export_random_model(tmp_path, form, data)
    before, limits = (
        {path: path.read_bytes() for path in (tmp_path / form).iterdir()},
        resource.getrlimit(resource.RLIMIT_FSIZE),
    )
    for size in sorted({len(content) - 1 for content in before.values()}):
        resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))  # a longer file fails as on a full disk
        try:
            refusal = ccl_refusal(
                "export", tmp_path / "model.pt", "--to", form, "--out", tmp_path / form, "--overwrite"
            )
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert f"Cannot write {tmp_path / form}: File too large" in refusal
    assert {path: path.read_bytes() for path in tmp_path.glob("*/*")} == before


def test_a_marian_model_is_saved_again_as_its_card_says(data, tmp_path):
    load = pytest.importorskip("transformers").AutoModelForSeq2SeqLM.from_pretrained
    export_random_model(tmp_path, "transformers", data)
    model = load(tmp_path / "transformers")
    exec(re.search(r"set `(model\..*?)`", (tmp_path / "transformers" / "README.md").read_text())[1], {"model": model})
    model.save_pretrained(tmp_path / "again")
    torch.testing.assert_close(load(tmp_path / "again").state_dict(), model.state_dict())


def test_only_an_exported_folder_is_replaced(data, tmp_path):
    export_random_model(tmp_path, "ctranslate2", data)
    export = ["export", tmp_path / "model.pt", "--to", "ctranslate2", "--out"]
    assert "was not made by ccl export" in ccl_refusal(*export, tmp_path, "--overwrite")
    assert "pass --overwrite" in ccl_refusal(*export, tmp_path / "ctranslate2")
    ccl(*export, tmp_path / "ctranslate2", "--overwrite")
    (tmp_path / "ctranslate2" / "LICENSE").write_text("mine")
    assert "would delete LICENSE" in ccl_refusal(*export, tmp_path / "ctranslate2", "--overwrite")


@on_the_fork
def test_a_speech_model_is_refused(tmp_path):
    speech = [RELEASED / "runs" / "speech", "--data", RELEASED / "speech", "--out", tmp_path / "out"]
    assert "has speech as its input" in ccl_refusal("export", *speech, "--to", "ctranslate2")
    assert not list(tmp_path.iterdir())


def test_what_cannot_be_exported_is_named_and_leaves_nothing(data, tmp_path):
    out = ["--out", tmp_path / "out"]
    write_checkpoint(tmp_path / "model.pt", data, decoder_attention_heads=4)
    assert "differ in attention_heads" in ccl_refusal("export", tmp_path / "model.pt", "--to", "ctranslate2", *out)
    pytest.importorskip("transformers")
    write_checkpoint(tmp_path / "model.pt", data, **PRE_NORM, **LEARNED)
    assert "learned positions" in ccl_refusal("export", tmp_path / "model.pt", "--to", "transformers", *out)
    assert [path.name for path in tmp_path.iterdir()] == ["model.pt"]
