"""Random arguments for the loss, and its value by the specification in fp64."""

import torch
from hypothesis import strategies as st
from torch.nn.functional import linear

from ccl_fairseq.core.loss import Objective, plain_loss

objectives = st.builds(
    Objective,
    st.sampled_from([0, 0.001, 0.9, 5]),
    st.sampled_from([0, 0.1, 0.3]),
    st.sampled_from(["kl", "js", "simcut"]),
)


def inputs(tokens=9, width=5, types=13, *, views=2, seed=0, scale=1.0, dtype=torch.float64, device="cpu"):
    """Return random hidden states, a weight, a bias, targets and sentence weights."""
    generator = torch.Generator().manual_seed(seed)
    shapes = ((views, tokens, width), (types, width), (types,))
    leaves = [(scale * torch.randn(shape, generator=generator)).to(device, dtype).requires_grad_() for shape in shapes]
    target = torch.randint(types, (tokens,), generator=generator)
    return *leaves, target.to(device), 1.7 * torch.rand(tokens, generator=generator).to(device)


def reference(hidden, weight, bias, target, weights, objective):
    """Return the plain loss of `fused_loss`'s arguments, in fp64."""
    logits = linear(hidden.double(), weight.double(), None if bias is None else bias.double())
    return plain_loss(logits, target, weights, objective)
