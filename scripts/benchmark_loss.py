"""The fused loss against the plain one, forward and backward, from hidden states to gradients."""

import argparse
import multiprocessing
import resource
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

import torch
from torch.nn.functional import linear

from ccl_fairseq.core.fused_loss import fused_loss
from ccl_fairseq.core.loss import Objective, plain_loss


def measure(fused: bool, args: argparse.Namespace) -> tuple[float, float]:
    """Median seconds, and the megabytes by which the loss raised the process's peak."""
    torch.set_num_threads(args.threads)
    torch.manual_seed(0)
    hidden = torch.randn(2, args.tokens, args.width, requires_grad=True)
    weight = torch.randn(args.types, args.width).div_(args.width**0.5).requires_grad_()
    rest = (torch.randint(args.types, (args.tokens,)), torch.rand(args.tokens), Objective(alpha=2.5))
    before, seconds = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, []
    for _ in range(args.repeats):
        hidden.grad = weight.grad = None
        start = time.perf_counter()
        (
            fused_loss(hidden, weight, None, *rest) if fused else plain_loss(linear(hidden, weight), *rest)
        ).total.backward()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds), (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} The default shape is SmolLM2-135M's.")
    for name, default in {"tokens": 2048, "types": 49152, "width": 576, "threads": 1, "repeats": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    args, results = parser.parse_args(), {}
    for name in ("plain", "fused"):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            results[name] = pool.submit(measure, name == "fused", args).result()
        print(f"{name}: {results[name][0]:.2f} s, {results[name][1]:,.0f} MB")
    plain, fused = results.values()
    print(f"The fused loss is {plain[0] / fused[0]:.2f} times faster, in {fused[1] / plain[1]:.3f} of the memory.")


if __name__ == "__main__":
    main()
