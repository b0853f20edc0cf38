"""What swapping, reversing and sampling add to an update: all timed in one run, on the same batches."""

import argparse
import sys
import tempfile
import time
from typing import Any
from unittest.mock import patch

import fairseq  # noqa: F401
from fairseq.trainer import Trainer
from fairseq_cli.train import cli_main

from ccl_fairseq.tasks import CCLTranslationTask

SKIPPED = 5  # updates, in which tables are built and code is compiled


def main() -> None:
    parser = argparse.ArgumentParser(description=f"{__doc__} Other flags go to fairseq-train.", allow_abbrev=False)
    parser.add_argument("data", help="a prepared folder")
    parser.add_argument("--updates", type=int, default=45)
    args, flags = parser.parse_known_args()
    seconds: dict[str, list[float]] = {"staged_sample": [], "train_step": []}

    def timed(owner: type, name: str) -> Any:
        original = getattr(owner, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            started = time.process_time()
            result = original(*args, **kwargs)
            seconds[name].append(time.process_time() - started)
            return result

        return patch.object(owner, name, method)

    own = (
        "--task ccl_translation --criterion ccl_rdrop --ccl-schedule off "
        "--ccl-swapped 0.25 --ccl-reversed 0.5 --ccl-subword-dropout 0.1 "
        "--arch transformer --share-all-embeddings --optimizer adam --lr 1e-3 --max-tokens 1024 --num-workers 0 "
        f"--disable-validation --no-save --log-format none --max-update {args.updates}"
    )
    sizes = ("layers 2", "embed-dim 128", "ffn-embed-dim 256", "attention-heads 4")
    model = " ".join(f"--{stack}-{size}" for stack in ("encoder", "decoder") for size in sizes)
    with tempfile.TemporaryDirectory() as run, timed(CCLTranslationTask, "staged_sample"), timed(Trainer, "train_step"):
        sys.argv = ["fairseq-train", args.data, "--save-dir", run, *f"{own} {model}".split(), *flags]
        cli_main()
    staging, update = (1_000 * sum(each[SKIPPED:]) / len(each[SKIPPED:]) for each in seconds.values())
    print(
        f"An update takes {update:.0f} ms, of which making its batch takes {staging:.1f} ms ({staging / update:.1%})."
    )


if __name__ == "__main__":
    main()
