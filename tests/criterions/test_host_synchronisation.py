"""Off the CPU, nothing of ours in an update makes the host wait for the device."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch
from fairseq import utils
from toy_models import DICTIONARY, assert_same_step, make_batch, make_criterion, make_model, step, with_plan

from ccl_fairseq.core.curriculum import Curriculum
from ccl_fairseq.core.plan import Plan
from ccl_fairseq.criterions import CCLCipherDAugCriterion, CCLRDropCriterion, ConsistencyCriterionConfig
from ccl_fairseq.criterions.base import CCLFrameMaskCriterion, FrameMaskConfig
from ccl_fairseq.criterions.net_inputs import CCL_KEY, CIPHER_KEY

TASK = SimpleNamespace(
    source_dictionary=DICTIONARY,
    target_dictionary=DICTIONARY,
    with_cipher_views=True,
    cfg=SimpleNamespace(required_seq_len_multiple=1, left_pad_source=True),
)


class Model(torch.nn.Module):
    """A model that never waits for the device, as fairseq's Transformer does to ask whether a batch has padding."""

    def __init__(self):
        super().__init__()
        self.embed, self.decoder = torch.nn.Embedding(len(DICTIONARY), 8), torch.nn.Module()
        self.decoder.output_projection = torch.nn.Linear(8, len(DICTIONARY))

    def forward(self, src_tokens, prev_output_tokens, **_):
        source = src_tokens.float().flatten(1).mean(1)[:, None, None]
        return (self.decoder.output_projection(self.embed(prev_output_tokens) + source),)

    def get_normalized_probs(self, output, log_probs):
        return output[0].log_softmax(-1)


@contextmanager
def waiting_fails(device):
    """Make it an error to wait for the device. On the meta device, whose tensors have no values, it always is."""
    if device == "cuda":
        torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        if device == "cuda":
            torch.cuda.set_sync_debug_mode("default")


@pytest.mark.parametrize("kind", [CCLRDropCriterion, CCLCipherDAugCriterion, CCLFrameMaskCriterion])
@pytest.mark.parametrize(
    ("device", "kernel"),
    [("meta", "auto"), *(pytest.param("cuda", kernel, marks=pytest.mark.gpu) for kernel in ("auto", "torch"))],
)
@pytest.mark.parametrize("fused", [True, False])
def test_the_criterion_and_the_table_never_wait_for_the_device(kind, device, kernel, fused):
    config = FrameMaskConfig if kind is CCLFrameMaskCriterion else ConsistencyCriterionConfig
    criterion = kind(config(sentence_avg=False, report_accuracy=True, ccl_kernel=kernel), TASK)
    criterion._fused, criterion._has_trained = fused, True  # a run's first batch is checked, and does wait
    batch, model = make_batch(), Model().to(device)
    source = batch["net_input"]
    batch[CIPHER_KEY] = source["src_tokens"][:, None].expand(-1, 2, -1)
    if kind is CCLFrameMaskCriterion:
        source["src_tokens"] = torch.randn(*source["src_tokens"].shape, 3)
    del batch[CCL_KEY]
    batch = utils.apply_to_sample(lambda tensor: tensor.to(device), batch)
    curriculum = Curriculum(Plan("linear", 9, difficulty="nll", reduction="mean"), 8, device=torch.device(device))

    with waiting_fails(device):
        loss, _, log = criterion(model, {**batch, CCL_KEY: curriculum.plan_batch(batch["id"], 0, 5.0)})
        loss.backward()
        curriculum.record(batch["id"], log[CCL_KEY])
    assert model.embed.weight.grad.device.type == device and log[CCL_KEY].cl.shape == (8,)


@pytest.mark.parametrize("plain", [False, True], ids=["fused", "plain"])
def test_masking_the_padding_as_on_a_gpu_equals_dropping_it(plain, monkeypatch):
    criterion = make_criterion(ccl_plain_loss=plain, report_accuracy=True, ignore_prefix_size=1)
    batch = with_plan(make_batch(), weights=torch.linspace(0, 1.7, 8))
    dropped = step(criterion, make_model(), batch)
    monkeypatch.setattr(
        "ccl_fairseq.core.loss.loss_positions", lambda counted: torch.ones_like(counted).nonzero(as_tuple=True)
    )
    masked = step(criterion, make_model(), batch)
    assert_same_step(masked, dropped)
    torch.testing.assert_close(masked.log, dropped.log)
