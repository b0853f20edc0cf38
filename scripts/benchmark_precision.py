"""Trains the study's small model on a CPU, in fp32 or in bf16, and prints its validation BLEU.

A processor without bf16 emulates one that has it: the same factors, sums in fp32, and results rounded to bf16.
"""

import argparse
import shlex
import statistics
from pathlib import Path

from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli.train import main as train
from measure import as_with_bf16
from study.scales import SCALES

from ccl_fairseq.core.history import read_validations

METHOD = "--task ccl_translation --criterion ccl_rdrop --dropout 0.2 --ccl-alpha 1 --no-epoch-checkpoints --cpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a prepared folder")
    parser.add_argument("save_dir", type=Path)
    args, more = parser.parse_known_args()
    flags = [
        args.data,
        "--save-dir",
        str(args.save_dir),
        *SCALES["multi30k"].train.split(),
        *shlex.split(METHOD),
        *more,
    ]
    with as_with_bf16():
        train(convert_namespace_to_omegaconf(options.parse_args_and_arch(options.get_training_parser(), flags)))
    rows = read_validations(args.save_dir)
    bleu = statistics.mean(sorted(row["valid_bleu"] for row in rows)[-5:])
    print(f"Validation BLEU, the mean of the best five: {bleu:.2f}. The last NLL: {rows[-1]['valid_nll_loss']}.")


if __name__ == "__main__":
    main()
