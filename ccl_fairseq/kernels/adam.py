"""fairseq's Adam in one pass over the parameters. Its state, and so a checkpoint, stays as fairseq has it."""

import math
from collections import defaultdict
from functools import partial
from typing import Any

import torch
from fairseq.optim.adam import Adam
from torch import Tensor
from torch.optim.adamw import adamw


def fuse_adam(optimizer: Any) -> None:
    """Give a fairseq optimiser torch's fused step, if it is fairseq's Adam. Any other is left alone."""
    inner = getattr(getattr(optimizer, "fp32_optimizer", optimizer), "_optimizer", None)
    if type(inner) is Adam and "step" not in vars(inner):
        vars(inner)["step"] = partial(_step_with_fused_adam, inner)


@torch.no_grad()
def _step_with_fused_adam(adam: Any, closure: Any = None) -> Any:
    stepped = [(group, [each for each in group["params"] if each.grad is not None]) for group in adam.param_groups]
    if closure or not all(
        not group["amsgrad"] and all(_can_fuse(each, adam) for each in own) for group, own in stepped
    ):
        with torch.enable_grad():
            return Adam.step(adam, closure)
    for group, parameters in stepped:
        by_age = defaultdict(list)
        for parameter in parameters:
            by_age[adam.state[parameter]["step"]].append(parameter)
            adam.state[parameter]["step"] += 1
        for age, same in by_age.items():
            beta1, beta2 = group["betas"]
            moments = ([adam.state[each][key] for each in same] for key in ("exp_avg", "exp_avg_sq"))
            ages = list(torch.full((len(same),), age, dtype=torch.float32, device=same[0].device))
            # fairseq adds its epsilon before the bias correction, and torch after it.
            epsilon = group["eps"] / math.sqrt(1 - beta2 ** (age + 1))
            options = {"beta1": beta1, "beta2": beta2, "lr": group["lr"], "weight_decay": group["weight_decay"]}
            grads = [each.grad for each in same]
            adamw(same, grads, *moments, [], ages, fused=True, amsgrad=False, maximize=False, eps=epsilon, **options)  # type: ignore[call-arg, misc, arg-type]
    return None


def _can_fuse(parameter: Tensor, adam: Any) -> bool:
    """Return whether the parameter, its gradient and its moments, which fairseq's first step makes, are dense fp32."""
    state, wanted = adam.state.get(parameter, {}), (torch.float32, torch.strided, parameter.device)
    tensors: list[Any] = [parameter, parameter.grad, state.get("exp_avg"), state.get("exp_avg_sq")]
    return "exp_avg" in state and all(
        (each.dtype, each.layout, each.device) == wanted and each.is_contiguous() for each in tensors
    )
