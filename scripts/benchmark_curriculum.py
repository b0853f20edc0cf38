"""What the curriculum (table, probe, weights, history) adds to one epoch of Transformer-Tiny.

Two runs differ by more than that from noise alone, so the curriculum's calls are timed inside one run.
"""

import argparse
from pathlib import Path

from measure import TINY, measure_training


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared folder, such as examples/multi30k/prepare.sh writes")
    parser.add_argument("--threads", type=int, default=1)
    args = parser.parse_args()

    flags = f"{TINY} --task ccl_translation --criterion ccl_rdrop --ccl-duration 100000 --max-epoch 1"
    run = measure_training(args.data, flags, args.threads)
    training = sum(run.update_seconds) - run.curriculum_seconds
    print(f"{len(run.update_seconds)} updates: {training:.1f} s. The curriculum: {run.curriculum_seconds:.1f} s.")
    print(f"It adds {run.curriculum_seconds / training:.2%}.")


if __name__ == "__main__":
    main()
