"""The one path of translating with a transformers model, which keeps users' files and runs no model's code."""

import io
import json
import shutil
import sys
from pathlib import Path

import ctranslate2
import pytest
import torch
from fairseq_runs import ccl, ccl_refusal
from llm_runs import write_tiny_model
from peft import LoraConfig, get_peft_model
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer
from translator_runs import PAIRS, write_clips

import ccl_fairseq
from ccl_fairseq.llm import translators
from ccl_fairseq.llm.answering import Answerer
from ccl_fairseq.llm.families.search import Search
from ccl_fairseq.llm.options import DecodingOptions
from ccl_fairseq.workflows.model.folder import ModelFolder

SOURCES = [source for source, _ in PAIRS]
LINES = ["the red dog runs. " * 40, "", "* * *", "a  bird \U0001f600"]
COPIED = [" ".join(line.split()) for line in LINES]


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_adapters(folder, base):
    model = AutoModelForSeq2SeqLM.from_pretrained(base)
    get_peft_model(model, LoraConfig(r=1, target_modules=["fc1"])).save_pretrained(folder)
    AutoTokenizer.from_pretrained(base).save_pretrained(folder)
    return folder


@pytest.fixture
def marian(published, tmp_path):
    """A copy of the tiny Marian model's folder, which the test may change."""
    return shutil.copytree(published("marian"), tmp_path / "marian")


@pytest.mark.parametrize("prompted", [False, True], ids=["translator", "language model"])
def test_every_way_of_translating_splits_a_long_line(prompted, published, tmp_path, monkeypatch, capsys):
    model, searched = write_tiny_model(tmp_path / "llm") if prompted else published("marian"), []

    def copy(sentences):
        searched.extend(sentences)
        return [(sentence, True, 0.0) for sentence in sentences]

    monkeypatch.setattr(Search, "hypotheses", lambda _, sentences, _is_strict: [[each] for each in copy(sentences)])
    monkeypatch.setattr(Answerer, "answer", lambda _, examples, origin: copy([each.source for each in examples]))
    (text := tmp_path / "new.en").write_text("\n".join(LINES))
    (records := tmp_path / "new.json").write_text(json.dumps([{"translation": {"en": line}} for line in LINES]))
    capsys.readouterr()
    ccl("translate", model, text, "-s", "en", "-t", "de")
    for data in (text, records):
        ccl("generate", "--model", model, "--data", data, "-l", "en-de")
    assert capsys.readouterr().out.splitlines() == COPIED * 3
    translator = translators.load_translator(model, "en", "de")
    assert translator.translate(LINES) == COPIED and max(map(len, searched)) < 20
    assert type(translator) is translators.Translator is ccl_fairseq.Translator


def test_a_repeated_line_is_sampled_again_and_a_cut_is_reported(published, capsys):
    options = DecodingOptions(temperature=1, max_new_tokens=4)
    found, again = (
        translators.load_translator(published("marian"), options=options).translate(["a"] * 4) for _ in "12"
    )
    assert len(set(found)) > 1 and found == again and "cut off" in capsys.readouterr().err


def test_generate_and_export_replace_no_model_and_no_recording(marian, published, tmp_path):
    ccl("export", marian, "--to", "transformers", "--out", base := tmp_path / "base")
    adapters, table = write_adapters(tmp_path / "adapters", base), write_clips(tmp_path)
    for command in [
        ["generate", "--model", marian, "--prompt", "a", "--out", marian / "model.safetensors"],
        ["generate", "--model", adapters, "--prompt", "a", "--out", base / "config.json"],
        [
            "generate",
            "--model",
            published("whisper"),
            "-l",
            "de-en",
            "--data",
            table,
            "--references",
            tmp_path / "0.wav",
        ],
        ["translate", adapters, table, "--out", base / "config.json"],
        ["export", adapters, "--to", "ctranslate2", "--out", base, "--overwrite"],
    ]:
        assert "choose another output" in ccl_refusal(*command)
    export = ["export", marian, "--to", "ctranslate2", "--out", tmp_path / "converted", "--overwrite"]
    ccl(*export)
    (tmp_path / "converted/tokenizer/notes.txt").write_text("mine")
    assert "would delete tokenizer/notes.txt" in ccl_refusal(*export)


