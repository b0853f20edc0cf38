"""Print a table of every finished model's scores on the dev set: python scores.py WORK."""

import random
import sys
from pathlib import Path

from sacrebleu import BLEU, CHRF
from tabulate import tabulate


def read(path: Path) -> list[str]:
    """Return the lines with l' ami joined, since as two words it would flatter BLEU."""
    return path.read_text(encoding="utf-8").replace("' ", "'").splitlines()


def scores(pairs: list[tuple[str, str]]) -> str:
    translations, references = zip(*pairs, strict=True)
    return " / ".join(f"{each.corpus_score(translations, [references]).score:.1f}" for each in (BLEU(), CHRF()))


work, rows = Path(sys.argv[1]), []
trained_on = {line.split("\t")[1] for line in read(work / "train.tsv")[1:]}
for path in (*sorted(work.glob("*/translations/test.*.hyp")), *sorted(work.glob("*/runs/*/translations/test.*.hyp"))):
    pairs = list(zip(read(path), read(path.with_suffix(".ref")), strict=True))
    unseen = [pair for pair in pairs if pair[1] not in trained_on]
    ring = random.Random(0).sample(pairs, len(pairs))
    shuffled = [(other[0], own[1]) for own, other in zip(ring, ring[1:] + ring[:1], strict=True)]
    rows.append([path.parents[1].name, len(pairs), scores(pairs), len(unseen), scores(unseen), scores(shuffled)])
print(tabulate(rows, ["Model", "Clips", "BLEU / chrF", "Not in training", "On those", "Audio shuffled"], "github"))
