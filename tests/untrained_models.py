"""Checkpoints with random weights, which test a conversion harder than a toy run's and cost no training."""

import shutil
from argparse import Namespace

import pytest
import sentencepiece
import torch
from fairseq_runs import REPOSITORY

from ccl_fairseq.data.subwords.sentence_pieces import read_sentence_pieces
from ccl_fairseq.workflows.model.folder import ModelFolder, language_tag

RELEASED = REPOSITORY / "tests" / "released" / "files"
PRE_NORM = {"encoder_normalize_before": True, "decoder_normalize_before": True}
UNTIED = {"share_all_embeddings": False, "share_decoder_input_output_embed": False}
SCORES = {"en-xx": {"valid": {"bleu": 12.345, "chrf": 45.678, "bleu_signature": "nrefs:1|tok:13a"}}}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """Move the cache of converted models to a temporary folder, and return it."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache" / "ccl-fairseq" / "models"


def write_checkpoint(path, data, seed=0, **flags):
    """Write a checkpoint with random weights, and return fairseq's model and task."""
    from fairseq.models.transformer import TransformerModel
    from fairseq.tasks.translation import TranslationConfig, TranslationTask

    from ccl_fairseq.compat.checkpoints import plain_state
    from ccl_fairseq.compat.guards import describe_inputs
    from ccl_fairseq.data.provenance import as_entry

    state = torch.load(RELEASED / "runs" / "text" / "checkpoint_last.pt", weights_only=True)
    cfg = state["cfg"]
    cfg["model"] |= {"encoder_layers": 2, "decoder_ffn_embed_dim": 24, **flags}
    cfg["task"]["data"] = str(data)
    task = TranslationTask.setup_task(TranslationConfig(data=str(data), source_lang="en", target_lang="xx"))
    torch.manual_seed(seed)
    model = TransformerModel.build_model(Namespace(**cfg["model"]), task).eval().requires_grad_(False)
    for parameter in model.parameters():  # or the biases and the norms would all be alike
        parameter += 0.3 * torch.randn_like(parameter)
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(plain_state(state | {"model": model.state_dict()} | as_entry(describe_inputs(task))), path)
    return model, task


def write_tagged_model(path, corpus, data):
    """Write a folder of `ccl train` for two target languages, and return its model and task."""
    folder = ModelFolder(path)
    shutil.copytree(data, folder.data)
    subwords = folder.data / "sentencepiece.bpe.model"
    sentencepiece.SentencePieceTrainer.train(
        input=[corpus / "train.en", corpus / "train.xx"],
        model_prefix=subwords.with_suffix(""),
        user_defined_symbols=[language_tag("xx"), language_tag("yy")],
        **{"model_type": "bpe", "vocab_size": 100, "normalization_rule_name": "identity", "minloglevel": 2},
        **{"bos_id": 0, "pad_id": 1, "eos_id": 2, "unk_id": 3},
    )
    for lang in ("en", "xx"):
        entries = "".join(f"{piece} 1\n" for piece in read_sentence_pieces(subwords).pieces)
        (folder.data / f"dict.{lang}.txt").write_text(entries)
    record = {"pairs": [["en", "xx"], ["en", "yy"]], "tagged": True, "counts": {"train": 4321}, "scores": SCORES}
    folder.write_record(record)
    return write_checkpoint(folder.checkpoint, folder.data, **PRE_NORM)


def sentences(corpus, lang="en", count=6):
    """Return the first sentences of the toy test set in one language."""
    return (corpus / f"test.{lang}").read_text().splitlines()[:count]


def greedily(model, task, text, encode):
    """Translate by the plainest greedy search, with the limit and the symbols that `ccl translate` allows."""
    dictionary, source = task.target_dictionary, encode([text])[0]
    limit, tokens = 2 * (len(source) + len(source) % 2) + 10, [2]
    barred = [
        0,
        1,
        3,
        *(index for index, each in enumerate(dictionary.symbols) if each.startswith(("<2", "madeup", "<extra"))),
    ]
    while len(tokens) <= limit:
        logits = model(torch.tensor([[*source, 2]]), torch.tensor([len(source) + 1]), torch.tensor([tokens]))[0][0, -1]
        logits[barred + [2] * (len(tokens) == 1)] = -torch.inf
        if (best := int(logits.argmax())) == 2:
            break
        tokens.append(best)
    joining = "sentencepiece" if "\u2581" in "".join(dictionary.symbols) else "subword_nmt"
    return " ".join(dictionary.string(tokens[1:], joining).split())
