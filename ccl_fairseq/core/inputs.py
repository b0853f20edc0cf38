"""Applying a batch's view and noise to a model's inputs, embeddings and dropout, under any host."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..errors import CCLError
from .batch_plan import BatchPlan
from .views import CutoffView, Source, View

# A wav2vec 2.0 frame. Zeroing single samples would change next to nothing.
SAMPLES_A_FRAME = 320
_MOST_DROPOUT = 0.9


def stacked(first: Mapping[str, Any], second: Mapping[str, Any]) -> dict[str, Any]:
    """Join both views' inputs into one batch, the first above the second."""
    return {
        name: torch.cat([value, second[name]]) if isinstance(value, Tensor) and value.dim() else value
        for name, value in first.items()
    }


def changed_speech(view: View, plan: BatchPlan, speech: Tensor, lengths: Tensor) -> Tensor:
    """Return the second view of features [clips, frames, width], or of waveforms [clips, samples] cut into frames."""
    is_waveform, size = speech.dim() == 2, speech.shape[1]
    frames = speech
    if is_waveform:
        whole = max(1, size // SAMPLES_A_FRAME) * SAMPLES_A_FRAME
        frames, lengths = pad(speech, (0, whole - size)).unflatten(1, (-1, SAMPLES_A_FRAME)), lengths // SAMPLES_A_FRAME
    is_real = torch.arange(frames.shape[1], device=speech.device) < lengths.clamp(min=1)[:, None]
    changed = view.changed(Source(frames, is_real, view.strengths(plan), plan.ids))
    return torch.cat([changed.flatten(1)[:, :size], speech[:, whole:]], 1) if is_waveform else changed


@contextmanager
def changing_embeddings(
    embedding: nn.Module, rows: Tensor, change: Callable[[Tensor, Tensor], Tensor]
) -> Iterator[None]:
    """Apply `change` to those `rows` of the source's embeddings, while the block runs the model.

    Only the layer's first call is changed, because a decoder may share it. `change` gets the embeddings, and the tokens
    as that layer saw them: an RNN moves their padding.
    """
    calls = 0

    def hook(_module: nn.Module, inputs: Any, embeddings: Tensor) -> Tensor:
        nonlocal calls
        calls += 1
        return embeddings.index_copy(0, rows, change(embeddings[rows], inputs[0][rows])) if calls == 1 else embeddings

    with embedding.register_forward_hook(hook):
        yield
    if not calls:
        raise CCLError(
            "The view acts on embeddings, and the model did not call its embedding layer, as when it is compiled "
            "or reads speech; use a view of tokens or frames."
        )


def cutoff_rates(plan: BatchPlan, view: View) -> Tensor | None:
    """Return the chance that a token's embedding is zeroed, as [views, sentences], or None if there is no cutoff."""
    in_view = plan.views == 2 and isinstance(view, CutoffView)
    if not plan.cutoff and not in_view:
        return None
    rates = torch.full((plan.views, len(plan.ids)), plan.cutoff, device=plan.ids.device)
    if in_view:
        rates[1] += (1 - plan.cutoff) * view.strengths(plan)[:, 0]
    return rates


@contextmanager
def cutting_off(layers: Mapping[nn.Module, Tensor], rates: Tensor) -> Iterator[None]:
    """Make these embedding layers zero tokens at each row's rate, within the block. Nothing is rescaled.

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
    """Multiply each module's dropout rate `p` within the block, which must hold the backward pass too."""
    rates = {module: module.p for module in modules} if scale != 1 else {}
    try:
        for module, rate in rates.items():
            module.p = min(rate * scale, max(rate, _MOST_DROPOUT))
        yield
    finally:
        for module, rate in rates.items():
            module.p = rate
