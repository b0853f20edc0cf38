"""Synthetic pairs from text in the target language alone."""

import itertools
import time
from collections.abc import Iterable
from pathlib import Path

from tqdm import tqdm

from ...data.pairs.reading import Pair, sentence_key, tidy
from ...errors import CCLError, note
from ...files.lines import read_lines
from ..translate.translator import Translator
from .defaults import MOST_BACK_TRANSLATIONS
from .splits import DUPLICATE, HELD_OUT, Finding, Splits

_BATCH_SENTENCES = 256


def read_monolingual(paths: Iterable[Path], splits: Splits) -> tuple[list[Pair], list[Finding]]:
    """Pairs that have no source yet, and the lines that are left out."""
    if splits.clips:
        raise CCLError("--monolingual would need speech to be made from text; drop it.")
    if len({target for _, target in splits.directions}) > 1:
        raise CCLError("--monolingual is text in the target language, and this model has several; train them apart.")
    direction, most = splits.directions[0], MOST_BACK_TRANSLATIONS * len(splits.pairs["train"])
    held_out = {sentence_key(pair.target) for split in HELD_OUT for pair in splits.pairs[split]}
    pairs, findings = dict[str, Pair](), list[Finding]()
    for path in paths:
        lines = enumerate(map(tidy, read_lines(path)), 1)
        found = (Pair("", text, direction, str(path), number) for number, text in lines if text)
        if (first := next(found, None)) is None:
            raise CCLError(f"{path} holds no text.")
        for pair in itertools.chain([first], found):
            if len(pairs) == most:
                note(
                    f"{pair.place} and those after it are not used: {most:,} back-translations are the most that suit."
                )
                break
            if sentence_key(pair.target) in held_out:
                findings.append(Finding(pair, "monolingual", "a validation or test sentence", True))
            elif pairs.setdefault(pair.target, pair) is not pair:
                findings.append(Finding(pair, "monolingual", DUPLICATE, True, pairs[pair.target]))
    return list(pairs.values()), findings


def reversed_splits(splits: Splits) -> Splits:
    """Of the first direction, for the model that translates back. It is given no test set."""
    direction = splits.directions[0]
    parts = {
        split: [
            pair._replace(source=pair.target, target=pair.source, direction=direction[::-1])
            for pair in splits.pairs[split]
            if pair.direction == direction
        ]
        for split in ("train", "valid")
    }
    if not parts["valid"]:
        raise CCLError(f"Back-translating needs validation pairs in {'-'.join(direction)}; add some to --valid.")
    return Splits({**parts, "test": []})


def back_translate(translator: Translator, pairs: list[Pair], seconds: float | None = None) -> list[Pair]:
    """As many as the time allows."""
    started, done = time.monotonic(), list[Pair]()
    with tqdm(desc="Back-translating", total=len(pairs), unit=" sentences", mininterval=1, delay=1) as bar:
        while batch := pairs[len(done) : len(done) + _BATCH_SENTENCES]:
            if done and seconds is not None and time.monotonic() - started > seconds:
                note(f"{batch[0].place} and those after it are not used; more --minutes would translate them.")
                break
            sources = translator.translate([pair.target for pair in batch])
            done += [pair._replace(source=tidy(source)) for pair, source in zip(batch, sources, strict=True)]
            bar.update(len(batch))
    return done
