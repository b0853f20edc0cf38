import argparse
import shutil
from types import SimpleNamespace

import pytest
import torch
from fairseq.tasks.translation import TranslationConfig, TranslationTask
from fairseq_runs import PLUGIN, TEST_PAIRS, ccl, run, train
from image_runs import PREFIX, T5, WIDTH, config, write_t5

from ccl_fairseq.data.augment.cipher import find_views
from ccl_fairseq.models.vl_t5 import VLT5Model

transformers = pytest.importorskip("transformers")


class TaskWithImageWidth(TranslationTask):
    feature_files = SimpleNamespace(width=WIDTH)


def build_vl_t5_and_batch(data, kind=TranslationTask, args=None, **flags):
    task, args = kind.setup_task(config(data, TranslationConfig)), args or argparse.Namespace(dropout=0.1, **flags)
    model = VLT5Model.build_model(args, task).eval()
    task.load_dataset("test")
    return model, task, task.dataset("test").collater(list(task.dataset("test"))[:6]), args


def random_image_inputs(sentences, regions=3):
    torch.manual_seed(0)
    features, boxes = torch.randn(sentences, regions, WIDTH), torch.rand(sentences, regions, 4)
    return {"regions": features, "boxes": boxes, "region_padding": torch.zeros(sentences, regions, dtype=torch.bool)}


@torch.no_grad()
def assert_equal_to_transformers(name, data, sources, targets, prefix):
    """Compare the subwords, the logits and the greedy output with those of transformers' T5."""
    model, task, batch, args = build_vl_t5_and_batch(data, t5_model=str(name))
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(name).eval()
    rebuilt = build_vl_t5_and_batch(data, args=args)[0]
    rebuilt.load_state_dict(model.state_dict())
    logits = rebuilt(**batch["net_input"])[0].roll(-1, -1)
    search = SimpleNamespace(beam=1, max_len_b=20, min_len=0)
    outputs = task.build_generator([model], search).generate([model], batch)
    for row, index in enumerate(batch["id"].tolist()):
        inputs = tokenizer(f"{prefix} {sources[index]}", text_target=targets[index], return_tensors="pt")
        expected = theirs(**inputs).logits[0]
        torch.testing.assert_close(logits[row, : len(expected)], expected, atol=2e-4, rtol=0)
        del inputs["labels"]
        greedy = theirs.generate(**inputs, max_new_tokens=20, num_beams=1, suppress_tokens=[0])[0, 1:]
        assert ((outputs[row][0]["tokens"][:20] - 1) % theirs.config.vocab_size).tolist() == greedy.tolist()


@pytest.mark.parametrize("settings", [{}, {"tie_word_embeddings": False, "feed_forward_proj": "gated-gelu"}], ids=str)
def test_without_regions_vl_t5_equals_t5(illustrated, t5, tmp_path, settings):
    texts = ((illustrated / f"test.{lang}").read_text().splitlines() for lang in ("en", "xx"))
    assert_equal_to_transformers(write_t5(tmp_path, illustrated, **settings), t5[1], *texts, PREFIX)


def test_without_regions_vl_t5_equals_the_real_t5_small(tmp_path):
    texts = {
        "en": ["Two dogs are playing in the snow.", "A girl.", "A man in a red shirt sells fruit at a market."],
        "de": ["Zwei Hunde spielen im Schnee.", "Ein Mädchen.", "Ein Mann im roten Hemd verkauft Obst."],
    }
    for lang, lines in texts.items():
        (tmp_path / f"text.{lang}").write_text("\n".join(lines), encoding="utf-8")
    splits = [word for split in ("--train", "--valid", "--test") for word in (split, tmp_path / "text")]
    ccl(
        "prepare",
        "text",
        *splits,
        "-s",
        "en",
        "-t",
        "de",
        "--tokenizer",
        "google-t5/t5-small",
        "--out",
        tmp_path / "bin",
    )
    assert_equal_to_transformers(
        "google-t5/t5-small", tmp_path / "bin", *texts.values(), "translate English to German:"
    )


