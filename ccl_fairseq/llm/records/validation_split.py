"""Holding records out of a training file for validation."""

import hashlib
import logging
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from scipy.cluster.hierarchy import DisjointSet

from ...data.pairs.corpus import sentence_key
from ...errors import CCLError
from .record_files import Example, Speech, turns_of

logger = logging.getLogger(__name__)

AnyExample = TypeVar("AnyExample", bound=Example | Speech)


def hold_out(
    path: Path, examples: Sequence[AnyExample], earlier: Collection[int] = ()
) -> tuple[list[AnyExample], list[AnyExample]]:
    """Split the examples into training and about a tenth for validation, with no prompt or answer in common.

    No seed affects the choice, so runs on one file can be compared. A resumed run gives its `earlier` record numbers.
    """
    records = {example.record for example in examples}
    wanted = max(1, round(len(records) / 10))
    held = set(earlier)
    if not held or not held < records:
        # A large group with one answer is a class of a labelling task, which training must not lose.
        held = _choose_groups(examples, turns_of, wanted, largest=max(2, min(20, wanted // 2)))
        if 2 * len(held) < wanted:
            logger.warning("Most texts of %s recur, so validation shares answers with training, but no prompt.", path)
            held = _choose_groups(examples, _joined_prompt, wanted, largest=2 * wanted)
            held = held or _choose_groups(examples, _joined_prompt, 1, largest=len(records) // 2)  # all prompts recur
    if not held or held == records:
        raise CCLError(f"{path} has too few different prompts, so none can be held out for validation; give --valid.")
    return [each for each in examples if each.record not in held], [each for each in examples if each.record in held]


def _choose_groups(
    examples: Sequence[Example | Speech], texts: Callable[[Example | Speech], Iterable[str]], wanted: int, largest: int
) -> set[int]:
    """Return about `wanted` record numbers, in whole groups of up to `largest` records that share one of `texts`."""
    groups, first_with = DisjointSet(example.record for example in examples), dict[str, int]()
    for example in examples:
        for text in texts(example):
            groups.merge(example.record, first_with.setdefault(sentence_key(text), example.record))
    held: set[int] = set()
    for group in sorted(groups.subsets(), key=lambda group: hashlib.sha256(b"%d" % min(group)).digest()):
        if len(held) < wanted and len(group) <= largest:
            held |= group
    return held


def _joined_prompt(example: Example | Speech) -> list[str]:
    return [" ".join(turns_of(example)[:-1])]
