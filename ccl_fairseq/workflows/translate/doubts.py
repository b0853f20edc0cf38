"""How far to trust each translated line."""

import csv
import io
import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from ...data.verbatim import WORD, repeats_itself
from ...errors import note
from ...files.atomic import write_text_atomically
from ...files.tables import text_cell
from .checking import Draft
from .sentence import Sentence
from .spelling import width

_FORMAT = 1
_LEAST_LENGTH, _SHORT_SOURCE = 0.4, 20  # a share of the source's length, and characters


class Translation(NamedTuple):
    """A line's translation.

    Attributes:
        text: The best translation.
        confidence: From 0 to 1. It ranks one model's lines, and is not the chance that a line is right. For a
            recording it is NaN.
        flags: Why the line looks wrong, if it does: "repeated", "too short", "unknown words", "put back", "too long"
            or "cut off".
        alternatives: The next best translations, if they were asked for.
    """

    text: str
    confidence: float = 1.0
    flags: tuple[str, ...] = ()
    alternatives: tuple[str, ...] = ()


def judge(sentence: Sentence, draft: Draft | None, text: str) -> Translation:
    """Return a sentence's finished translation with its confidence and flags."""
    worded = (item.text for item in sentence.items.values() if item.kind in ("name", "word"))
    backend, words = sentence.backend, WORD.findall(" ".join([sentence.text, *worded]))
    unknown = sum(backend.words.is_unseen(word) or not backend.knows(word) for word in words) / max(1, len(words))
    length = width(text) / max(1, width(sentence.typed))
    found = {
        "repeated": repeats_itself(text, sentence.typed),
        "too short": length < _LEAST_LENGTH and (width(sentence.typed) > _SHORT_SOURCE or not text),
        "unknown words": unknown > 0.5,
        "put back": draft and any(sentence.is_word(mark) and mark not in draft.text for mark in sentence.items),
        "cut off": draft and not draft.hypothesis.has_ended,
    }
    flags = tuple(flag for flag, is_so in found.items() if is_so)
    kept = sum(len(each.text) for each in sentence.items.values()) / len(sentence.typed)  # and so is certain
    doubt = (1 - math.exp(draft.hypothesis.log_probability)) * (1 - min(1, kept)) if draft else 0
    doubt += 0.3 * any(each.kind == "looked up" for each in sentence.items.values())
    return Translation(text, (1 - doubt) * (1 - unknown / 2) * math.sqrt(min(1, length)) * 0.75 ** len(flags), flags)


def note_doubts(translations: Sequence[Translation]) -> None:
    """Print how many lines are flagged, and why."""
    if flagged := [number for number, each in enumerate(translations, 1) if each.flags]:
        counts = Counter(flag for each in translations for flag in each.flags)
        reasons = ", ".join(f"{count:,} {flag}" for flag, count in counts.most_common())
        note(f"{len(flagged):,} of {len(translations):,} lines may be wrong, from line {flagged[0]} on: {reasons}.")


def write_doubts(path: Path, sources: Iterable[object], translations: Sequence[Translation]) -> None:
    """Write a table of each line's confidence and flags: with commas if the file ends in .csv, and else with tabs."""
    writer = csv.writer(
        table := io.StringIO(), delimiter="," if path.suffix.lower() == ".csv" else "\t", lineterminator="\n"
    )
    writer.writerow(["line", "confidence", "flags", "source", "translation", "format"])
    for number, (source, each) in enumerate(zip(sources, translations, strict=True), 1):
        texts = map(text_cell, (str(source), each.text))
        writer.writerow([number, f"{each.confidence:.3f}", ", ".join(each.flags), *texts, _FORMAT])
    write_text_atomically(path, table.getvalue())
