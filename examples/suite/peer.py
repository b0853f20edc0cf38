"""Train SIL's phrase-based system, or translate with it. Needs `pip install 'sil-machine[thot]'`, and not this project.

    python peer.py train train.en train.lug MODEL
    python peer.py translate MODEL < test.en > test.lug

The settings are those of the library's tutorial: an HMM aligner, lower-cased text, a unigram truecaser, and weights
tuned on a tenth of the training pairs. The text around it follows the corpus, so that the peer loses no points for
spacing or capitals: see `Conventions` and `restore_capitals`.
"""

from __future__ import annotations

import argparse
import json
import re
import sys
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from machine.corpora import DictionaryTextCorpus, MemoryText, TextRow
from machine.tokenization import LatinWordDetokenizer, LatinWordTokenizer
from machine.tokenization.string_detokenizer import DetokenizeOperation
from machine.translation import UnigramTruecaser
from machine.translation.thot import ThotSmtModel, ThotSmtModelTrainer

DECODER_SETTINGS = "-tm tm/src_trg\n-lm lm/trg.lm\n-W 10\n-S 10\n-A 7\n-nomon 0\n-h 6\n-be\n-olp 0 0 1 5 1 0\n"
LONGEST_SEGMENT = 150  # the decoder gives nothing for more than 200 words
FIRST_STAND_IN = 0xA000  # Yi syllables, which are letters without case


class Detokenizer(LatinWordDetokenizer):
    """The library's detokenizer, which also leaves the spaces around a dash and before a word such as 'ena."""

    def _get_operation(self, ctxt: Any, token: str) -> DetokenizeOperation:
        if token in ("-", "--", "\u2013", "&") or any(character.isalnum() for character in token):
            return DetokenizeOperation.NO_OPERATION
        return super()._get_operation(ctxt, token)


@dataclass(frozen=True)
class Conventions:
    """How one side of a corpus is written."""

    tokenized: bool  # punctuation stands apart already, as in the TED talks
    capitalized: bool  # sentences start with a capital
    letters: str  # symbols that serve as letters, such as + in Wixarika

    @classmethod
    def of(cls, lines: Sequence[str]) -> Conventions:
        inside_words = Counter(mark for line in lines for mark in set(re.findall(r"(?<=\w)[^\w\s](?=\w)", line)))
        common = [mark for mark, count in inside_words.items() if count > len(lines) / 20]
        return cls(
            tokenized=sum(line.endswith(" .") for line in lines) > len(lines) / 2,
            capitalized=sum(line[:1].isupper() for line in lines) > sum(line[:1].islower() for line in lines),
            letters="".join(sorted(mark for mark in common if unicodedata.category(mark).startswith("S"))),
        )

    @property
    def stand_ins(self) -> str:
        return "".join(chr(FIRST_STAND_IN + index) for index in range(len(self.letters)))

    def split(self, line: str) -> list[str]:
        if self.tokenized:
            return line.split()
        words = LatinWordTokenizer().tokenize(line.translate(str.maketrans(self.letters, self.stand_ins)))
        return [word.translate(str.maketrans(self.stand_ins, self.letters)) for word in words]

    def join(self, words: Sequence[str]) -> str:
        return " ".join(words) if self.tokenized else Detokenizer().detokenize(words)


def restore_capitals(words: Sequence[str], source: Sequence[str], known: set[str], capitalized: bool) -> list[str]:
    """Add the capitals that the truecaser cannot know: those of copied words, and of each sentence's first word."""
    copied = {word.lower(): word for word in source if word.lower() not in known}
    restored, starts_sentence = [], True
    for word in words:
        word = copied.get(word, word)
        if word[0].isalnum():
            if starts_sentence and capitalized:
                word = word[0].upper() + word[1:]
            starts_sentence = False
        elif word in (".", "?", "!"):
            starts_sentence = True
        restored.append(word)
    return restored


def as_corpus(rows: Sequence[Sequence[str]]) -> DictionaryTextCorpus:
    """Wrap rows of words as the library's corpus, with a space between the words."""
    texts = [TextRow("train", number, [" ".join(row)] if row else []) for number, row in enumerate(rows)]
    return DictionaryTextCorpus(MemoryText("train", texts))


def shorten_tuning(trainer: ThotSmtModelTrainer, pairs: int | None) -> None:
    """Have the trainer tune its weights on the first of its held-out pairs. It translates them up to 100 times."""
    tuner, tune = trainer._model_weight_tuner, trainer._model_weight_tuner.tune
    tuner.tune = lambda start, sources, targets, *rest: tune(start, sources[:pairs], targets[:pairs], *rest)


def train(source: Path, target: Path, model: Path, tuning_pairs: int | None) -> None:
    sides = [path.read_text(encoding="utf-8").removesuffix("\n").split("\n") for path in (source, target)]
    conventions = [Conventions.of(lines) for lines in sides]
    sources, targets = ([side.split(line) for line in lines] for side, lines in zip(conventions, sides, strict=True))
    model.mkdir(parents=True, exist_ok=True)
    (model / "smt.cfg").write_text(DECODER_SETTINGS)
    pairs = as_corpus(sources).align_rows(as_corpus(targets))
    with ThotSmtModelTrainer("hmm", pairs, model / "smt.cfg", lowercase_source=True, lowercase_target=True) as trainer:
        shorten_tuning(trainer, tuning_pairs)
        trainer.train()
        trainer.save()
        print(f"BLEU on the tuning pairs: {100 * trainer.stats.metrics['bleu']:.1f}")
    truecaser = UnigramTruecaser()
    for row in targets:
        truecaser.train_segment(row)
    truecaser.save(model / "truecase.txt")
    (model / "conventions.json").write_text(json.dumps([asdict(side) for side in conventions]))


def translate(model: Path) -> None:
    source, target = (Conventions(**side) for side in json.loads((model / "conventions.json").read_text()))
    known = set((model / "truecase.txt").read_text(encoding="utf-8").lower().split())
    truecaser = UnigramTruecaser(model / "truecase.txt")
    with ThotSmtModel("hmm", model / "smt.cfg", lowercase_source=True, truecaser=truecaser) as decoder:
        for line in sys.stdin:
            words = source.split(line.strip())
            parts = [words[start : start + LONGEST_SEGMENT] for start in range(0, len(words), LONGEST_SEGMENT)]
            output = [word for part in parts for word in decoder.translate(part).target_tokens or part]
            print(target.join(restore_capitals(output, words, known, target.capitalized)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    training = commands.add_parser("train")
    for name in ("source", "target", "model"):
        training.add_argument(name, type=Path)
    training.add_argument("--tuning-pairs", type=int, help="the most to tune on (default: the library's 1,000)")
    commands.add_parser("translate").add_argument("model", type=Path)
    args = parser.parse_args()
    if args.command == "train":
        train(args.source, args.target, args.model, args.tuning_pairs)
    else:
        translate(args.model)


if __name__ == "__main__":
    main()
