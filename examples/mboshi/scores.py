"""Print a table of every finished model's scores on the dev set: python scores.py WORK."""

import random
import sys
from pathlib import Path

from sacrebleu import BLEU, CHRF
from tabulate import tabulate

from ccl_fairseq.workflows.model.folder import ModelFolder


def read(path: Path) -> list[str]:
    """Return the lines with l' ami joined, since as two words it would flatter BLEU."""
    return path.read_text(encoding="utf-8").replace("' ", "'").splitlines()


def scores(pairs: list[tuple[str, str]]) -> str:
    if not pairs:
        return ""
    translations, references = zip(*pairs, strict=True)
    return " / ".join(f"{each.corpus_score(translations, [references]).score:.1f}" for each in (BLEU(), CHRF()))


def french(table: Path) -> list[str]:
    return [line.split("\t")[1] for line in read(table)[1:]]


work, rows = Path(sys.argv[1]), []
trained_on = set(french(work / "train.tsv"))
for path in (*sorted(work.glob("*/translations/test.*.hyp")), *sorted(work.glob("*/runs/*/translations/test.*.hyp"))):
    model = path.parents[1]
    whole = work / f"{model.name}.txt"  # for a model whose own run scored only some clips
    sides = (read(whole), french(work / "dev.tsv")) if whole.exists() else (read(path), read(path.with_suffix(".ref")))
    pairs = list(zip(*sides, strict=True))
    unseen = [pair for pair in pairs if pair[1] not in trained_on]
    ring = random.Random(0).sample(pairs, len(pairs))
    shuffled = [(other[0], own[1]) for own, other in zip(ring, ring[1:] + ring[:1], strict=True)]
    updates = ModelFolder(model).read_record()["choices"]["updates"]
    rows.append([model.name, updates, len(pairs), scores(pairs), len(unseen), scores(unseen), scores(shuffled)])
header = ["Model", "Updates", "Clips", "BLEU / chrF", "Not in training", "On those", "Audio shuffled"]
print(tabulate(rows, header, "github"))
