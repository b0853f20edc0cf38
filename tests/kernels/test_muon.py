import copy

import pytest
import torch
from torch import nn

from ccl_fairseq.kernels import products
from ccl_fairseq.kernels.muon import Muon, hidden_matrices, orthogonalised


def toy_model():
    torch.manual_seed(0)
    layers = {"embed": nn.Embedding(9, 8), "up": nn.Linear(8, 16), "down": nn.Linear(16, 8), "same": nn.Linear(8, 8)}
    return nn.ModuleDict({**layers, "idle": nn.Linear(8, 8), "output_projection": nn.Linear(8, 9)})


@pytest.mark.skipif(not hasattr(torch.optim, "Muon"), reason="torch has Muon from 2.9 on")
def test_muon_equals_torchs_muon_and_adamw():
    start = toy_model()
    ours, theirs = copy.deepcopy(start), copy.deepcopy(start)
    matrices = hidden_matrices(theirs)
    assert list(map(id, matrices)) == [id(theirs[name].weight) for name in ("up", "down", "same", "idle")]
    others, options = set(theirs.parameters()) - set(matrices), {"lr": 0.01, "weight_decay": 0.5}
    optimizers = [
        Muon(ours.parameters(), hidden_matrices(ours), **options),
        torch.optim.Muon(matrices, adjust_lr_fn="match_rms_adamw", **options),
        torch.optim.AdamW(list(others), betas=(0.9, 0.98), **options),
    ]
    for _ in range(4):
        for (name, one), other in zip(ours.named_parameters(), theirs.parameters(), strict=True):
            one.grad = None if name.startswith("idle") else torch.randn_like(one)
            other.grad = copy.deepcopy(one.grad)
        for optimizer in optimizers:
            optimizer.step()
    for before, one, other in zip(start.parameters(), ours.parameters(), theirs.parameters(), strict=True):
        assert (one - other).norm() <= (1e-4 if other in others else 0.05) * (
            other - before
        ).norm()  # theirs is in bf16


def test_a_saved_state_that_counts_its_steps_in_tensors_goes_on_alike():
    results = []
    for as_tensor in (False, True):
        model = toy_model()
        optimizer = Muon(model.parameters(), hidden_matrices(model), lr=0.01)
        for _ in range(3):
            for each in model.parameters():
                each.grad = torch.randn_like(each)
            optimizer.step()
            saved = copy.deepcopy(optimizer.state_dict())
            for state in saved["state"].values():
                state.update({"step": torch.tensor(float(state["step"]))} if as_tensor and "step" in state else {})
            optimizer.load_state_dict(saved)
        results.append(list(model.parameters()))
    torch.testing.assert_close(*results, rtol=0, atol=0)


def test_a_layer_that_is_tied_to_an_embedding_is_left_to_adam():
    model = nn.Sequential(nn.Embedding(9, 8), nn.Linear(8, 9))
    model[1].weight = model[0].weight
    assert hidden_matrices(model) == []


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (33, 7), (32, 64), (128, 128), (130, 65)])
def test_orthogonalising_in_c_is_as_near_to_fp64_as_torch(shape, dtype, monkeypatch):
    if products.library(dtype) is None:
        pytest.skip("needs a processor that gains by it, and a C compiler")
    monkeypatch.setattr(products, "is_faster_in", lambda *_: dtype is torch.bfloat16)
    torch.manual_seed(0)
    matrices, results = torch.randn(5, *shape) * torch.tensor([0, 1e-6, 1, 1, 1e3])[:, None, None], []
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        results.append(orthogonalised(matrices.clone()))
    monkeypatch.setattr(products, "library", lambda _: None)
    by_torch = orthogonalised(matrices)
    monkeypatch.setattr(products, "is_faster_in", lambda *_: False)
    exact = orthogonalised(matrices.double())
    assert torch.equal(*results)
    assert (results[0] - exact).norm() < max(
        2 * (by_torch - exact).norm(), 3 * torch.finfo(dtype).eps * exact.norm() + 1e-5
    )
