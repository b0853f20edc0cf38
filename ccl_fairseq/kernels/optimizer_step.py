"""fairseq's optimiser step with one call for all parameters, where it has a loop. Its saved state stays as it is."""

from functools import partial
from typing import Any

import torch
from fairseq.optim.adam import Adam
from fairseq.optim.fp16_optimizer import FP16Optimizer
from torch import Tensor

from .muon import Muon, fused_adamw


def speed_up_optimizer(optimizer: Any) -> None:
    """Replace the loops of a fairseq optimiser that holds Adam or Muon. Any other is left alone."""
    wide = getattr(optimizer, "fp32_optimizer", optimizer)
    inner = getattr(wide, "_optimizer", None)
    if type(inner) not in (Adam, Muon) or any(hasattr(each, "expert") for each in wide.params):
        return
    vars(wide).update(clip_grad_norm=partial(_clip_gradients, wide), multiply_grads=partial(_multiply_gradients, wide))
    if type(inner) is Adam and all(each.dtype is torch.float32 and each.is_contiguous() for each in wide.params):
        vars(inner)["step"] = partial(_step_with_fused_adam, inner)
    if type(optimizer) is FP16Optimizer and not optimizer.has_flat_params:
        vars(optimizer).update(
            _sync_fp16_grads_to_fp32=partial(_copy_gradients_to_masters, optimizer),
            _sync_fp32_params_to_fp16=partial(_copy_masters_to_model, optimizer),
            zero_grad=partial(_zero_gradients, optimizer),
        )


def _gradients(optimizer: Any) -> list[Tensor]:
    return [grad for each in optimizer.params if (grad := each.grad) is not None]


def _multiply_gradients(optimizer: Any, factor: Any) -> None:
    if grads := _gradients(optimizer):
        torch._foreach_mul_(grads, factor.to(grads[0].device) if isinstance(factor, Tensor) else factor)


def _clip_gradients(optimizer: Any, max_norm: float, aggregate_norm_fn: Any = None) -> Tensor:
    if aggregate_norm_fn or not (grads := _gradients(optimizer)):
        return type(optimizer).clip_grad_norm(optimizer, max_norm, aggregate_norm_fn)
    norm = torch.stack(torch._foreach_norm(grads, 2, torch.float32)).norm()
    if max_norm > 0:
        torch._foreach_mul_(grads, (max_norm / (norm + 1e-6)).clamp_(max=1))
    return norm


def _copy_gradients_to_masters(optimizer: Any) -> None:
    if optimizer._needs_sync:
        grads = [torch.zeros_like(each) if each.grad is None else each.grad for each in optimizer.fp16_params]
        torch._foreach_copy_(_gradients(optimizer), grads)
    optimizer._needs_sync = False


@torch.no_grad()
def _copy_masters_to_model(optimizer: Any) -> None:
    torch._foreach_copy_(optimizer.fp16_params, optimizer.fp32_params)


def _zero_gradients(optimizer: Any) -> None:
    for each in optimizer.fp16_params:
        each.grad = None
    optimizer._needs_sync = True  # which overwrites the masters' gradients, so they need no zeros
    if optimizer.scaler is not None:
        optimizer._multiply_factor = 1.0 / float(optimizer.scaler.loss_scale)


@torch.no_grad()
def _step_with_fused_adam(adam: Any, closure: Any = None) -> Any:
    stepped = [(group, [each for each in group["params"] if each.grad is not None]) for group in adam.param_groups]
    # fairseq's first step makes the moments.
    if closure or any(group["amsgrad"] or not all(map(adam.state.get, own)) for group, own in stepped):
        with torch.enable_grad():
            return Adam.step(adam, closure)
    for group, parameters in stepped:
        fused_adamw(parameters, adam.state, group, corrects_epsilon=True)
    return None