def test_code_that_a_model_names_is_not_run(marian, tmp_path, monkeypatch):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')\n"
    (marian / "custom_generate").mkdir()
    for name in ("own.py", "custom_generate/generate.py"):
        (marian / name).write_text(code)
    monkeypatch.syspath_prepend(marian)
    monkeypatch.setattr(sys, "stdin", io.StringIO("y\n" * 9))
    edit_json(marian / "config.json", auto_map={"AutoConfig": "own.A", "AutoModelForSeq2SeqLM": "own.B"})
    edit_json(marian / "tokenizer_config.json", auto_map={"AutoTokenizer": ["own.C", None]})
    adapters = write_adapters(tmp_path / "adapters", marian)
    edit_json(adapters / "adapter_config.json", megatron_config={"a": 1}, megatron_core="own")
    ccl("generate", "--model", adapters, "--prompt", "a", "--max_new_tokens", 1)
    ccl("export", marian, "--to", "transformers", "--out", tmp_path / "out")
    assert not [path for path in (tmp_path / "out").glob("*.json") if "own." in path.read_text()]

    generate = ["generate", "--model", marian, "--prompt", "a"]
    edit_json(marian / "config.json", attn_implementation="someone/kernel")
    assert "asks for attention code" in ccl_refusal(*generate)
    edit_json(marian / "config.json", model_type="own")
    assert "code of its own" in ccl_refusal(*generate) and not (tmp_path / "ran").exists()
    edit_json(adapters / "adapter_config.json", base_model_name_or_path=str(adapters))
    assert "name no base model" in ccl_refusal("generate", "--model", adapters, "--prompt", "a")


def test_an_export_holds_no_path(marian, tmp_path):
    pieces = ModelProto.FromString((marian / "source.spm").read_bytes())
    pieces.trainer_spec.input.append(str(tmp_path / "train.en"))
    (marian / "source.spm").write_bytes(pieces.SerializeToString())
    ccl("export", write_adapters(tmp_path / "adapters", marian), "--to", "transformers", "--out", tmp_path / "out")
    assert not [path for path in (tmp_path / "out").iterdir() if str(tmp_path.parent).encode() in path.read_bytes()]


@pytest.mark.parametrize("name", ["m2m100", "nllb", "mbart50", "t5", "whisper"])
def test_no_familys_export_holds_a_path(name, published, tmp_path):
    ccl("export", published(name), "--to", "ctranslate2", "--out", tmp_path / "out")
    for path in filter(Path.is_file, (tmp_path / "out").rglob("*")):
        assert bytes(published(name).parent) not in path.read_bytes() and bytes(tmp_path) not in path.read_bytes(), path


def test_generate_sends_a_model_of_fairseqs_to_translate(tmp_path):
    ModelFolder(tmp_path).write_record({"pairs": [["en", "de"]]})
    assert "use ccl translate" in ccl_refusal("generate", "--model", tmp_path, "--prompt", "a")


def test_opus_mt_never_writes_its_padding(marian, tmp_path):
    model, tokenizer = AutoModelForSeq2SeqLM.from_pretrained(marian), AutoTokenizer.from_pretrained(marian)
    with torch.no_grad():
        model.final_logits_bias[0, [tokenizer.pad_token_id, tokenizer.eos_token_id]] = torch.tensor([30.0, 1.0])
    model.generation_config.update(bad_words_ids=[[tokenizer.pad_token_id]], renormalize_logits=True)
    model.save_pretrained(marian)
    inputs = tokenizer(SOURCES, padding=True, return_tensors="pt")

    def stock(**settings):
        output = model.generate(**inputs, num_beams=4, max_new_tokens=8, forced_eos_token_id=None, **settings)
        return [" ".join(text.split()) for text in tokenizer.batch_decode(output, skip_special_tokens=True)]

    ours = translators.load_translator(marian, options=DecodingOptions(beam=4, max_new_tokens=8)).translate(SOURCES)
    assert ours == stock() != stock(renormalize_logits=False)
    ccl("export", marian, "--to", "ctranslate2", "--out", tmp_path / "out")
    pieces = [*tokenizer.tokenize(SOURCES[0]), "</s>"]
    (result,) = ctranslate2.Translator(str(tmp_path / "out")).translate_batch([pieces], max_decoding_length=8)
    assert result.hypotheses[0] and "<pad>" not in result.hypotheses[0]
