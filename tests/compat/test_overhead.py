"""The cheaper forms of fairseq's steps still reach every module that needs them."""

from argparse import Namespace

import torch
from fairseq.trainer import Trainer
from torch import nn
from toy_models import make_model

import ccl_fairseq.compat  # noqa: F401


class Frozen(nn.Module):
    updates = None

    def train(self, mode=True):
        return super().train(False)

    def set_num_updates(self, num_updates):
        self.updates = num_updates


def test_modes_and_the_update_count_reach_a_module_that_is_added_later():
    model = make_model().train()
    model.decoder.layers[0].fc1.eval()
    assert all(each.training for each in model.train().modules())
    assert not any(each.training for each in model.eval().modules())
    model.train().set_num_updates(1)
    model.encoder.layers[0].added = added = Frozen()
    model.train().set_num_updates(2)
    assert (added.training, added.updates) == (False, 2)


def test_an_update_on_a_cpu_is_seeded_as_by_fairseq():
    trainer = Namespace(cuda=False, tpu=False, cfg=Namespace(common=Namespace(seed=3)), get_num_updates=lambda: 4)
    draws = [(seed(trainer), torch.rand(3))[1] for seed in (Trainer._set_seed, Trainer._set_seed.__wrapped__)]
    assert torch.equal(*draws)
