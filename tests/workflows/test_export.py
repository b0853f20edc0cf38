import json
import re
import shutil
import subprocess
import sys

import ctranslate2
import pytest
import torch
import yaml
from fairseq_runs import ccl, ccl_refusal, on_the_fork
from untrained_models import (
    PRE_NORM,
    RELEASED,
    UNTIED,
    cache,  # noqa: F401
    greedily,
    sentences,
    write_checkpoint,
    write_tagged_model,
)

from ccl_fairseq import Translator
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.subwords.sentence_pieces import read_sentence_pieces
from ccl_fairseq.data.text.earlier_vocabulary import EarlierVocabulary
from ccl_fairseq.data.text.prepare import prepare_text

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
    folder = tmp_path_factory.mktemp("bpe") / "bin"
    prepare_text({"train": corpus / "train"}, folder, TextOptions("en", "xx", bpe_merges=60))
    return folder


def exported(tmp_path, form, data, **flags):
    model, task = write_checkpoint(tmp_path / "model.pt", data, **flags)
    ccl("export", tmp_path / "model.pt", "--to", form, "--out", tmp_path / form)
    return model, task, EarlierVocabulary(data).subwords.encode


def fairseq_logits(model, source, target):
    return model(torch.tensor([[*source, 2]]), torch.tensor([len(source) + 1]), torch.tensor([[2, *target]]))[0][0]


def cards_function(folder, monkeypatch):
    monkeypatch.chdir(folder)
    exec(cards_program(folder), names := {})
    return names["translate"]


def cards_program(folder):
    return re.search(r"```python\n(.*)```", (folder / "README.md").read_text(), re.DOTALL)[1]


@pytest.mark.parametrize("name", MODELS)
def test_transformers_gives_fairseqs_logits(name, corpus, data, bpe_data, tmp_path):
    transformers = pytest.importorskip("transformers")
    model, task, encode = exported(tmp_path, "transformers", bpe_data if "nmt" in name else data, **MODELS[name])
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
    model, task, encode = exported(tmp_path, "ctranslate2", bpe_data if "nmt" in name else data, **flags)
    assert_same_probabilities(tmp_path / "ctranslate2", model, task, encode, corpus)
    text = sentences(corpus)[0]
    ours = Translator(tmp_path / "ctranslate2").translate([text])[0]
    assert ours[:12] == " ".join(cards_function(tmp_path / "ctranslate2", monkeypatch)(text).split())[:12]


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
    theirs = " ".join(cards_function(folder, monkeypatch)(text).split())
    assert "<" not in theirs and theirs[:12] == Translator(folder, target="xx").translate([text])[0][:12]
    assert Translator(folder, target="yy", beam=1).translate([text]) == [greedily(model, task, f"<2yy> {text}", encode)]
    if form == "ctranslate2":
        without = "import sys; sys.modules.update(dict.fromkeys(['ccl_fairseq', 'fairseq', 'torch']))\n"
        subprocess.run([sys.executable, "-c", without + cards_program(folder)], check=True, capture_output=True)
    else:
        assert not [path for path in folder.iterdir() if path.suffix in (".py", ".pt", ".bin")]
        assert "auto_map" not in json.loads((folder / "config.json").read_text())


def test_a_marian_model_is_saved_again_as_its_card_says(data, tmp_path):
    load = pytest.importorskip("transformers").AutoModelForSeq2SeqLM.from_pretrained
    exported(tmp_path, "transformers", data)
    model = load(tmp_path / "transformers")
    exec(re.search(r"set `(model\..*?)`", (tmp_path / "transformers" / "README.md").read_text())[1], {"model": model})
    model.save_pretrained(tmp_path / "again")
    torch.testing.assert_close(load(tmp_path / "again").state_dict(), model.state_dict())


def test_only_an_exported_folder_is_replaced(data, tmp_path):
    exported(tmp_path, "ctranslate2", data)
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
