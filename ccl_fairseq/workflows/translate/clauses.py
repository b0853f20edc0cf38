"""Translating a sentence clause by clause. A small model skips parts of a long sentence, and seldom of a clause."""

import re
from collections.abc import Sequence
from statistics import fmean

from .backend import Hypothesis
from .sentence import STOPS

_MARKS = ",;:\u060c\u061b"
_AFTER_MARK = re.compile(f"(?<=[{_MARKS}]) ")


def split_clauses(sentence: str, least_words: int) -> list[str]:
    """Cut a sentence after each comma, colon or semicolon that has so many words on both sides. 0 cuts nowhere.

    Example:
        >>> split_clauses("Well, the dog runs, and the cat sleeps.", 2)
        ['Well, the dog runs,', 'and the cat sleeps.']
    """
    clauses: list[str] = []
    for piece in _AFTER_MARK.split(sentence) if least_words else [sentence]:
        if clauses and min(map(_count_words, (clauses[-1], piece))) < least_words:
            clauses[-1] += f" {piece}"
        else:
            clauses.append(piece)
    return clauses


def join_clauses(clauses: Sequence[str], found: Sequence[list[Hypothesis]]) -> list[Hypothesis]:
    """Return a sentence's hypotheses, given each clause's. The nth joins the nth of each."""
    if len(clauses) == 1:
        return found[0]
    joined = []
    for *inner, last in zip(*found, strict=False):
        parts = [*inner, last]
        text = " ".join([*map(_ending_as, clauses, (each.text for each in inner)), last.text])
        mean = fmean((each.log_probability for each in parts), [len(each.text) + 1 for each in parts])
        joined.append(Hypothesis(text, all(each.has_ended for each in parts), mean))
    return joined


def _count_words(text: str) -> int:
    return len(text.rstrip(_MARKS).split())


def _ending_as(clause: str, translation: str) -> str:
    """Return a translation with the mark that ends its clause, unless the model has chosen one."""
    text = translation.rstrip(f"{STOPS} ")
    return text if text.endswith(tuple(_MARKS)) else text + clause[len(clause[:-1].rstrip()) :]
