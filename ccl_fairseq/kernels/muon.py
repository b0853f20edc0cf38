"""Muon (Jordan et al., 2024) for a model's matrices, and AdamW for the rest, in one optimiser.

torch's own Muon takes one matrix at a time and always works in bf16, which most processors have to emulate.
"""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from .products import is_faster_in

MOMENTUM = 0.95
# Five rounds of this polynomial bring every singular value near 1.
_ROUNDS, (_A, _B, _C) = 5, (3.4445, -4.775, 2.0315)
# Times the root of a matrix's longer side, it gives a step of AdamW's usual size, so both take one rate.
_AS_ADAM = 0.2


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
    """Return matrices [count, rows, columns], with rows <= columns, with their singular values brought near 1."""
    dtype = torch.bfloat16 if is_faster_in(torch.bfloat16, matrices.device) else matrices.dtype
    result = (matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)).to(dtype)
    for _ in range(_ROUNDS):
        gram = result @ result.mT
        result = torch.baddbmm(result, torch.baddbmm(gram, gram, gram, beta=_B, alpha=_C), result, beta=_A)
    return result.to(matrices.dtype)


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
                (by_shape[tuple(sorted(parameter.shape))] if parameter in self._matrices else others).append(parameter)
            for matrices in by_shape.values():
                self._apply_muon_update(matrices, group["lr"], group["weight_decay"])
            self._apply_adamw_update(others, group)
        return loss

    def _apply_muon_update(self, matrices: list[Any], lr: float, weight_decay: float) -> None:
        grads, momenta = [each.grad for each in matrices], self._get_or_create_state(matrices, "momentum")
        torch._foreach_lerp_(momenta, grads, 1 - MOMENTUM)
        ahead = torch._foreach_lerp(grads, momenta, MOMENTUM)  # Nesterov's
        is_tall = [len(each) > len(each.T) for each in matrices]
        wide = [each.T if tall else each for each, tall in zip(ahead, is_tall, strict=True)]
        steps = orthogonalised(torch.stack(wide))
        upright = [each.T if tall else each for each, tall in zip(steps, is_tall, strict=True)]
        torch._foreach_mul_(matrices, 1 - lr * weight_decay)
        torch._foreach_add_(matrices, upright, alpha=-lr * _AS_ADAM * steps.shape[2] ** 0.5)

    def _apply_adamw_update(self, others: list[Any], group: dict[str, Any]) -> None:
        for each in others:  # a loaded count stays where it was saved
            self.state[each]["step"] = self.state[each].get("step", torch.zeros(())).to(each.device)
        # The fused step walks through memory, and the fused loss may hand back a transposed gradient.
        grads = [each.grad.contiguous() for each in others]
        moments = (self._get_or_create_state(others, key) for key in ("exp_avg", "exp_avg_sq"))
        options = {key: group[key] for key in ("lr", "eps", "weight_decay")} | {"amsgrad": False, "maximize": False}
        betas = dict(zip(("beta1", "beta2"), group["betas"], strict=True))
        adamw(others, grads, *moments, [], self._get_or_create_state(others, "step"), fused=True, **betas, **options)  # type: ignore[call-arg, misc, arg-type]

    def _get_or_create_state(self, parameters: list[Tensor], key: str) -> list[Tensor]:
        for each in parameters:
            if key not in self.state[each]:
                self.state[each][key] = torch.zeros_like(each)
        return [self.state[each][key] for each in parameters]
