"""Turning a fairseq batch into a view's `Source`, and the view's result into a second `net_input`."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from ..core.batch_plan import BatchPlan
from ..core.inputs import changed_speech, changing_embeddings, cutoff_rates, cutting_off, stacked
from ..core.views import CutoffView, Source, View
from ..errors import CCLError, exit_on_error

# The hook puts a BatchPlan into the sample under this key, and takes SentenceLosses out of the logging output.
CCL_KEY = "ccl"
# Where a batch keeps its ciphertexts and mirrored images: outside net_input, all of which goes to the encoder.
CIPHER_KEY, FLIPPED_KEY = "cipher", "flipped"
# Under --ccl-capture the hook adds a function that runs the model and the loss as one graph.
CAPTURED_KEY = "ccl_captured"

NetInput = dict[str, Any]


def plan_of(sample: dict[str, Any]) -> BatchPlan:
    """Return the plan that the sample carries, or else an unweighted one."""
    if isinstance(plan := sample.get(CCL_KEY), BatchPlan):
        return plan
    some = next(value for value in sample["net_input"].values() if isinstance(value, Tensor))
    return BatchPlan.unweighted(sample["id"] if "id" in sample else torch.arange(len(some), device=some.device))


@exit_on_error()
def two_inputs(view: View, sample: dict[str, Any], task: Any) -> tuple[NetInput, NetInput]:
    """Return the `net_input` of each view. A view of embeddings has the same twice, and acts in `noise_inside`."""
    plain, plan = sample["net_input"], plan_of(sample)
    second = {**plain, **sample.get(FLIPPED_KEY, {})}
    if view.acts_on is None:
        return plain, second
    values = plain["src_tokens"]
    if values.is_floating_point() != (view.acts_on == "frames"):
        source, remedy = ("speech", "ccl_framemask") if values.is_floating_point() else ("text", "ccl_rdrop")
        raise CCLError(
            f"{type(view).__name__} acts on {view.acts_on}, and this task's source is {source}; "
            f"use --criterion {remedy}, or another --ccl-view."
        )
    if view.acts_on == "ciphertexts":
        return _with_ciphertext(view, plan, sample, task)
    if view.acts_on == "frames":
        values = changed_speech(view, plan, values, plain["src_lengths"])
    elif view.acts_on == "tokens":
        values = view.changed(_make_source_for_view(view, plan, values, values, task.source_dictionary))
    return plain, {**second, "src_tokens": values}


@contextmanager
def noise_inside(model: Any, view: View, plan: BatchPlan, task: Any, rows: Tensor) -> Iterator[None]:
    """Apply a view of embeddings and any cutoff while the block runs the model. `rows` are those of `stack_views`."""

    def change(values: Tensor, tokens: Tensor) -> Tensor:
        return view.changed(_make_source_for_view(view, plan, values, tokens, task.source_dictionary))

    with ExitStack() as stack:
        if plan.views == 2 and view.acts_on == "embeddings" and not isinstance(view, CutoffView):
            embedding = getattr(getattr(model, "encoder", None), "embed_tokens", None)
            if not isinstance(embedding, nn.Module):
                raise CCLError(f"{type(view).__name__} acts on embeddings, and the model has no encoder.embed_tokens.")
            stack.enter_context(changing_embeddings(embedding, rows[1], change))
        if (rates := cutoff_rates(plan, view)) is not None:
            layers = {
                layer: ordinary_types(getattr(task, f"{side}_dictionary"), rates.device)[0]
                for side, layer in token_embeddings(model).items()
            }
            stack.enter_context(cutting_off(layers, rates.flatten()[rows.flatten().argsort()]))
        yield


def token_embeddings(model: Any) -> dict[str, nn.Module]:
    """Return the model's embedding layers under "source" and "target", where it has them."""
    stacks = {"source": getattr(model, "encoder", None), "target": getattr(model, "decoder", None)}
    layers = {side: getattr(stack, "embed_tokens", None) for side, stack in stacks.items()}
    return {side: layer for side, layer in layers.items() if isinstance(layer, nn.Embedding)}


def stack_views(first: NetInput, second: NetInput | None, by_length: bool) -> tuple[NetInput, Tensor]:
    """Return the views as one batch, and the row of each [view, sentence] in it.

    One above the other, they draw the masks of fairseq's R-Drop. An RNN needs its rows sorted by length.
    """
    both = first if second is None else stacked(first, second)
    tensors = {name: value for name, value in both.items() if isinstance(value, Tensor) and value.dim()}
    some = next(iter(tensors.values()))
    rows = torch.arange(len(some), device=some.device)
    if by_length:
        order = tensors["src_lengths"].argsort(descending=True, stable=True)
        tensors, rows = {name: value[order] for name, value in tensors.items()}, order.argsort()
    return {**both, **tensors}, rows.view(1 if second is None else 2, -1)


def _make_source_for_view(view: View, plan: BatchPlan, values: Tensor, tokens: Tensor, dictionary: Any) -> Source:
    is_ordinary, ordinary = ordinary_types(dictionary, tokens.device)
    draw = int(torch.randint(2**31, ()))  # fairseq seeds this stream at each update, and a probe at each batch
    return Source(values, is_ordinary[tokens], view.strengths(plan), plan.ids, ordinary, (draw,))


def ordinary_types(dictionary: Any, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the dictionary's types that are not special, as a mask and as ids."""
    special = (dictionary.bos(), dictionary.pad(), dictionary.eos(), dictionary.unk())
    used = len(dictionary)
    while dictionary[used - 1].startswith("madeupword"):  # they only round the dictionary's size up
        used -= 1
    return _find_ordinary_types(special, used, len(dictionary), device)


@functools.cache
def _find_ordinary_types(special: tuple[int, ...], used: int, size: int, device: torch.device) -> tuple[Tensor, Tensor]:
    is_ordinary = torch.arange(size) < used
    is_ordinary[list(special)] = False
    return is_ordinary.to(device), is_ordinary.nonzero()[:, 0]


def _with_ciphertext(view: View, plan: BatchPlan, sample: dict[str, Any], task: Any) -> tuple[NetInput, NetInput]:
    """Return the plain input, and the one with an enciphered source and any mirrored image, at one width."""
    plain, every_key, padding = sample["net_input"], sample[CIPHER_KEY], task.source_dictionary.pad()
    tokens = view.changed(Source(every_key, every_key != padding, view.strengths(plan), plan.ids))[:, 0]
    lengths = (tokens != padding).sum(1)
    # Asking a GPU for the longest would make the host wait for it.
    width = max(plain["src_tokens"].shape[1], int(lengths.max()) if lengths.is_cpu else tokens.shape[1])
    width += -width % task.cfg.required_seq_len_multiple

    def fit(tokens: Tensor) -> Tensor:
        """Add padding on the source's side, or take away what only another key needed."""
        extra = width - tokens.shape[1]
        return pad(tokens, (extra, 0) if task.cfg.left_pad_source else (0, extra), value=padding)

    other = {"src_tokens": fit(tokens), "src_lengths": lengths, **sample.get(FLIPPED_KEY, {})}
    return {**plain, "src_tokens": fit(plain["src_tokens"])}, {**plain, **other}
