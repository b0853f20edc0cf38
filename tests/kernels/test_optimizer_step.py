import copy
from argparse import Namespace

import pytest
import torch
from fairseq.optim.adam import Adam, FairseqAdam
from fairseq.optim.fp16_optimizer import FP16Optimizer

from ccl_fairseq.kernels.optimizer_step import speed_up_optimizer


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
            speed_up_optimizer(optimizer)
        for update in range(6):
            optimizer.zero_grad()
            sum(each.sin().sum() for each in parameters[: 2 if update == 2 else 3]).backward()  # one falls behind
            optimizer.step()
        results.append((parameters, optimizer.state_dict()))
    torch.testing.assert_close(*results)
    assert len(stock_steps) == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_master_weights_and_clipping_equal_fairseqs(dtype):
    torch.manual_seed(0)
    start, results = [torch.randn(shape).to(dtype) for shape in ((7, 5), (3,), (4,))], []
    options = Namespace(lr=[0.1], adam_betas="(0.9, 0.98)", adam_eps=0.01, weight_decay=0.1, fp16_adam_stats=False)
    options.use_old_adam = True
    common = Namespace(bf16=dtype is torch.bfloat16, fp16_init_scale=4, fp16_scale_window=2, fp16_scale_tolerance=0)
    common.threshold_loss_scale, common.min_loss_scale = None, 1e-4
    for is_fast in (False, True):
        parameters, norms = [torch.nn.Parameter(each.clone()) for each in start], []
        masters = FP16Optimizer.build_fp32_params(options, parameters, flatten=False)
        cfg = Namespace(optimizer=options, common=common)
        optimizer = FP16Optimizer(cfg, parameters, FairseqAdam(options, masters), masters)
        if is_fast:
            speed_up_optimizer(optimizer)
        for update in range(6):
            optimizer.zero_grad()
            optimizer.backward(sum(each.sin().sum() for each in parameters[: 2 if update == 2 else 3]))
            optimizer.multiply_grads(torch.tensor(0.5) if update % 2 else 0.5)
            norms.append(optimizer.clip_grad_norm(1.0))
            optimizer.step()
        results.append((parameters, masters, norms))
    torch.testing.assert_close(*results)
