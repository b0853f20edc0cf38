"""Whether a file belongs with the reference, line for line."""

import statistics
from collections.abc import Sequence

from sacrebleu import CHRF

from ...errors import CCLError
from .text import Text, line_numbers

# Real translations' lengths correlate with their references' at 0.8 or more, and shuffled ones' at about 0.
_LEAST_CORRELATION, _LEAST_LINES = 0.3, 100
_LEAST_CHRF = 30  # unrelated sentences of one language score about 20


def drop_surplus_blanks(texts: Sequence[Text]) -> None:
    """Where files differ in length by blank lines alone, those after the last text in any of them are no sentences."""
    lengths = {len(text.lines) for text in texts}
    end = max(text.last_text_line for text in texts)
    if len(lengths) > 1 and end <= min(lengths):
        for text in texts:
            text.lines = text.lines[:end]


def check_count(text: Text, reference: Text) -> None:
    if len(text.lines) != len(reference.lines):
        raise CCLError(
            f"{text.name} has {len(text.lines):,} lines and {reference.name} has {len(reference.lines):,}; "
            "each sentence needs one line, even if empty."
        )


def mismatches(system: Text, reference: Text, lowercase: bool) -> list[str]:
    """What would lower the system's score for another reason than its quality."""
    pairs = [(ours.strip(), theirs.strip()) for ours, theirs in zip(system.natural, reference.natural, strict=True)]
    notes = []
    if empty := line_numbers(theirs and not ours for ours, theirs in pairs):
        notes.append(f"{system.name} has no translation in {empty}; that counts against it.")
    if empty := line_numbers(ours and not theirs for ours, theirs in pairs):
        notes.append(f"{reference.name} has no reference in {empty}.")
    if not lowercase and system.is_lower_cased != reference.is_lower_cased:
        lower, cased = (system, reference) if system.is_lower_cased else (reference, system)
        notes.append(f"{lower.name} is in lower case and {cased.name} is not; --lowercase makes BLEU ignore case.")
    if not _lengths_follow(*zip(*pairs, strict=True)):
        notes.append(f"The lengths of the lines in {system.name} do not follow {reference.name}'s; are they in order?")
    return notes


def say_the_same(lines: Sequence[str], references: Sequence[str]) -> bool:
    """Whatever their case and tokenisation. A sample is enough."""
    step = 1 + len(lines) // _LEAST_LINES
    overlap = CHRF(lowercase=True).corpus_score(lines[::step], [references[::step]]).score
    return overlap >= _LEAST_CHRF and _lengths_follow(lines, references)


def _lengths_follow(lines: Sequence[str], references: Sequence[str]) -> bool:
    if len(lines) < _LEAST_LINES:
        return True
    try:
        return statistics.correlation(list(map(len, lines)), list(map(len, references))) >= _LEAST_CORRELATION
    except statistics.StatisticsError:  # one side's lines all have the same length, which shows nothing
        return True
