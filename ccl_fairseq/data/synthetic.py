"""A synthetic language pair that a tiny model learns in a minute.

The target swaps every word, puts adjectives after their noun, and moves the verb to the end.
"""

import argparse
import random
from pathlib import Path

from ..files.atomic import write_text_atomically

SOURCE_LANG, TARGET_LANG = "en", "xx"
SPLITS = {"train": 3_000, "valid": 100, "test": 100}

_ARTICLES = {"the": "la", "a": "un", "this": "ti", "every": "omni"}
_ADJECTIVES = {"red": "rubo", "old": "vetu", "small": "piko", "quiet": "silo", "brave": "kura", "lazy": "pigra"}
_NOUNS = {
    "dog": "hundo",
    "cat": "gato",
    "bird": "avi",
    "child": "nino",
    "farmer": "agro",
    "horse": "kaval",
    "fox": "vulpe",
    "sailor": "nauta",
    "goat": "kapra",
    "queen": "regina",
}
_VERBS = {"sees": "vidas", "follows": "sekvi", "helps": "juva", "calls": "voka", "finds": "trova", "fears": "timas"}


def synthetic_pairs(count: int, seed: int = 0) -> list[tuple[str, str]]:
    """Return `count` different pairs, so that no test sentence is also a training sentence."""
    rng = random.Random(seed)
    pairs: dict[str, str] = {}
    while len(pairs) < count:
        subject, obj, verb = _draw_noun_phrase_pair(rng), _draw_noun_phrase_pair(rng), rng.choice(list(_VERBS))
        pairs[f"{subject[0]} {verb} {obj[0]}"] = f"{subject[1]} {obj[1]} {_VERBS[verb]}"
    return list(pairs.items())


def _draw_noun_phrase_pair(rng: random.Random) -> tuple[str, str]:
    article, noun = rng.choice(list(_ARTICLES)), rng.choice(list(_NOUNS))
    adjectives = rng.sample(list(_ADJECTIVES), rng.choice((0, 1)))
    translated = [_ARTICLES[article], _NOUNS[noun], *(_ADJECTIVES[word] for word in adjectives)]
    return " ".join([article, *adjectives, noun]), " ".join(translated)


def write_synthetic_corpus(folder: Path, splits: dict[str, int] = SPLITS) -> None:
    """Write SPLIT.en and SPLIT.xx for each split."""
    folder.mkdir(parents=True, exist_ok=True)
    pairs = iter(synthetic_pairs(sum(splits.values())))
    for split, count in splits.items():
        sides = zip(*(next(pairs) for _ in range(count)), strict=True)
        for lang, sentences in zip((SOURCE_LANG, TARGET_LANG), sides, strict=True):
            write_text_atomically(folder / f"{split}.{lang}", "".join(f"{sentence}\n" for sentence in sentences))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write a small synthetic parallel corpus.")
    parser.add_argument("folder", type=Path)
    write_synthetic_corpus(parser.parse_args().folder)
