"""CCLTrainer with other views, and with the custom view and schedule that the manual shows."""

import pytest
import torch
from fairseq_runs import history
from llm_runs import (
    assert_same_weights,
    logged,
    make_trainer,
    no_dropout,
    substituted,
    tiny_model,
    trained,
    with_lora,
)
from pages import code_blocks

from ccl_fairseq.core import View, register_view
from ccl_fairseq.errors import CCLError
from ccl_fairseq.llm.trainer import two_view_loss as loss

pytestmark = pytest.mark.usefixtures("registries_as_they_were")


@pytest.fixture
def ideas(tmp_path, monkeypatch):
    """Write the manual's plugin, and return the settings that choose its view and schedule."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ideas.py").write_text("\n".join(code_blocks("extending.md", 'python title="ideas.py"')))
    return {"ccl_plugin": "ideas.py", "ccl_view": "blank_words", "ccl_schedule": "ease_in"}


@pytest.mark.parametrize("kind", ["llama", "t5", "marian"])
def test_the_manuals_script_trains_with_its_view_and_its_schedule(kind, ideas):
    parts = make_trainer("run", no_dropout(kind), num_train_epochs=3)
    names = {"model": parts.model, "args": parts.args, "collator": parts.data_collator}
    names |= {"train": parts.train_dataset, "valid": parts.eval_dataset}
    exec(*code_blocks("extending.md", 'python title="train.py"'), names)
    cl = logged(names["trainer"], "cl_loss")
    assert cl[0] == 0 and min(cl[1:]) > 0
    assert history("run")[0]["competence"] == pytest.approx((3 / 7) ** 2)


@pytest.mark.parametrize("measure", ["cl_share", "expansion"])
def test_a_run_with_a_custom_view_schedule_and_measure_resumes_exactly(ideas, measure):
    settings = {**ideas, "ccl_difficulty": measure, "max_steps": 8, "save_strategy": "steps", "save_steps": 4}
    whole = trained("whole", tiny_model(), **settings)
    assert_same_weights(whole, trained("resumed", tiny_model(), resume="whole/checkpoint-4", **settings), 0)
    assert history("whole") == history("resumed")
    if measure == "expansion":
        targets = [sum(label != -100 for label in row["labels"]) for row in whole.train_dataset]
        ratios = [count / (len(row["labels"]) - count) for count, row in zip(targets, whole.train_dataset, strict=True)]
        assert torch.load("whole/checkpoint-4/curriculum.pt")["curriculum"]["fixed"].tolist() == pytest.approx(ratios)


@pytest.mark.parametrize(("kind", "lora"), [("llama", False), ("llama", True), ("t5", False), ("t5", True)])
def test_a_view_of_embeddings_equals_the_same_change_of_tokens(kind, lora, tmp_path):
    models = [with_lora(no_dropout(kind)) if lora else no_dropout(kind) for _ in range(2)]

    def to_sevens(_, source):
        if source.values.dim() == 2:
            return source.values.masked_fill(source.changeable, 7)
        return source.values.where(~source.changeable[..., None], models[1].get_input_embeddings().weight[7])

    for acts_on, model in zip(("tokens", "embeddings"), models, strict=True):
        register_view(acts_on)(type(acts_on, (View,), {"acts_on": acts_on, "change": to_sevens}))
        trained(tmp_path, model, max_steps=2, ccl_view=acts_on, gradient_checkpointing=True)
    assert_same_weights(*models)


def test_frame_masking_reaches_whispers_frames(tmp_path):
    from transformers import WhisperConfig, WhisperForConditionalGeneration, default_data_collator

    sizes = {f"{side}_{key}": 1 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")}
    tokens = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = WhisperConfig(
        vocab_size=9, num_mel_bins=5, d_model=8, max_source_positions=6, init_std=0.5, **sizes, **tokens
    )
    model, seen = WhisperForConditionalGeneration(config), []
    model.get_encoder().conv1.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0] == 0))
    clips = [{"input_features": 1 + torch.rand(5, 12), "labels": [3, 4, 5]} for _ in range(4)]
    keywords = {"data_collator": default_data_collator, "processing_class": None}
    settings = {"train": clips, "valid": None, "max_steps": 1, "keywords": keywords}
    for view in ("substitution", "dropout"):
        with pytest.raises(CCLError, match="use --ccl-view framemask"):
            trained(tmp_path, model, ccl_view=view, **settings)
    trainer = make_trainer(tmp_path, model, ccl_view="framemask", ccl_schedule="off", **settings)
    trainer.train()
    first, second = seen[-1].chunk(2)
    assert not first.any() and torch.equal(second.any(1), second.all(1)) and second.flatten(1).any(1).all()
    assert logged(trainer, "cl_loss")[0] > 0


def test_probes_and_updates_each_draw_other_substitutions():
    example = {"input_ids": [*range(5, 105)], "labels": [-100] * 99 + [7]}
    assert len(substituted(tiny_model(), None, example, 0.3, range(-4, 2)).unique(dim=0)) == 6


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"ccl_view": "cipher"}, "only fairseq's data"),
        ({"ccl_view": "framemask"}, "has no input_features"),
        ({"ccl_view": "dropout", "ccl_strength": 0.1}, "would ignore --ccl-strength"),
        ({"ccl_strength": 0.1, "ccl_substitution_prob": 0.2}, "drop one"),
        ({"ccl_schedule": "ease_in"}, "--ccl-plugin"),
    ],
)
def test_a_view_or_schedule_that_cannot_apply_is_refused(settings, cause, tmp_path):
    with pytest.raises(CCLError, match=cause):
        trained(tmp_path, tiny_model(), **settings)


@pytest.mark.parametrize("kind", ["llama", "t5", "marian"])
def test_simcut_under_stages_cuts_off_both_sides_and_resumes_exactly(kind, tmp_path, monkeypatch):
    settings = {"ccl_recipe": "staged", "ccl_view": "cutoff", "ccl_strength": 0.5, "ccl_divergence": "simcut"}
    settings |= {"ccl_views": "1,2@0.25", "max_steps": 4, "save_strategy": "steps", "save_steps": 2}
    cut_layers, original = set(), loss.cutting_off
    monkeypatch.setattr(loss, "cutting_off", lambda layers, rates: cut_layers.update(layers) or original(layers, rates))
    whole = trained(tmp_path / "whole", no_dropout(kind), **settings)
    stacks = [whole.model] if kind == "llama" else [whole.model.get_encoder(), whole.model.get_decoder()]
    assert cut_layers == {stack.get_input_embeddings() for stack in stacks}
    assert [each > 0 for each in logged(whole, "cl_loss")] == [False, True, True, True]
    resumed = trained(tmp_path / "resumed", no_dropout(kind), resume=tmp_path / "whole/checkpoint-2", **settings)
    assert_same_weights(whole, resumed, 0)


def test_a_part_that_only_fairseq_has_is_refused(tmp_path):
    with pytest.raises(CCLError, match="--ccl-reversed cannot be used here: only fairseq has it"):
        trained(tmp_path, tiny_model(), ccl_reversed=0.5)
