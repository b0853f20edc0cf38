"""Misalign a seeded share of a corpus, run `ccl clean` on it, and report precision and recall.

Flags that this script does not know go to `ccl clean`. With --share 0 it shows what is found in the corpus as it is.
"""

import argparse
import csv
import itertools
import random
import resource
import subprocess
import sys
from collections import Counter
from pathlib import Path

from ccl_fairseq.data.pairs import read_pairs
from ccl_fairseq.files import write_text_atomically

PARTS = 10


def misalign(targets: list[str], share: float, seed: int) -> list[str]:
    """Each chosen line gets the target of the next chosen one, in a random order."""
    chosen = random.Random(seed).sample(range(len(targets)), round(share * len(targets)))
    donors = dict(zip(chosen, chosen[1:] + chosen[:1], strict=True))
    return [targets[donors.get(row, row)] for row in range(len(targets))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus")
    parser.add_argument("-s", required=True, dest="source_lang")
    parser.add_argument("-t", required=True, dest="target_lang")
    parser.add_argument("--out", required=True, type=Path, help="a folder; the same command resumes in it")
    parser.add_argument("--share", type=float, default=0.1, help="of the pairs, to misalign")
    parser.add_argument("--draw", type=int, default=1, help="the seed that chooses them")
    parser.add_argument("--pairs", type=int, help="use only so many, from the start")
    args, flags = parser.parse_known_args()

    langs = (args.source_lang, args.target_lang)
    pairs = list(itertools.islice(read_pairs(args.corpus, [langs]), args.pairs))
    targets = misalign([pair.target for pair in pairs], args.share, args.draw)
    spoiled = {row for row, pair in enumerate(pairs) if pair.target != targets[row]}
    args.out.mkdir(parents=True, exist_ok=True)
    for lang, side in zip(langs, ([pair.source for pair in pairs], targets), strict=True):
        write_text_atomically(args.out / f"given.{lang}", "".join(f"{text}\n" for text in side))
    command = ["clean", args.out / "given", "-s", langs[0], "-t", langs[1], "--out", args.out / "clean", *flags]
    if status := subprocess.run([sys.executable, "-m", "ccl_fairseq", *map(str, command)], check=False).returncode:
        raise SystemExit(status)

    with (args.out / "clean.removed.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, dialect="excel-tab")
        found = {int(row["line"]) - 1 for row in rows if row["reason"] == "misaligned"}
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(f"\n{len(found):,} of {len(pairs):,} pairs called misaligned, in {usage.ru_utime + usage.ru_stime:.0f} CPU s")
    by_part = Counter(row * PARTS // len(pairs) for row in found)
    print("In each tenth of the file:", *(by_part[part] for part in range(PARTS)))
    if spoiled:
        hits = len(found & spoiled)
        precision = f"{hits / len(found):.3f}" if found else "undefined"
        print(f"{hits:,} of the {len(spoiled):,} spoiled: precision {precision}, recall {hits / len(spoiled):.3f}")


if __name__ == "__main__":
    main()
