"""The captured step against fairseq's updates, through stock fairseq-train.

On a GPU it times them and the start-up. With --count it counts, on a CPU, what an update would ask of a GPU: the
operations outside the graph, and the waits. With --shapes it reports the shapes and the padding of one epoch.
"""

import argparse
import os
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any
from unittest.mock import patch

import measure
import numpy as np
import torch
from benchmark_update import ARMS, MODELS
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

# fairseq is at its fastest under --fp16, which flattens the master weights.
PRECISIONS = {"fairseq-rdrop": "fp16", "single-view": "fp16", "captured": "bf16"}
# The model, the arm that the captured step is compared with, and how many times as fast it is meant to be.
COMPARISONS = [("iwslt", "fairseq-rdrop", 5), ("iwslt", "single-view", 2), ("tiny", "fairseq-rdrop", 10)]
READS = {"item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__float__", "__int__", "__index__"}


def train_here(data: Path, flags: str, device: str, precision: str) -> measure.Measurement:
    """Train in this process, and fail if a step that should be captured was not: the run's own log is silenced."""
    with patch.object(measure, "in_fresh_process", lambda function, *args: function(*args)):
        run = measure.measure_training(data, flags, 1, device, precision)
    from ccl_fairseq.tasks.captured import warn_once

    if warn_once.cache_info().currsize or torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError(f"The step was not captured. fairseq-train logs why, with these flags: {flags}")
    return run


