import pytest
import torch
from torch import nn

from ccl_fairseq.core.probe import probing


@pytest.fixture
def mixed_mode_model():
    model = nn.Sequential(nn.Linear(4, 32), nn.BatchNorm1d(32), nn.Dropout(0.5)).eval()
    model[0].train()
    return model


def test_dropout_is_on_with_the_same_seed_every_time(mixed_mode_model):
    def probe():
        with probing(mixed_mode_model, seed=3):
            return torch.stack([mixed_mode_model(torch.ones(2, 4)) for _ in range(2)])

    first = probe()
    torch.rand(1)
    assert not torch.equal(*first) and torch.equal(first, probe()) and not first.requires_grad


def test_probing_restores_the_modes_and_the_seed_after_an_error(mixed_mode_model):
    stream = torch.get_rng_state()
    with pytest.raises(ZeroDivisionError), probing(mixed_mode_model, seed=3):
        mixed_mode_model(torch.rand(8, 4))
        raise ZeroDivisionError
    assert torch.equal(stream, torch.get_rng_state()) and mixed_mode_model[1].running_mean.count_nonzero() == 0
    assert [module.training for module in mixed_mode_model.modules()] == [False, True, False, False]
