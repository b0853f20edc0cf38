"""The share of a machine that a command may use, as a container or a cluster sets it."""

import os

# By these, fairseq and transformers take a process for one rank of a larger job.
RANK_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "TORCHELASTIC_RUN_ID")


def count_cores(for_threads: bool = True) -> int:
    """Return how many cores the affinity and a container's CPU quota allow, and for threads OMP_NUM_THREADS too."""
    from loky import cpu_count  # here, so that --help does without it

    allowed = os.environ.get("OMP_NUM_THREADS", "") if for_threads else ""
    return min(cores := cpu_count(), (int(allowed) if allowed.isdecimal() else 0) or cores)


def forget_variables(*names: str) -> None:
    """Remove these variables from the environment of this process and of those that it starts."""
    for name in names:
        os.environ.pop(name, None)
