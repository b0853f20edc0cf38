"""What bf16 does to a trained model's CL losses, to their gradient and to the order of the sentences.

The two views of the validation set's decoder outputs come from the model in fp32, under dropout. The reference is the
plain loss of those in fp32.
"""

import argparse
from collections.abc import Callable
from typing import NamedTuple

import torch
from fairseq import checkpoint_utils
from fairseq.modules import FairseqDropout
from measure import as_with_bf16
from scipy.stats import spearmanr
from torch import Tensor

import ccl_fairseq.tasks  # noqa: F401
from ccl_fairseq.core.loss import Objective, TokenLosses, plain_loss
from ccl_fairseq.kernels.fused_loss import fused_loss

Loss = Callable[[Tensor, Tensor, Tensor], TokenLosses]
OBJECTIVE = Objective(alpha=5, smoothing=0.1)


class Outputs(NamedTuple):
    hidden: Tensor  # [2, tokens, width]
    weight: Tensor
    target: Tensor
    sentence: Tensor  # of each token


def plain(hidden: Tensor, weight: Tensor, target: Tensor) -> TokenLosses:
    logits = (hidden.float() @ weight.float().T).to(hidden.dtype)
    return plain_loss(logits, target, torch.ones(len(target)), OBJECTIVE)


def fused(hidden: Tensor, weight: Tensor, target: Tensor) -> TokenLosses:
    return fused_loss(hidden, weight, None, target, torch.ones(len(target)), OBJECTIVE)


def fused_and_rounded(hidden: Tensor, weight: Tensor, target: Tensor) -> TokenLosses:
    with as_with_bf16():
        return fused(hidden, weight, target)


def decoder_outputs(checkpoint: str, dropout: float) -> Outputs:
    (model,), _, task = checkpoint_utils.load_model_ensemble_and_task([checkpoint])
    for module in model.modules():
        if isinstance(module, FairseqDropout) and module.p:
            module.p = dropout
    task.load_dataset("valid")
    dataset = task.dataset("valid")
    batch = dataset.collater([dataset[index] for index in range(len(dataset))])
    counted = batch["target"] != task.target_dictionary.pad()
    torch.manual_seed(0)
    with torch.no_grad():
        views = torch.stack([model.train()(**batch["net_input"], features_only=True)[0][counted] for _ in range(2)])
    return Outputs(
        views, model.decoder.output_projection.weight.data, batch["target"][counted], counted.nonzero()[:, 0]
    )


def measure(loss: Loss, dtype: torch.dtype, outputs: Outputs) -> tuple[Tensor, Tensor]:
    """Return each sentence's CL loss, and the gradient of the decoder's outputs."""
    cl, gradients = [], []
    for hidden, target in zip(outputs.hidden.to(dtype).split(2048, 1), outputs.target.split(2048), strict=True):
        losses = loss(hidden.requires_grad_(), outputs.weight.to(dtype), target)
        cl.append(losses.cl)
        gradients.append(torch.autograd.grad(losses.total, hidden)[0].float())
    return torch.bincount(outputs.sentence, torch.cat(cl)), torch.cat(gradients, 1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("--dropout", type=float, nargs="+", default=[0.2, 0.0001], help="a low one gives a faint view")
    args = parser.parse_args()
    arms = {"Fused, fp32 sums kept": fused, "Fused, sums rounded": fused_and_rounded, "Plain": plain}
    print(
        "| Dropout | CL loss a token | Loss in bf16 | Error of the mean CL loss | Of the gradient | Rank correlation |"
    )
    print("|---|---|---|---|---|---|")
    for dropout in args.dropout:
        outputs = decoder_outputs(args.checkpoint, dropout)
        exact_cl, exact_gradient = measure(plain, torch.float32, outputs)
        for name, loss in arms.items():
            cl, gradient = measure(loss, torch.bfloat16, outputs)
            gradient_error = (gradient - exact_gradient).norm() / exact_gradient.norm()
            errors = f"{cl.sum() / exact_cl.sum() - 1:+.2%} | {gradient_error:.2%}"
            order = spearmanr(cl, exact_cl).statistic
            print(f"| {dropout} | {exact_cl.sum() / len(outputs.target):.2g} | {name} | {errors} | {order:.5f} |")


if __name__ == "__main__":
    main()
