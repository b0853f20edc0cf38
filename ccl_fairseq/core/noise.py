"""The noise that a plan asks for within a model: zeroed embeddings, and more or less dropout."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import CCLError
from .batch_plan import BatchPlan
from .views import CutoffView, View

_MOST_DROPOUT = 0.9


def cutoff_rates(plan: BatchPlan, view: View | None) -> Tensor | None:
    """[views, sentences]: the chance of each token's embedding to be zeroed. None if there is no cutoff."""
    in_view = plan.views == 2 and isinstance(view, CutoffView)
    if not plan.cutoff and not in_view:
        return None
    rates = torch.full((plan.views, len(plan.ids)), plan.cutoff, device=plan.ids.device)
    if view is not None and in_view:
        rates[1] += (1 - plan.cutoff) * view.strengths(plan)[:, 0]
    return rates


@contextmanager
def cutting_off(layers: Mapping[nn.Module, Tensor], rates: Tensor) -> Iterator[None]:
    """Within the block, these embedding layers zero tokens at each row's rate. Nothing is rescaled.

    With each layer comes which of its types may be zeroed: not the source's end, nor the decoder's first token.
    """
    calls = 0

    def hook(layer: nn.Module, inputs: Any, embeddings: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        tokens = inputs[0]
        zeroed = (torch.rand(tokens.shape, device=tokens.device) < rates[:, None]) & layers[layer][tokens]
        return embeddings * ~zeroed[..., None]

    with ExitStack() as stack:
        for layer in layers:
            stack.enter_context(layer.register_forward_hook(hook))
        yield
    if not calls:
        raise CCLError("Cutoff zeroes embeddings, and the model called no embedding layer, as when it is compiled.")


@contextmanager
def scaled_dropout(modules: Iterable[Any], scale: float) -> Iterator[None]:
    """Of modules whose rate is their `p`. The block must hold the backward pass too, which may draw the masks again."""
    rates = {module: module.p for module in modules} if scale != 1 else {}
    try:
        for module, rate in rates.items():
            module.p = min(rate * scale, max(rate, _MOST_DROPOUT))
        yield
    finally:
        for module, rate in rates.items():
            module.p = rate
