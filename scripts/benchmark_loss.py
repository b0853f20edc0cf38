"""The loss alone, from hidden states to their gradients and the projection's, as ratios to the first arm."""

import argparse
import math
import statistics
import time
from collections.abc import Callable
from importlib.util import find_spec

import torch
from measure import clock, in_fresh_process, peak_megabytes
from torch import Tensor
from torch.nn.functional import linear

from ccl_fairseq.core.loss import DIVERGENCES, Objective, plain_loss
from ccl_fairseq.kernels.fused_loss import CPU_CHUNK_TOKENS, fused_loss
from ccl_fairseq.kernels.products import add_product, wide_product, zeros_for_products
from ccl_fairseq.kernels.row_work import native

# Tokens, types and width.
SHAPES = {
    "tiny": (4096, 10_000, 128),
    "iwslt": (4096, 10_000, 512),
    "smollm2": (2048, 49_152, 576),
    "nllb": (1280, 256_000, 1024),  # about the most tokens that the plain loss can take in 16 GB
    "llama3": (8192, 128_000, 4096),
}
ARMS = {
    "plain": "the formula in plain PyTorch",
    "auto": "the fused loss",
    "torch": "the fused loss with --ccl-kernel torch",
    "triton": "the fused loss with --ccl-kernel triton",
    "products": "the fused loss's matrix products alone, on a CPU",
    "liger": "Liger's fused cross-entropy of both views, with no CL loss, on a GPU",
}
OBJECTIVE = Objective(alpha=5, smoothing=0.1)


@torch.no_grad()
def products_alone(hidden: Tensor, weight: Tensor) -> None:
    grad_weight = zeros_for_products(weight, weight.shape[1], len(weight)) if weight.requires_grad else None
    for rows in hidden.flatten(0, 1).split(2 * CPU_CHUNK_TOKENS):
        logits = wide_product(rows, weight.T)
        wide_product(logits, weight)
        if grad_weight is not None:
            add_product(grad_weight, rows.T, logits)
        del logits


def make_step(arm: str, hidden: Tensor, weight: Tensor, target: Tensor, objective: Objective) -> Callable[[], object]:
    weights = torch.rand(target.shape, device=target.device)
    if arm == "products":
        return lambda: products_alone(hidden, weight)
    if arm == "plain":
        return lambda: plain_loss(linear(hidden, weight), target, weights, objective).total.backward()
    if arm == "liger":
        from liger_kernel.transformers import LigerFusedLinearCrossEntropyLoss

        liger = LigerFusedLinearCrossEntropyLoss(label_smoothing=objective.smoothing, reduction="sum")
        return lambda: liger(weight, hidden.flatten(0, 1), target.repeat(len(hidden))).backward()
    return lambda: fused_loss(hidden, weight, None, target, weights, objective, kernel=arm).total.backward()


def measure(arm: str, args: argparse.Namespace) -> tuple[float, float]:
    """Return an arm's median seconds after one call to warm up, and the megabytes that it added to the peak."""
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    tokens, types, width = args.sizes or SHAPES[args.shape]
    options = {"device": args.device, "dtype": getattr(torch, args.dtype)}
    hidden = torch.randn(args.views, tokens, width, **options).requires_grad_()
    weight = torch.randn(types, width, **options).div_(width**0.5).requires_grad_(not args.frozen)
    target = torch.randint(types, (tokens,), device=args.device)
    step = make_step(arm, hidden, weight, target, OBJECTIVE._replace(divergence=args.divergence))
    native.library()  # so that compiling is not timed
    # One thread's processor time leaves out what other jobs take.
    now = time.process_time if (args.device, args.threads) == ("cpu", 1) else clock
    before, seconds = peak_megabytes(args.device), []
    for _ in range(1 + args.repeats):
        hidden.grad = weight.grad = None
        start = now()
        step()
        seconds.append(now() - start)
    return statistics.median(seconds[1:] or seconds), peak_megabytes(args.device) - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="; ".join(map(": ".join, ARMS.items())))
    parser.add_argument("--shape", choices=SHAPES, default="tiny")
    parser.add_argument("--sizes", type=int, nargs=3, metavar=("TOKENS", "TYPES", "WIDTH"), help="another shape")
    parser.add_argument("--arms", nargs="+", choices=ARMS, default=["plain", "auto", "torch", "products"])
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtype", choices=("float32", "bfloat16", "float16"), default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=5, help="calls after the first; 0 times the first itself")
    parser.add_argument("--views", type=int, choices=(1, 2), default=2)
    parser.add_argument("--divergence", choices=DIVERGENCES, default="kl")
    parser.add_argument("--frozen", action="store_true", help="the projection needs no gradient, as under LoRA")
    args, results = parser.parse_args(), {}

    print("| Arm | Seconds | Relative speed | Added MB | Relative memory |\n|---|---|---|---|---|")
    for arm in args.arms:
        if arm == "liger" and find_spec("liger_kernel") is None:
            print("| liger | not run: pip install liger-kernel | | | |")
            continue
        try:
            seconds, megabytes = in_fresh_process(measure, arm, args)
        except torch.cuda.OutOfMemoryError:
            print(f"| {arm} | out of memory | | | |")
            continue
        results[arm] = seconds, megabytes
        first_seconds, first_megabytes = results.get(args.arms[0], (math.nan, math.nan))
        speed, memory = first_seconds / seconds, megabytes / max(first_megabytes, 1)
        print(f"| {arm} | {seconds:.3g} | {speed:.2f} | {megabytes:,.0f} | {memory:.3f} |", flush=True)


if __name__ == "__main__":
    main()
