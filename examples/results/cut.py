"""Write the text of one of the corpora of docs/results.md: train, valid, test and selection, as parallel files."""

import argparse
import itertools
import random
from pathlib import Path

from ccl_fairseq.data.pairs.corpus import Corpus
from ccl_fairseq.data.text.multi30k import find_multi30k
from ccl_fairseq.errors import CCLError, exit_on_error
from ccl_fairseq.files.atomic import atomic_folder

Splits = dict[str, list[tuple[str, str]]]


def multi30k(root: Path, step: int = 1, tokenised: bool = False) -> Splits:
    """Return Multi30K with every `step`-th training pair. The selection set adds 2,000 unused pairs to validation."""
    prefixes = find_multi30k(root, ("en", "de"), tokenised).prefixes
    train, valid, test = (
        list(Corpus([prefixes[split]], ("en", "de")).pairs(split)) for split in ("train", "valid", "test")
    )
    unused = train[1::step][:2_000] if step > 1 else []
    return {"train": train[::step], "valid": valid, "test": test, "selection": valid + unused}


def misaligned(root: Path, remove: bool = False) -> Splits:
    """Return the third of Multi30K, in which a seeded fifth of the pairs pass their targets round, or are removed."""
    splits = multi30k(root, 3)
    train = splits["train"]
    ring = random.Random(0).sample(range(len(train)), len(train) // 5)
    other = dict(itertools.pairwise([*ring, ring[0]]))
    kept = [index for index in range(len(train)) if not (remove and index in other)]
    return {**splits, "train": [(train[index][0], train[other.get(index, index)][1]) for index in kept]}


def wixarika(root: Path) -> Splits:
    """Return the Spanish and Wixarika of AmericasNLP 2021, whose dev set serves as validation."""
    files = {"train": "train", "valid": "dev", "test": "test"}
    return {split: list(Corpus([root / "es-hch" / name], ("es", "hch")).pairs(split)) for split, name in files.items()}


CORPORA = {
    "sixth": lambda root: multi30k(root, 6),
    "third": lambda root: multi30k(root, 3),
    "third-misaligned": misaligned,
    "third-cleaned": lambda root: misaligned(root, remove=True),
    "whole": lambda root: multi30k(root, tokenised=True),
    "wixarika": wixarika,
}


@exit_on_error()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", choices=CORPORA)
    parser.add_argument("root", type=Path, help="the Multi30K repository, or the folder of AmericasNLP's pairs")
    parser.add_argument("--out", type=Path, required=True, help="a new folder")
    args = parser.parse_args()
    if args.out.exists():
        raise CCLError(f"{args.out} exists; choose another --out.")
    langs = ("es", "hch") if args.corpus == "wixarika" else ("en", "de")
    with atomic_folder(args.out) as draft:
        for split, pairs in CORPORA[args.corpus](args.root).items():
            for lang, lines in zip(langs, zip(*pairs, strict=True), strict=True):
                (draft / f"{split}.{lang}").write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


if __name__ == "__main__":
    main()
