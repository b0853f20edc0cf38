"""The install that has no fairseq. CI names this file, with --noconftest, in such an environment."""

import json
from importlib.metadata import requires
from importlib.util import find_spec
from pathlib import Path

import pytest
import transformers
from llm_runs import WORDS, write_records, write_tiny_model
from translator_runs import PAIRS, write_pieces, write_translator

from ccl_fairseq.cli import main
from ccl_fairseq.data.synthetic import write_synthetic_corpus

CHECKPOINT = Path(__file__).parent / "released" / "files" / "runs" / "text" / "checkpoint_last.pt"


def ccl(command, *paths):
    main([*command.split(), *map(str, paths)])


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_fairseq_is_neither_there_nor_asked_for():
    assert find_spec("fairseq") is None
    assert not [name for name in requires("ccl-fairseq") if name.startswith(("fairseq", "ve-fairseq", "hydra"))]


def test_a_tokenizer_that_is_only_a_sentencepiece_model_loads():
    """The published mBART-50 and mT5 have no tokenizer.json, and transformers converts theirs with protobuf."""
    write_pieces(Path("spiece.model"), 0)
    assert transformers.T5Tokenizer.from_pretrained(".").tokenize("the red dog")[0].startswith("▁")


def test_a_model_is_tuned_decoded_scored_and_reported(capsys, caplog):
    caplog.set_level("INFO", "ccl_fairseq")
    write_tiny_model("base")
    write_records(Path("pairs.jsonl"), [{"translation": {"de": word[::-1], "en": word}} for word in WORDS])
    ccl("finetune --model base --data pairs.jsonl --valid pairs.jsonl -l de-en --output_dir run --num_train_epochs 2")
    assert "Using the fused loss" in caplog.text
    ccl("generate --model run --data pairs.jsonl -l de-en --max-new-tokens 3 --out hyp --references ref")
    assert Path("hyp").read_bytes().count(b"\n") == len(WORDS)
    capsys.readouterr()
    ccl("score hyp ref --ref ref -l de-en --json")
    assert "chrF" in json.dumps(json.loads(capsys.readouterr().out))
    ccl("report run --out report.html")
    assert "ompetence" in Path("report.html").read_text()


def test_a_pretrained_translator_is_trained_exported_and_run(capsys):
    Path("marian").mkdir()
    write_translator(Path("marian"), "marian")
    Path("pairs.tsv").write_text("".join("\t".join(pair) + "\n" for pair in PAIRS))
    corpora = "pairs.tsv --valid pairs.tsv --test pairs.tsv -s en -t de --from marian --beam 1 --validations 1"
    ccl(f"train {corpora} --updates 2 --out model")
    assert "Before tuning" in Path("model/report.html").read_text()
    ccl(f"compare {corpora} --updates 2 --seeds 1 --arms baseline --out comparison")
    assert "| Baseline" in Path("comparison/tables.md").read_text()
    ccl("export model --to ctranslate2 --out exported")
    capsys.readouterr()
    ccl("translate exported model/translations/test.en-de.src --beam 1")
    assert capsys.readouterr().out.count("\n") == len(PAIRS)


@pytest.mark.parametrize(
    ("command", "paths"),
    [
        ("prepare text --train train --valid valid -s en -t xx --vocab-size 120 --out out", []),
        ("train train -s en -t xx --out out", []),
        ("compare train -s en -t xx --out out", []),
        ("average --out out", [CHECKPOINT]),
        ("difficulty --split test --out out", [CHECKPOINT]),
    ],
)
def test_a_command_that_needs_fairseq_says_so(command, paths):
    write_synthetic_corpus(Path(), {"train": 100, "valid": 5})
    with pytest.raises(SystemExit, match="ccl: error: This command needs fairseq"):
        ccl(command, *paths)
    assert not Path("out").exists()
