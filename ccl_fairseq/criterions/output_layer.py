"""A fairseq model's output layer: whether it can be fused with the loss, and what it gives if not."""

from typing import Any

import torch
from fairseq.data.data_utils import numpy_seed
from fairseq.models import BaseFairseqModel
from torch import Tensor, nn

from ..core.probe import probing
from ..kernels.patching import fuses_unless


def output_head(model: nn.Module) -> Any:
    return getattr(getattr(model, "decoder", None), "output_projection", None)


def log_probabilities(model: Any, net_output: Any) -> Tensor:
    """Return the model's log-probabilities [sentences, positions, types], differentiable for the plain loss."""
    adaptive = getattr(getattr(model, "decoder", None), "adaptive_softmax", None)
    if adaptive is None:
        return model.get_normalized_probs(net_output, log_probs=True)
    # fairseq builds an adaptive softmax's whole distribution in place, which cannot be differentiated.
    features = adaptive.dropout_module(net_output[0].flatten(0, 1))
    frequent, priors = adaptive.head(features).float().log_softmax(-1).tensor_split([adaptive.cutoff[0]], -1)
    rare = [tail(features).float().log_softmax(-1) + priors[:, [index]] for index, tail in enumerate(adaptive.tail)]
    return torch.cat([frequent, *rare], -1).unflatten(0, net_output[0].shape[:2])


def can_fuse(model: nn.Module, sample: dict[str, Any]) -> bool:
    """Try the model once, and return whether the fused loss can replace its output layer. Log which loss runs."""
    # Ranks do not all come here at the same moment, so stay clear of DDP's forward.
    bare = next(module for module in model.modules() if isinstance(module, BaseFairseqModel))
    return fuses_unless(_why_loss_cannot_be_fused(bare, sample))


def _why_loss_cannot_be_fused(model: BaseFairseqModel, sample: dict[str, Any]) -> str | None:
    head = output_head(model)
    if type(head) is not nn.Linear:
        return "the decoder's output_projection is not an nn.Linear"

    # One sentence shows what becomes of the head's output as well as a whole batch would.
    sentences = len(sample["target"])
    net_input = {
        name: value[:1] if isinstance(value, Tensor) and value.shape[:1] == (sentences,) else value
        for name, value in sample["net_input"].items()
    }
    seen: list[tuple[Tensor, Tensor]] = []
    with (
        probing(model, seed=0, dropout=False),
        numpy_seed(0),
        head.register_forward_hook(lambda _, __, logits: seen.append((logits, logits.float().log_softmax(-1)))),
    ):
        output = model(**net_input)
        log_probs = model.get_normalized_probs(output, log_probs=True).float()
    if len(seen) != 1 or output[0] is not seen[0][0] or output[0].shape[:-1] != sample["target"][:1].shape:
        return "the model's logits are not what its output projection returns"
    if log_probs.shape != output[0].shape or not torch.allclose(log_probs, seen[0][1], atol=1e-4, equal_nan=True):
        return "the model's probabilities are not the softmax of its logits"
    return None
