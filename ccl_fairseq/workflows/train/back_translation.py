"""Synthetic pairs from text in the target language alone."""

import itertools
import math
import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path

from tqdm import tqdm

from ...data.pairs.corpus import Pair, sentence_key, tidy
from ...errors import CCLError, note
from ...files.lines import read_lines
from ..translate.translator import Translator
from .defaults import MOST_BACK_TRANSLATIONS
from .splits import DUPLICATE, EARLIER, HELD_OUT, Finding, Splits, in_random_order, keys_of

_BATCH_SENTENCES = 256
_HELD_OUT_SENTENCE = "a validation or test sentence"
_PAIRS_TO_TELL_LANGUAGES = 5_000


def read_monolingual(paths: Iterable[Path], splits: Splits) -> tuple[list[Pair], list[Finding]]:
    """Return the files' lines as pairs with an empty source, and findings for those that are left out."""
    if splits.media:
        raise CCLError(f"--monolingual would need {splits.media} to be made from text; drop it.")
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
                findings.append(Finding(pair, "monolingual", _HELD_OUT_SENTENCE, True))
            elif pairs.setdefault(pair.target, pair) is not pair:
                findings.append(Finding(pair, "monolingual", DUPLICATE, True, pairs[pair.target]))
    return list(pairs.values()), findings


def screen_monolingual(unpaired: list[Pair], splits: Splits) -> tuple[list[Pair], list[Finding]]:
    """Leave out the lines that are clearly in the source language, and refuse a file that is mostly in it."""
    if not unpaired or (likeness := _likeness_to_source(splits.pairs["train"])) is None:
        return unpaired, []
    scores = [likeness(pair.target) for pair in unpaired]
    suspect = Counter(pair.file for pair, score in zip(unpaired, scores, strict=True) if score > 0)
    for name, lines in Counter(pair.file for pair in unpaired).items():
        if suspect[name] > 0.75 * lines:
            source, target = splits.directions[0]
            raise CCLError(f"{name} reads as {source}, and --monolingual takes text in the target language, {target}.")
    wrong = {pair for pair, score in zip(unpaired, scores, strict=True) if score > 0.5}
    findings = [Finding(pair, "monolingual", "it reads as the source language", True) for pair in sorted(wrong)]
    return [pair for pair in unpaired if pair not in wrong], findings


def _likeness_to_source(pairs: list[Pair]) -> Callable[[str], float] | None:
    """Return a function that gives about 1 for a source sentence and less than 0 for a target sentence.

    It is naive Bayes on runs of three characters. Return None if that cannot tell the sides apart.
    """

    def trigrams(text: str) -> list[str]:
        padded = f" {text.casefold()} "
        return [padded[start : start + 3] for start in range(max(1, len(padded) - 2))]

    def log_odds(text: str) -> float:
        own = trigrams(text)
        return sum(math.log((sources[each] * scale + 1) / (targets[each] + 1)) for each in own) / len(own)

    sample = in_random_order(pairs)[:_PAIRS_TO_TELL_LANGUAGES]
    tested, learned = sample[: len(sample) // 5 + 1], sample[len(sample) // 5 + 1 :]
    sources, targets = (Counter(each for pair in learned for each in trigrams(pair[:2][side])) for side in (0, 1))
    scale = targets.total() / max(1, sources.total())
    of_sources, of_targets = ([log_odds(pair[:2][side]) for pair in tested] for side in (0, 1))
    if sum(odds > 0 for odds in of_sources) + sum(odds < 0 for odds in of_targets) < 0.8 * 2 * len(tested):
        return None
    typical = statistics.median(of_sources)
    return lambda text: log_odds(text) / typical


def without_leaks(synthetic: list[Pair], splits: Splits) -> tuple[list[Pair], list[Finding]]:
    """Leave out the back-translated pairs that share a sentence with a validation or test pair."""
    held_out = keys_of(pair for split in (*HELD_OUT, EARLIER) for pair in splits.pairs.get(split, ()))
    leaks = {pair for pair in synthetic if held_out & keys_of([pair])}
    findings = [Finding(pair, "monolingual", _HELD_OUT_SENTENCE, True) for pair in sorted(leaks)]
    return [pair for pair in synthetic if pair not in leaks], findings


def reversed_splits(splits: Splits) -> Splits:
    """Return the first direction's training and validation pairs with their sides swapped."""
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
    """Return the pairs with their sources translated from their targets, as many as the time allows."""
    started, done = time.monotonic(), list[Pair]()
    with tqdm(desc="Back-translating", total=len(pairs), unit=" sentences", mininterval=1, delay=1) as bar:
        while batch := pairs[len(done) : len(done) + _BATCH_SENTENCES]:
            if done and seconds is not None and time.monotonic() - started > seconds:
                note(f"{batch[0].place} and those after it are not used; more --minutes would translate them.")
                break
            sources = translator.translate_in_detail([pair.target for pair in batch])  # which prints no doubts
            done += [pair._replace(source=tidy(source.text)) for pair, source in zip(batch, sources, strict=True)]
            bar.update(len(batch))
    return done
