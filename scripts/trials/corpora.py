"""The corpora of the trials, each with the model that is trained on it."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from ccl_fairseq.data.options import TextOptions
from ccl_fairseq.data.pairs.parallel import Corpus
from ccl_fairseq.data.text.multi30k import find_multi30k

Pairs = list[tuple[str, str]]
Splits = dict[str, Pairs]  # train and valid; then choose, which settings are chosen on, and perhaps test


def model(layers: int) -> str:
    sizes = f"--{{0}}-layers {layers} --{{0}}-embed-dim 128 --{{0}}-ffn-embed-dim 256 --{{0}}-attention-heads 4"
    return " ".join(f"{sizes} --{{0}}-normalize-before".format(stack) for stack in ("encoder", "decoder"))


@dataclass(frozen=True)
class Trial:
    read: Callable[[Path], Splits]
    text: TextOptions
    model: str = model(layers=2)

    @property
    def langs(self) -> tuple[str, str]:
        return self.text.source_lang, self.text.target_lang

    @property
    def is_tokenised(self) -> bool:
        return self.text.bpe_merges is not None


def _read(prefix: str | Path, langs: tuple[str, str]) -> Pairs:
    return list(Corpus.open(prefix, *langs).pairs("Reading"))


def _multi30k(root: Path, step: int = 1, tokenised: bool = False) -> Splits:
    prefixes = find_multi30k(root, ("en", "de"), tokenised).prefixes
    train, valid, test = (_read(prefixes[split], ("en", "de")) for split in ("train", "valid", "test"))
    # Pairs that this share leaves out make the choice less a matter of luck than 1,014 sentences would.
    unused = train[1::step][:2_000] if step > 1 else []
    return {"train": train[::step], "valid": valid, "choose": valid + unused, "test": test}


def _misaligned(root: Path, step: int, remove: bool = False) -> Splits:
    """A seeded fifth of the pairs pass their targets round, or are taken out."""
    splits = _multi30k(root, step)
    train = splits["train"]
    ring = random.Random(0).sample(range(len(train)), len(train) // 5)
    other = dict(itertools.pairwise([*ring, ring[0]]))
    kept = [index for index in range(len(train)) if not (remove and index in other)]
    return {**splits, "train": [(train[index][0], train[other.get(index, index)][1]) for index in kept]}


def _wixarika(root: Path) -> Splits:
    """The shared task's dev set is from another domain, and serves as validation."""
    train, dev, test = (_read(root / "es-hch" / split, ("es", "hch")) for split in ("train", "dev", "test"))
    return {"train": train, "valid": dev, "choose": dev, "test": test}


_SIXTH, _THIRD = TextOptions("en", "de", 2_000), TextOptions("en", "de", 4_000)
TRIALS = {
    "sixth": Trial(lambda root: _multi30k(root, 6), _SIXTH),
    "sixth-misaligned": Trial(lambda root: _misaligned(root, 6), _SIXTH),
    "third": Trial(lambda root: _multi30k(root, 3), _THIRD),
    "third-misaligned": Trial(lambda root: _misaligned(root, 3), _THIRD),
    "third-cleaned": Trial(lambda root: _misaligned(root, 3, remove=True), _THIRD),
    "whole": Trial(lambda root: _multi30k(root, tokenised=True), TextOptions("en", "de", bpe_merges=10_000), model(4)),
    "wixarika": Trial(_wixarika, TextOptions("es", "hch", 2_000)),
}
