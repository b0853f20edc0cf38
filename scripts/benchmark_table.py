"""The curriculum's own cost on a large corpus, with no model: its table, on several CPU ranks and synthetic scores."""

import argparse
import tempfile
import time

import torch
import torch.distributed as dist
from measure import peak_megabytes
from torch import Tensor
from torch.multiprocessing.spawn import spawn

from ccl_fairseq.core.curriculum import Curriculum
from ccl_fairseq.core.loss import SentenceLosses
from ccl_fairseq.core.plan import Plan
from ccl_fairseq.kernels.cpu import FastSorter

BATCH, BATCHES = 256, 1000


def record(curriculum: Curriculum, ids: Tensor) -> None:
    scores = torch.rand(len(ids))
    curriculum.record(ids, SentenceLosses(scores, scores, torch.ones_like(ids)))


def run_rank(rank: int, args: argparse.Namespace, folder: str) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=rank, world_size=args.ranks)
    before = peak_megabytes("cpu")
    plan = Plan("linear", 100, normalize=args.normalize)
    curriculum = Curriculum(plan, args.sentences, group=dist.group.WORLD, sorter=FastSorter())
    for start in range(rank * 10**5, args.sentences, args.ranks * 10**5):
        record(curriculum, torch.arange(start, min(start + 10**5, args.sentences)))

    # The ranks may outnumber the cores, so a rank's own work is counted in processor time.
    begun = time.process_time()
    for ids in torch.randint(args.sentences, (BATCHES, BATCH)):
        curriculum.weights(ids, 0)
        record(curriculum, ids)
    batch = (time.process_time() - begun) / BATCHES
    dist.barrier()
    begun, begun_by_clock = time.process_time(), time.perf_counter()
    reading = curriculum.update(50, None)
    own = time.process_time() - begun
    dist.barrier()
    by_clock, megabytes = time.perf_counter() - begun_by_clock, peak_megabytes("cpu") - before
    if rank == 0:
        print("| Sentences | Ranks | A batch, ms | An update: a rank's s | By the clock, s | A rank's peak MB |")
        print("|---|---|---|---|---|---|")
        times = f"{1000 * batch:.2f} | {own:.2f} | {by_clock:.2f}"
        print(f"| {reading.scored:,} | {args.ranks} | {times} | {megabytes:,.0f} |")
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sentences", type=int, default=100_000_000)
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--normalize", choices=("max", "rank"), default="rank")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        spawn(run_rank, (args, folder), args.ranks)


if __name__ == "__main__":
    main()
