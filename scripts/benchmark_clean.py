"""Misalign a seeded share of a corpus, run `ccl clean` or the test of --ccl-drop-implausible on it, and score that.

Flags that this script does not know go to `ccl clean`. With --share 0 it shows what is found in the corpus as it is.
"""

import argparse
import csv
import itertools
import random
import resource
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from ccl_fairseq.data.alignment import joined
from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.pairs.corpus import read_pairs
from ccl_fairseq.data.prepared_folder import rows_in_corpus
from ccl_fairseq.files.atomic import write_text_atomically

PARTS = 10


def misalign(targets: list[str], how: str, share: float, seed: int) -> list[str]:
    """Return the targets with a share of them swapped at random, or replaced by the next line's."""
    draw, count = random.Random(seed), round(share * len(targets))
    if how == "swaps":
        chosen = draw.sample(range(len(targets)), count)
        donors = dict(zip(chosen, chosen[1:] + chosen[:1], strict=True))
    elif how == "block":
        start = draw.randrange(len(targets) - count)
        donors = {row: row + 1 for row in range(start, start + count)}
    else:
        donors = {row: row + 1 for row in draw.sample(range(len(targets) - 1), count)}
    return [targets[donors.get(row, row)] for row in range(len(targets))]


def by_ccl_clean(out: Path, langs: tuple[str, str], flags: list[str]) -> tuple[set[int], float]:
    """Return the rows that `ccl clean` calls misaligned, and its processor time in seconds."""
    command = ["clean", out / "given", "-s", langs[0], "-t", langs[1], "--out", out / "clean", "--overwrite", *flags]
    if status := subprocess.run([sys.executable, "-m", "ccl_fairseq", *map(str, command)], check=False).returncode:
        raise SystemExit(status)
    with (out / "clean.removed.tsv").open(encoding="utf-8", newline="") as file:
        rows = csv.DictReader(file, dialect="excel-tab")
        found = {int(row["line"]) - 1 for row in rows if row["reason"] == "misaligned"}
    return found, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def by_words(out: Path, langs: tuple[str, str], subwords: int) -> tuple[set[int], float]:
    """Return the rows that --ccl-drop-implausible leaves out, and its processor time without preparing the text."""
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    from ccl_fairseq.data.text.prepare import prepare_text
    from ccl_fairseq.tasks.translation import Sieve

    folder, options = out / "bin", TextOptions(*langs, subwords, overwrite=True)
    prepare_text(dict.fromkeys(("train", "valid"), out / "given"), folder, options)
    datasets = [MMapIndexedDataset(str(folder / f"train.{'-'.join(langs)}.{lang}")) for lang in langs]
    start = time.process_time()
    kept = Sieve([joined([each[row].numpy()[:-1] for row in range(len(each))]) for each in datasets]).kept
    rows = rows_in_corpus(folder, "train", len(kept))[1]
    return {row for row, is_kept in zip(rows, kept, strict=True) if not is_kept}, time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("corpus")
    parser.add_argument("-s", required=True, dest="source_lang")
    parser.add_argument("-t", required=True, dest="target_lang")
    parser.add_argument("--out", required=True, type=Path, help="a folder for the files")
    parser.add_argument("--share", type=float, default=0.1, help="of the pairs, to misalign")
    parser.add_argument("--how", choices=("swaps", "block", "scattered"), default="swaps", help="the last two shift")
    parser.add_argument("--draw", type=int, default=1, help="the seed that chooses them")
    parser.add_argument("--pairs", type=int, help="use only so many, from the start")
    parser.add_argument("--by-words", type=int, metavar="SUBWORDS", help="use --ccl-drop-implausible's test")
    args, flags = parser.parse_known_args()

    langs = (args.source_lang, args.target_lang)
    pairs = list(itertools.islice(read_pairs(args.corpus, [langs]), args.pairs))
    targets = misalign([pair.target for pair in pairs], args.how, args.share, args.draw)
    spoiled = {row for row, pair in enumerate(pairs) if pair.target != targets[row]}
    args.out.mkdir(parents=True, exist_ok=True)
    for lang, side in zip(langs, ([pair.source for pair in pairs], targets), strict=True):
        write_text_atomically(args.out / f"given.{lang}", "".join(f"{text}\n" for text in side))
    if args.by_words:
        found, seconds = by_words(args.out, langs, args.by_words)
    else:
        found, seconds = by_ccl_clean(args.out, langs, flags)
    print(f"\n{len(found):,} of {len(pairs):,} pairs called misaligned, in {seconds:.0f} CPU s")
    by_part = Counter(row * PARTS // len(pairs) for row in found)
    print("In each tenth of the file:", *(by_part[part] for part in range(PARTS)))
    if spoiled:
        hits = len(found & spoiled)
        precision = f"{hits / len(found):.3f}" if found else "undefined"
        print(f"{hits:,} of the {len(spoiled):,} spoiled: precision {precision}, recall {hits / len(spoiled):.3f}")


if __name__ == "__main__":
    main()
