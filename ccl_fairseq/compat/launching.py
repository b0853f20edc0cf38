"""Repairs to how fairseq finds its ranks under torchrun, in a Slurm job and in a container."""

import os
from typing import Any

import torch
from fairseq.distributed import utils as distributed_utils

from ..machine import RANK_VARIABLES, count_cores, forget_variables
from .patching import Function, around


@around(distributed_utils, "call_main")
def _start_as_launched(original: Function, cfg: Any, *args: Any, **kwargs: Any) -> None:
    """Join the launcher's ranks if there are any, and else train on this machine as the flags say."""
    options, on_cpu = cfg.distributed_training, cfg.common.cpu or not torch.cuda.is_available()
    if torch.get_num_threads() > (cores := count_cores()):
        torch.set_num_threads(cores)
    if options.distributed_init_method is None and not (options.tpu or options.pipeline_model_parallel):
        if _is_launched_as_rank(options.distributed_world_size):  # on CPUs the forks would divide by zero
            options.distributed_init_method, options.distributed_no_spawn = "env://", True
            options.distributed_world_size = int(os.environ["WORLD_SIZE"])
            options.distributed_rank = rank = int(os.environ["RANK"])
            options.device_id = 0 if on_cpu else int(os.environ.get("LOCAL_RANK", rank)) % torch.cuda.device_count()
        else:
            forget_variables(*RANK_VARIABLES)  # or a container's WORLD_SIZE=1 would leave one GPU of many
            # The forks take any Slurm job for one with a task for each GPU, and wait for ranks that nobody starts.
            if options.distributed_port <= 0 and os.environ.get("SLURM_STEP_NUM_TASKS", "1") == "1":
                forget_variables("SLURM_STEP_NODELIST", "SLURM_JOB_NODELIST")
    if on_cpu and options.distributed_backend == "nccl":  # fairseq's two defaults need GPUs
        options.distributed_backend = "gloo"
    if on_cpu and options.ddp_backend in ("pytorch_ddp", "c10d"):
        options.ddp_backend = "legacy_ddp"
    original(cfg, *args, **kwargs)


def _is_launched_as_rank(world_size: int) -> bool:
    """Return whether torchrun started this process, or both the flags and another launcher ask for several ranks."""
    is_complete = {"MASTER_ADDR", "MASTER_PORT", "WORLD_SIZE", "RANK"} <= os.environ.keys()
    is_one_of_several = is_complete and min(world_size, int(os.environ["WORLD_SIZE"])) > 1
    return torch.distributed.is_torchelastic_launched() or is_one_of_several
