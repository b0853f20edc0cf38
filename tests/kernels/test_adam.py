import copy
from argparse import Namespace

import pytest
import torch
from fairseq.optim.adam import Adam, FairseqAdam

from ccl_fairseq.kernels.adam import fuse_adam


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_fused_adam_equals_fairseqs_adam(device, monkeypatch):
    torch.manual_seed(0)
    start, results, stock_steps = [torch.randn(shape, device=device) for shape in ((7, 5), (3,), (4,))], [], []
    options = Namespace(lr=[0.1], adam_betas="(0.9, 0.98)", adam_eps=0.01, weight_decay=0.1, fp16_adam_stats=False)
    options.use_old_adam = True
    for fused in (False, True):
        parameters = [torch.nn.Parameter(each) for each in copy.deepcopy(start)]
        optimizer = FairseqAdam(options, parameters)
        if fused:
            monkeypatch.setattr(Adam, "step", lambda *args, step=Adam.step: stock_steps.append(1) or step(*args))
            fuse_adam(optimizer)
        for update in range(6):
            optimizer.zero_grad()
            sum(each.sin().sum() for each in parameters[: 2 if update == 2 else 3]).backward()  # one falls behind
            optimizer.step()
        results.append((parameters, optimizer.state_dict()))
    torch.testing.assert_close(*results)
    assert len(stock_steps) == 1
