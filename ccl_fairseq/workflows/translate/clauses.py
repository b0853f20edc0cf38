"""Translating a sentence clause by clause. A small model skips parts of a long sentence, and seldom of a clause."""

from collections.abc import Sequence
from statistics import fmean

import regex

from .backend import Hypothesis
from .sentence import STOPS
from .words import Words

_MARKS = ",;:\u060c\u061b"
_AFTER_MARK = regex.compile(f"(?<=[{_MARKS}]) ")
_CAPITALISED = regex.compile(r"^\p{Lu}[\p{Ll}\p{M}]*\b")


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


def join_clauses(clauses: Sequence[str], found: Sequence[list[Hypothesis]], words: Words) -> list[Hypothesis]:
    """Return a sentence's hypotheses, given each clause's. The nth joins the nth of each."""
    if len(clauses) == 1:
        return found[0]
    joined = []
    for parts in zip(*found, strict=False):
        texts = [each.text.strip() for each in parts]
        texts[1:] = (_starting_as(clause, text, words) for clause, text in zip(clauses[1:], texts[1:], strict=True))
        texts[:-1] = map(_ending_as, clauses, texts[:-1])
        mean = fmean((each.log_probability for each in parts), [len(each.text) + 1 for each in parts])
        joined.append(Hypothesis(" ".join(texts), all(each.has_ended for each in parts), mean))
    return joined


def _count_words(text: str) -> int:
    return len(text.rstrip(_MARKS).split())


def _starting_as(clause: str, translation: str, words: Words) -> str:
    """Return a translation without the capital of a sentence's start, unless its clause has one too."""
    if (own := _CAPITALISED.match(clause)) and own[0][1:]:
        return translation
    return _CAPITALISED.sub(lambda word: word[0] if word[0] in clause else words.inside_sentence(word[0]), translation)


def _ending_as(clause: str, translation: str) -> str:
    """Return a translation with the mark that ends its clause, unless the model has chosen one."""
    text = translation.rstrip(f"{STOPS} ")
    return text if text.endswith(tuple(_MARKS)) else text + clause[len(clause[:-1].rstrip()) :]
