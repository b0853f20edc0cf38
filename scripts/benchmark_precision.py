"""fairseq-train on a CPU, with the same flags, and then the run's validation BLEU.

Under --bf16 a processor without bf16 emulates one that has it: the same factors, sums in fp32, and results in bf16.
"""

import statistics
from pathlib import Path

from fairseq import options
from fairseq.dataclass.utils import convert_namespace_to_omegaconf
from fairseq_cli.train import main as train
from measure import as_with_bf16

from ccl_fairseq.core.history import read_validations


def main() -> None:
    args = options.parse_args_and_arch(options.get_training_parser())
    with as_with_bf16():
        train(convert_namespace_to_omegaconf(args))
    rows = read_validations(Path(args.save_dir))
    bleu = statistics.mean(sorted(row["valid_bleu"] for row in rows)[-5:])
    print(f"Validation BLEU, the mean of the best five: {bleu:.2f}. The last NLL: {rows[-1]['valid_nll_loss']}.")


if __name__ == "__main__":
    main()
