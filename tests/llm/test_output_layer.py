"""The fused loss in the place of each kind of output layer, against the model's own logits."""

import pytest
import torch
from llm_runs import CONFIGS, tiny_model, with_lora
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from ccl_fairseq.core.batch_plan import BatchPlan
from ccl_fairseq.core.consistency_loss import ConsistencyLoss
from ccl_fairseq.llm.trainer.output_layer import fused_loss_of

# For each kind, the one whose sizes it shares, and what makes its last step matter.
KINDS = {
    "marian": ("marian", {}),
    "bart": ("marian", {}),
    "mbart": ("marian", {}),
    "m2m_100": ("m2m_100", {}),
    "t5": ("t5", {}),
    "gemma2": ("gemma2", {"final_logit_softcapping": 1.5}),
    "cohere": ("cohere", {"logit_scale": 0.3}),
    "granite": ("llama", {"logits_scaling": 3.0}),
}
ON_THE_HEAD = {"target_modules": ["lm_head"], "lora_dropout": 0.2, "lora_alpha": 3, "init_lora_weights": False}
pytestmark = pytest.mark.filterwarnings("ignore:.*tie_word_embeddings")


@pytest.fixture
def build(monkeypatch):
    """A function that builds a tiny model of one of the `KINDS`."""

    def model_of(kind):
        sizes, settings = KINDS[kind]
        monkeypatch.setitem(CONFIGS, kind, CONFIGS[sizes])
        model = tiny_model(kind, **settings)
        if hasattr(model, "final_logits_bias"):
            model.final_logits_bias.normal_()
        return model

    return model_of


def random_model_inputs(model, views=2):
    ids = torch.randint(5, 261, (3, 4), generator=torch.Generator().manual_seed(0)).repeat(views, 1)
    ids[3:, 1] = 7
    return {"input_ids": ids} | ({"decoder_input_ids": ids} if model.config.is_encoder_decoder else {})


def assert_fused_equals_plain(model, views=2, wrap=lambda model: model, tolerance=1e-5):
    inputs, options = random_model_inputs(model, views), {"label_smoothing": 0.1}
    target = torch.tensor([[5, 6, 7, 8], [9, 10, -100, -100], [-100, 11, 12, 13]])
    plan, results = BatchPlan(torch.arange(3), torch.tensor([0.5, 1, 2]), alpha=3, views=views), []
    fused, wrapped = fused_loss_of(model, inputs, False, "auto", **options), wrap(model.train())
    for loss in (fused, ConsistencyLoss(**options)):
        torch.manual_seed(0)
        model.zero_grad()
        losses = loss.of_model(lambda: wrapped(**inputs, return_dict=True).logits, target, plan)
        (losses.total / 9).backward()
        grads = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
        results.append([losses.total, *losses.sentences[:2], torch.cat(grads)])
    for ours, theirs in zip(*results, strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm().clamp(min=1)


@pytest.mark.parametrize("views", [1, 2])
@pytest.mark.parametrize("lora", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_fused_loss_equals_plain_with_and_without_lora_on_the_head(build, kind, lora, views):
    assert_fused_equals_plain(with_lora(build(kind), **ON_THE_HEAD) if lora else build(kind), views)


def test_fused_loss_equals_plain_for_a_head_in_modules_to_save(build):
    assert_fused_equals_plain(with_lora(build("marian"), target_modules=["q_proj"], modules_to_save=["lm_head"]))


def test_a_heads_own_bias_is_scaled_too(build):
    model = build("cohere")
    model.lm_head.bias = nn.Parameter(torch.randn(261))
    assert_fused_equals_plain(with_lora(model, **ON_THE_HEAD, bias="lora_only"))


@pytest.mark.parametrize("kind", ["marian", "gemma2"])
def test_fused_loss_equals_plain_for_a_bf16_model_with_an_fp32_adapter(build, kind):
    assert_fused_equals_plain(with_lora(build(kind).bfloat16(), **ON_THE_HEAD), tolerance=0.03)


def test_fused_loss_equals_plain_under_ddp_with_find_unused_parameters(build):
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), rank=0, world_size=1)
    try:
        model = with_lora(build("gemma2"), **ON_THE_HEAD)
        assert_fused_equals_plain(model, wrap=lambda each: DistributedDataParallel(each, find_unused_parameters=True))
    finally:
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("settings", [{"use_dora": True}, {"lora_bias": True}], ids=str)
@pytest.mark.filterwarnings("ignore:.*lora_bias")
def test_other_adapters_get_the_plain_loss(build, settings, caplog):
    model = with_lora(build("t5"), target_modules=["lm_head"], **settings)
    assert fused_loss_of(model, random_model_inputs(model), False, "auto") is None
    assert "head is not a bare nn.Linear" in caplog.text


@pytest.mark.parametrize("kind", ["t5", "gemma2", "marian"])
@pytest.mark.parametrize(
    "change",
    [
        lambda logits: 1.01 * logits,
        lambda logits: logits[:, -1],
        lambda logits: logits * nn.Parameter(torch.tensor(1.0)),
    ],
    ids=["scale", "slice", "parameter"],
)
def test_an_undeclared_step_gets_the_plain_loss(build, kind, change, caplog):
    model = build(kind)
    model.lm_head.register_forward_hook(lambda _, __, logits: change(logits))
    assert fused_loss_of(model, random_model_inputs(model), False, "auto") is None
    assert "logits are not what its head returns" in caplog.text and torch.is_grad_enabled()
