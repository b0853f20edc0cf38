"""Time and peak memory of `ccl prepare text` as the corpus grows.

Each corpus is synthetic: lines of a real one, drawn with replacement, with a number added so that few repeat.
"""

import argparse
import random
import tempfile
from pathlib import Path

from measure import measure_preparation

from ccl_fairseq.data.pairs.corpus import Corpus


def write_corpus(pairs: list[tuple[str, str]], prefix: Path, count: int) -> None:
    rng = random.Random(count)
    with Path(f"{prefix}.a").open("w", encoding="utf-8") as a, Path(f"{prefix}.b").open("w", encoding="utf-8") as b:
        for _ in range(count):
            (source, target), number = rng.choice(pairs), rng.randrange(10**6)
            a.write(f"{source} {number}\n")
            b.write(f"{target} {number}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", help="the real corpus")
    parser.add_argument("source_lang")
    parser.add_argument("target_lang")
    parser.add_argument("--pairs", type=int, nargs="+", default=[200_000, 2_000_000])
    args = parser.parse_args()

    pairs = list(Corpus([args.prefix], (args.source_lang, args.target_lang)).pairs("Reading"))
    print("| Pairs | Seconds | Peak MB |\n|---|---|---|")
    for count in args.pairs:
        with tempfile.TemporaryDirectory() as folder:
            write_corpus(pairs, Path(folder, "train"), count)
            write_corpus(pairs, Path(folder, "valid"), 1_000)
            seconds, megabytes = measure_preparation("text --train train --valid valid -s a -t b", Path(folder))
        print(f"| {count:,} | {seconds:.0f} | {megabytes:,.0f} |", flush=True)


if __name__ == "__main__":
    main()