def time_arm(data: Path, model: str, arm: str, updates: int) -> tuple[float, float, float]:
    """Return the median seconds of an update, the seconds that the run took beyond its updates, and its peak MB."""
    flags = f"{MODELS[model]} {ARMS[arm]} --max-update {updates}" + " --fp16-init-scale 4" * (arm != "captured")
    with tempfile.TemporaryDirectory() as cache, patch.dict(os.environ, TORCHINDUCTOR_CACHE_DIR=cache):  # a cold start
        start = time.perf_counter()
        run = measure.in_fresh_process(train_here, data, flags, "cuda", PRECISIONS[arm])
        whole = time.perf_counter() - start
    seconds = statistics.median(run.update_seconds[updates // 2 :])
    return seconds, whole - seconds * len(run.update_seconds), run.peak_megabytes


def print_times(data: Path, updates: int) -> None:
    """Print each row as soon as it is known, in the columns of check_gpu.py."""
    print(f"On {measure.hardware('cuda')}:\n\n| Arm | Seconds | Relative speed | Peak MB | Relative memory |")
    print("|---" * 5 + "|")
    captured = {}
    for model, arm, target in COMPARISONS:
        if model not in captured:
            captured[model] = time_arm(data, model, "captured", updates)
            print(f"| {model}: start-up, with capturing (target: under 60) | {captured[model][1]:.0f} | | | |")
        (ours, _, our_peak), (theirs, _, peak) = captured[model], time_arm(data, model, arm, updates)
        figures = f"{ours:.4f} against {theirs:.4f} | {theirs / ours:.2f} | {our_peak:,.0f} | {our_peak / peak:.2f}"
        print(f"| {model}: captured against {arm} (target: {target}) | {figures} |")


def mark(values: Any) -> Any:
    """Mark tensors as a GPU's. So is whatever is computed from them."""
    tree_map_only(torch.Tensor, lambda tensor: setattr(tensor, "on_device", True), values)
    return values


def is_marked(values: Any) -> bool:
    return any(getattr(each, "on_device", False) for each in tree_leaves(values))


class Operations(TorchDispatchMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if is_marked((args, kwargs)) and not func.is_view:
            self._counts["operations"] += 1
        return mark(result) if is_marked((args, kwargs)) else result


class Waits(TorchFunctionMode):
    def __init__(self, counts: Counter[str]) -> None:
        super().__init__()
        self._counts = counts

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if kwargs and kwargs.get("non_blocking"):  # a copy to the device
            self._counts["operations"] += 1
            return mark(result)
        if not is_marked((args, kwargs)):
            return result
        self._counts["waits"] += func.__name__ in READS
        return torch.from_numpy(result.numpy()) if func.__name__ == "cpu" else mark(result)


class UncountedGraph(torch.autograd.Function):
    """Stands for the graph: nothing in its forward or backward pass is counted."""

    @staticmethod
    def forward(ctx: Any, run: Any, *parameters: torch.Tensor) -> Any:
        with _disable_current_modes(), torch.enable_grad():
            losses = run()
            ctx.grads = torch.autograd.grad(losses.total, parameters, allow_unused=True)
        ctx.mark_non_differentiable(*losses[1:4])
        ctx.set_materialize_grads(False)
        return losses.total.detach(), *losses[1:4]

    @staticmethod
    def backward(ctx: Any, *_: Any) -> Any:
        return None, *vars(ctx).pop("grads")


def count_arm(data: Path, flags: str) -> Counter[str]:
    """Count the operations and waits of a run's third update. Call it in a fresh process."""
    from fairseq.trainer import Trainer

    from ccl_fairseq.core.loss import TokenLosses

    counts: Counter[str] = Counter()
    train_step = Trainer.train_step

    def counted_step(trainer: Any, samples: Any) -> Any:
        if trainer.get_num_updates() != 2:
            return train_step(trainer, samples)
        inner = trainer.optimizer.optimizer
        mark([samples, list(trainer.model.parameters()), inner.param_groups, list(inner.state.values())])
        with Operations(counts), Waits(counts):
            return train_step(trainer, samples)

    def compiled(function: Any, **_: Any) -> Any:
        def graph(model: Any, *args: Any) -> TokenLosses:
            return TokenLosses._make([*UncountedGraph.apply(lambda: function(model, *args), *model.parameters()), None])

        return graph

    with patch.object(Trainer, "train_step", counted_step), patch.object(torch, "compile", compiled):
        train_here(data, f"{flags} --max-update 4", "cpu", "bf16")
    return counts


def print_counts(data: Path, model: str, arms: list[str], flags: str) -> None:
    print("| Arm | Operations outside a graph | Waits |\n|---|---|---|")
    # The counts depend neither on the model's width nor on the batch's size.
    small = "--encoder-embed-dim 32 --decoder-embed-dim 32 --encoder-ffn-embed-dim 32 --decoder-ffn-embed-dim 32"
    for arm in arms:
        all_flags = f"{MODELS[model]} {ARMS[arm]} {small} --max-tokens 256 {flags}"
        counts = measure.in_fresh_process(count_arm, data, all_flags)
        print(f"| {arm} | {counts['operations']:,} | {counts['waits']} |")


def epoch_shapes(data: Path, max_tokens: int) -> tuple[int, float, float]:
    """Return an epoch's number of shapes, their share of padding, and that of fairseq's own batches."""
    from fairseq.tasks.translation import TranslationConfig, TranslationTask

    from ccl_fairseq.kernels.captured.shapes import Shapes

    task = TranslationTask.setup_task(
        TranslationConfig(data=str(data), dataset_impl="mmap", required_seq_len_multiple=1)
    )
    task.load_dataset("train")
    pairs = task.dataset("train")
    batches = task.get_batch_iterator(pairs, max_tokens, required_batch_size_multiple=8).frozen_batches
    lengths = [np.array([pairs.src_sizes[ids], pairs.tgt_sizes[ids]], np.int64) for ids in batches]
    shapes, tokens = Shapes(lengths), sum(each.sum() for each in lengths)
    widths = np.array([shapes.fit(each)[1] for each in lengths])
    theirs = sum(each.max(1).sum() * each.shape[1] for each in lengths)
    return len(np.unique(widths, axis=0)), 1 - tokens / (shapes.rows * widths.sum()), 1 - tokens / theirs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared folder of text")
    parser.add_argument("--updates", type=int, default=200, help="of each arm; the later half is timed")
    parser.add_argument("--count", choices=MODELS, help="count this model's operations and waits")
    parser.add_argument("--arms", nargs="+", choices=PRECISIONS, default=list(PRECISIONS), help="for --count")
    parser.add_argument("--flags", default="", help="for --count, further flags of fairseq-train")
    parser.add_argument("--shapes", type=int, metavar="MAX_TOKENS", help="report an epoch's shapes at this size")
    args = parser.parse_args()
    if args.count:
        print_counts(args.data, args.count, args.arms, args.flags)
    elif args.shapes:
        print("{} shapes, {:.1%} padding; fairseq's batches have {:.1%}".format(*epoch_shapes(args.data, args.shapes)))
    elif torch.cuda.is_available():
        print_times(args.data, args.updates)
    else:
        parser.error("this torch sees no GPU to time; give --count or --shapes")


if __name__ == "__main__":
    main()