def test_the_prefix_is_not_enciphered(t5):
    from fairseq.data.data_utils import load_indexed_dataset

    _, task, _, _ = build_vl_t5_and_batch(t5[1], t5_model=str(t5[0]))
    (view,) = find_views(t5[1], "test", "en", "xx")
    sources = (task.dataset("test").src[0], load_indexed_dataset(str(view))[0])
    plain, enciphered = (task.source_dictionary.string(source, "sentencepiece") for source in sources)
    assert plain.startswith(PREFIX) and enciphered.startswith(PREFIX) and plain != enciphered


@torch.no_grad()
def test_cached_decoding_follows_a_reordered_beam(t5):
    model, _, batch, _ = build_vl_t5_and_batch(t5[1], TaskWithImageWidth, t5_model=str(t5[0]))
    source, tokens = batch["net_input"]["src_tokens"], batch["net_input"]["prev_output_tokens"]
    seen, state, order = model.encoder(source, **random_image_inputs(6)), {}, torch.tensor([4, 4, 0])
    whole = model.decoder(tokens, seen)[0]
    for end in (1, 2, 3):
        model.decoder(tokens[:, :end], seen, state)
    model.decoder.reorder_incremental_state_scripting(state, order)
    step = model.decoder(tokens[order, :4], model.encoder.reorder_encoder_out(seen, order), state)[0]
    torch.testing.assert_close(step, whole[order, 3:4], atol=1e-4, rtol=0)


@torch.no_grad()
def test_regions_have_no_relative_position_and_padded_ones_no_effect(t5):
    model, task, batch, _ = build_vl_t5_and_batch(t5[1], TaskWithImageWidth, t5_model=str(t5[0]))
    net_input, image = batch["net_input"], random_image_inputs(6)
    expected = model(**net_input, **image)[0]
    further = torch.nn.functional.pad(net_input["src_tokens"], (0, 9), value=task.source_dictionary.pad())
    padded = {name: torch.cat([value, torch.ones_like(value)], 1) for name, value in image.items()}
    torch.testing.assert_close(model(**{**net_input, "src_tokens": further}, **padded)[0], expected, atol=1e-4, rtol=0)
    assert not torch.allclose(model(**net_input)[0], expected, atol=1e-2)


def test_a_checkpoint_in_the_authors_layout_loads_its_weights(t5, tmp_path):
    visual = build_vl_t5_and_batch(t5[1], TaskWithImageWidth, t5_model=str(t5[0]))[
        0
    ].encoder.visual_embedding.state_dict()
    theirs = transformers.T5ForConditionalGeneration.from_pretrained(t5[0])
    theirs.resize_token_embeddings(theirs.config.vocab_size + 72, mean_resizing=False)
    visual["obj_order_embedding.weight"] = theirs.shared.weight
    weights = {
        **theirs.state_dict(),
        **{f"vis_encoder.visual_embedding.{name}": value for name, value in visual.items()},
    }
    torch.save({f"module.{name}": value for name, value in weights.items()}, tmp_path / "BEST.pth")
    model, task, _, _ = build_vl_t5_and_batch(
        t5[1], TaskWithImageWidth, t5_model=str(t5[0]), vl_t5_checkpoint=str(tmp_path / "BEST.pth")
    )
    loaded = model.encoder.visual_embedding.state_dict()
    assert len(task.target_dictionary) == theirs.config.vocab_size
    assert torch.equal(loaded["feat_embedding.0.weight"], visual["feat_embedding.0.weight"])
    assert torch.equal(loaded["obj_order_embedding.weight"][:3], theirs.shared.weight[[-1, -2, -3]])
    assert torch.equal(model.decoder.output_projection.weight[1:], theirs.shared.weight[:-1])


def test_data_in_other_subwords_is_refused(data, t5):
    with pytest.raises(SystemExit, match="prepare it with --tokenizer"):
        build_vl_t5_and_batch(data, t5_model=str(t5[0]))


def test_a_checkpoint_needs_no_other_file_and_joins_an_ensemble(t5, tmp_path):
    start = shutil.copytree(t5[0], tmp_path / "t5")
    train(t5[1], tmp_path, "--max-update", 2, "--ccl-duration", 9, "--t5-model", start, model=T5).ok()
    shutil.rmtree(start)
    flags = [
        "--user-dir",
        PLUGIN,
        "--path",
        f"{tmp_path}/checkpoint_last.pt:{tmp_path}/checkpoint_best.pt",
        "--max-len-b",
        3,
    ]
    assert run("generate", t5[1], *flags).ok().log.count("\nD-") == TEST_PAIRS
