"""Writes a synthetic corpus to time training on: nonsense, with enough words for 10,000 types."""

import argparse
import itertools
import random
import string
from pathlib import Path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for train.xx, train.yy, valid.xx and valid.yy")
    folder, draw = parser.parse_args().folder, random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 8))) for _ in range(8000)]
    zipf = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))
    for split, pairs in (("train", 30_000), ("valid", 300)):
        lengths = [1 + int(draw.gammavariate(2.5, 8)) for _ in range(pairs)]
        for language in ("xx", "yy"):
            sentences = (draw.choices(words, cum_weights=zipf, k=length + draw.randrange(4)) for length in lengths)
            (folder / f"{split}.{language}").write_text("".join(" ".join(each) + "\n" for each in sentences))


if __name__ == "__main__":
    main()
