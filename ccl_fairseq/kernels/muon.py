"""Muon (Jordan et al., 2024) for a model's matrices, and AdamW for the rest, in one optimiser.

torch's own Muon takes one matrix at a time and always works in bf16, which most processors have to emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from . import cpu, products

MOMENTUM = 0.95
# Five rounds of this polynomial bring every singular value near 1.
_ROUNDS, (_A, _B, _C) = 5, (3.4445, -4.775, 2.0315)
# Times the root of a matrix's longer side, it gives a step of AdamW's usual size, so both take one rate.
_AS_ADAM = 0.2
_MOST_VALUES_IN_C = 2**18  # of one matrix, which gets one thread there


def hidden_matrices(model: nn.Module) -> list[nn.Parameter]:
    """Return the weights of the linear layers, without the output layer and those tied to an embedding."""
    modules = dict(model.named_modules())
    others = {
        id(module.weight)
        for name, module in modules.items()
        if isinstance(module, nn.Embedding) or (isinstance(module, nn.Linear) and name.endswith("output_projection"))
    }
    weights = (module.weight for module in modules.values() if isinstance(module, nn.Linear))
    return [weight for weight in weights if isinstance(weight, nn.Parameter) and id(weight) not in others]


def orthogonalised(matrices: Tensor) -> Tensor:
    """Return matrices [count, rows, columns] with their singular values brought near 1. It may overwrite them."""
    _, rows, columns = matrices.shape
    dtype = torch.bfloat16 if products.is_faster_in(torch.bfloat16, matrices.device) else matrices.dtype
    is_small = matrices.is_cpu and matrices.dtype is torch.float32 and 0 < rows * columns <= _MOST_VALUES_IN_C
    if library := is_small and products.library(dtype):
        scratch = torch.empty(torch.get_num_threads(), 4 * (rows + 64) * (columns + 64), dtype=dtype)
        cpu.call(library.orthogonalise, matrices, scratch, scratch.shape[1], *matrices.shape, _ROUNDS, _A, _B, _C)
        return matrices
    result = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    for _ in range(_ROUNDS):
        gram = result.mT @ result if rows > columns else result @ result.mT  # the smaller of the two
        factor = torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C)
        result = torch.baddbmm(result, *((result, factor) if rows > columns else (factor, result)), beta=_A)
    return result.to(matrices.dtype)


def fused_adamw(parameters: list[Any], state: Any, group: dict[str, Any], corrects_epsilon: bool = False) -> None:
    """Take AdamW's step, in one call for all parameters that have taken as many steps. `state` is an optimiser's.

    `corrects_epsilon` adds epsilon before the bias correction, as fairseq does.
    """
    by_step = defaultdict(list)
    for each in parameters:
        own = state[each]
        if not own:
            own.update(step=0, exp_avg=torch.zeros_like(each), exp_avg_sq=torch.zeros_like(each))
        own["step"] = int(own["step"]) + 1  # a checkpoint may hold it as a tensor
        by_step[own["step"]].append((each, each.grad.contiguous(), own["exp_avg"], own["exp_avg_sq"]))
    for step, rows in by_step.items():
        steps = [torch.full((), step, dtype=torch.float32, device=rows[0][0].device)] * len(rows)
        beta1, beta2 = group["betas"]
        epsilon = group["eps"] / (1 - beta2**step) ** 0.5 if corrects_epsilon else group["eps"]
        options = {"lr": group["lr"], "weight_decay": group["weight_decay"], "amsgrad": False, "maximize": False}
        torch._fused_adamw_(*zip(*rows, strict=True), [], steps, beta1=beta1, beta2=beta2, eps=epsilon, **options)  # type: ignore[call-overload]


class Muon(torch.optim.Optimizer):
    """An optimiser equal to torch's `Muon(matrices, adjust_lr_fn="match_rms_adamw")` beside `AdamW` for the rest.

    Example:
        >>> model = nn.Linear(4, 3)
        >>> optimizer = Muon(model.parameters(), matrices=hidden_matrices(model), lr=0.01)
        >>> model(torch.ones(4)).sum().backward()
        >>> optimizer.step()
    """

    def __init__(
        self,
        params: Iterable[Tensor],
        matrices: Iterable[Tensor],
        lr: float,
        betas: tuple[float, float] = (0.9, 0.98),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay})
        self._matrices = set(matrices)

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            by_shape: dict[tuple[int, ...], list[Tensor]] = defaultdict(list)
            others: list[Tensor] = []
            for parameter in (each for each in group["params"] if each.grad is not None):
                (by_shape[parameter.shape] if parameter in self._matrices else others).append(parameter)
            for matrices in by_shape.values():
                self._apply_muon_update(matrices, group["lr"], group["weight_decay"])
            fused_adamw(others, self.state, group)
        return loss

    def _apply_muon_update(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        for each in matrices:
            if not self.state[each]:
                self.state[each]["momentum"] = torch.zeros_like(each)
        grads, momenta = [each.grad for each in matrices], [self.state[each]["momentum"] for each in matrices]
        torch._foreach_lerp_(momenta, grads, 1 - MOMENTUM)
        steps = orthogonalised(torch.stack(grads).lerp_(torch.stack(momenta), MOMENTUM))  # Nesterov's
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        torch._foreach_add_(matrices, steps.unbind(), alpha=-lr * _AS_ADAM * max(steps.shape[1:]) ** 0.5)
