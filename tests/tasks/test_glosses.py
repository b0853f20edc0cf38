"""Training on a folder with a word table, for two target languages."""

import random
from argparse import Namespace
from dataclasses import replace

import pytest
import torch
from fairseq.models.transformer import base_architecture
from fairseq.tasks.translation import TranslationConfig
from fairseq_runs import assert_same_run, history, train

from ccl_fairseq.core import BatchPlan
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.slots import GLOSS_MARK
from ccl_fairseq.data.text.prepare import prepare_text
from ccl_fairseq.data.word_table import without_glosses
from ccl_fairseq.tasks import CCLTranslationTask
from ccl_fairseq.workflows.compare.fairseq_arms import ArmBackend
from ccl_fairseq.workflows.model.folder import ModelFolder
from ccl_fairseq.workflows.train.defaults import Hardware, TextSize, choose
from ccl_fairseq.workflows.train.fairseq_backend import FairseqBackend

ALPHABETS = {"<2a>": "nopq", "<2b>": "rstu"}


@pytest.fixture(scope="module")
def glossed(tmp_path_factory):
    folder, draw = tmp_path_factory.mktemp("glossed"), random.Random(0)
    words = ["".join(draw.choices("abcd", k=4)) for _ in range(40)]
    rows = [(tag, " ".join(draw.sample(words, 5))) for tag in ALPHABETS for _ in range(60)]
    (folder / "text.en").write_text("\n".join(map(" ".join, rows)))
    targets = (text.translate(str.maketrans("abcd", ALPHABETS[tag])) for tag, text in rows)
    (folder / "text.xx").write_text("\n".join(targets))
    options = TextOptions("en", "xx", 100, word_table=True)
    prepare_text(dict.fromkeys(("train", "valid"), folder / "text"), folder / "bin", options, tags=list(ALPHABETS))
    return folder / "bin"


def staged_texts(folder, limit=1024, **parts):
    """Return the whole training set as pairs of text, after the stages."""
    options = {"dataset_impl": None, "required_seq_len_multiple": 1, "max_source_positions": limit}
    task = CCLTranslationTask.setup_task(TranslationConfig(data=str(folder), **options))
    task._ccl_cfg = Namespace(dataset=Namespace(train_subset="train"))
    task.load_dataset("train")
    pairs = task.dataset("train")
    sample = pairs.collater([pairs[index] for index in range(len(pairs))])
    torch.manual_seed(0)
    staged = task.staged_sample(sample, BatchPlan(sample["id"], torch.ones(len(pairs)), **parts))
    sides = (staged["net_input"]["src_tokens"], staged["target"])
    assert all(((side == 2).sum(1) == 1).all() for side in sides)
    texts = ([task.src_dict.string(row[row != 1], "sentencepiece") for row in side] for side in sides)
    return list(zip(*texts, strict=True))


def test_a_synthetic_pair_keeps_its_tag_and_takes_only_that_languages_phrases(glossed):
    plain, staged = staged_texts(glossed), staged_texts(glossed, chunked=1, swapped=0.5)
    assert not set(plain) & set(staged)
    for (old, _), (source, target) in zip(plain, staged, strict=True):
        tag, text = without_glosses(source).split(" ", 1)
        assert old.startswith(tag) and target == text.translate(str.maketrans("abcd", ALPHABETS[tag]))


def test_a_pair_that_would_outgrow_the_model_stays(glossed):
    assert staged_texts(glossed, limit=4, chunked=1) == staged_texts(glossed)


def test_dropping_glosses_changes_nothing_else(glossed):
    plain, staged = staged_texts(glossed), staged_texts(glossed, unglossed=0.5)
    assert [(without_glosses(a), b) for a, b in staged] == [(without_glosses(a), b) for a, b in plain]
    assert all(GLOSS_MARK in source for source, _ in plain)
    assert 45 < sum(GLOSS_MARK not in source for source, _ in staged) < 75


def test_a_stray_mark_in_the_text_is_no_word_table(tmp_path):
    for lang in ("en", "xx"):
        (tmp_path / f"text.{lang}").write_text(f"a{GLOSS_MARK} b\nb a")
    prepare_text({"train": tmp_path / "text"}, tmp_path / "bin", TextOptions("en", "xx", 20), may_shrink=True)
    task = CCLTranslationTask.setup_task(TranslationConfig(data=str(tmp_path / "bin")))
    assert GLOSS_MARK in task.source_dictionary and not task._ccl_text_stages.has_glosses


def test_a_new_model_already_favours_the_subword_that_follows_in_the_source(glossed):
    task = CCLTranslationTask.setup_task(TranslationConfig(data=str(glossed)))
    sizes = {"layers": 2, "embed_dim": 128, "ffn_embed_dim": 256, "attention_heads": 4, "normalize_before": True}
    args = Namespace(**{f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()})
    args.arch, args.share_all_embeddings = "transformer", True
    base_architecture(args)
    torch.manual_seed(0)
    model, source = task.build_model(args).eval(), torch.stack([4 + torch.randperm(90)[:12] for _ in range(20)])
    logits = model(source, torch.full((20,), 12), source[:, :-1])[0].scatter(2, source[:, :-1, None], -torch.inf)
    assert (logits.argmax(2) == source[:, 1:]).float().mean() > 0.5  # by chance, 0.01


def test_the_recipe_goes_from_chunks_to_sentences_and_resumes_exactly(glossed, tmp_path):
    flags = ["--ccl-recipe", "staged", "--max-update", 6, "--save-interval-updates", 3]
    train(glossed, tmp_path / "whole", *flags).ok()
    train(glossed, tmp_path / "broken", *flags, "--restore-file", tmp_path / "whole" / "checkpoint_1_3.pt").ok()
    assert_same_run(tmp_path / "broken", tmp_path / "whole")
    curves = history(tmp_path / "whole")[-1]["settings"]["stages"]["curves"]
    assert curves.keys() == {"chunked", "swapped", "stand_ins", "unglossed", "views"}


def test_fine_tuning_keeps_up_slots_and_plain_sources_unless_the_criterion_is_a_stock_one(glossed, tmp_path):
    (tmp_path / "data").symlink_to(glossed)
    folder, choices = ModelFolder(tmp_path), choose(TextSize(1, 50), Hardware(2), {"updates": 9})
    assert "--ccl-stand-ins" in FairseqBackend(folder).flags(folder, choices)
    assert "--ccl-stand-ins" not in FairseqBackend().flags(folder, choices)
    stock = replace(choices, fairseq_flags="--criterion cross_entropy")
    assert not any(word.startswith("--ccl") for word in ArmBackend(folder).flags(folder, stock))
