"""How many of a glossary's terms are used, and what that does to chrF, with terms drawn from a test set's references.

A term is a source word, outside the 300 commonest, with the target word that goes with it most in the training and
test pairs (Dice's coefficient of 0.5 or more), if most references of its test sentences have that word.
"""

import argparse
import itertools
import re
import tempfile
from collections import Counter
from pathlib import Path

import sacrebleu

from ccl_fairseq import Translator
from ccl_fairseq.data.pairs.corpus import read_pairs


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("train", help="the corpus that it was trained on")
    parser.add_argument("test", help="the corpus to score")
    args = parser.parse_args()
    translator = Translator(args.model)
    train, test = ([pair[:2] for pair in read_pairs(name, [translator.direction])] for name in (args.train, args.test))
    sources, references = map(list, zip(*test, strict=True))
    terms = _draw_terms(train, test)
    due = [[terms[word] for word in _words(source.lower()) if word in terms] for source in sources]
    print(f"{len(terms):,} terms, which occur {sum(map(len, due)):,} times in {len(test):,} sentences")

    without = translator.translate(sources)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "terms.tsv")).write_text("".join(f"{one}\t{other}\n" for one, other in terms.items()))
        translator.add_glossary(path)
    for name, found in (("Without", without), ("With", translator.translate(sources))):
        used = sum((Counter(wanted) & Counter(_words(line))).total() for wanted, line in zip(due, found, strict=True))
        chrf, bleu = (score(found, [references]).score for score in (sacrebleu.corpus_chrf, sacrebleu.corpus_bleu))
        print(f"{name} the glossary: {used / sum(map(len, due)):.1%} of the terms, chrF {chrf:.1f}, BLEU {bleu:.1f}")


def _words(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]{4,}", text)


def _draw_terms(train: list[tuple[str, str]], test: list[tuple[str, str]]) -> dict[str, str]:
    bags = [(set(_words(source.lower())), set(_words(target))) for source, target in [*train, *test]]
    sources, targets = (Counter(word for bag in bags for word in bag[side]) for side in (0, 1))
    together = Counter(pair for bag in bags for pair in itertools.product(*bag))
    in_test = Counter(pair for bag in bags[len(train) :] for pair in itertools.product(*bag))
    sentences = Counter(word for words, _ in bags[len(train) :] for word in words)
    common = {word for word, _ in sources.most_common(300)}
    dice = {
        (one, other): 2 * together[one, other] / (sources[one] + targets[other])
        for (one, other), count in in_test.items()
        if one not in common and together[one, other] > 1 and count > sentences[one] / 2
    }
    return dict(pair for pair in sorted(dice, key=lambda pair: (dice[pair], pair)) if dice[pair] >= 0.5)


if __name__ == "__main__":
    main()
