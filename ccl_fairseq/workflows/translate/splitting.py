"""Cutting a line that is too long for the model, and joining the translations of its parts."""

import re
from collections.abc import Callable, Iterable, Iterator

# Thai, Lao, Tibetan, Myanmar, Khmer, Chinese and Japanese put no spaces between words.
UNSPACED = "\u0e00-\u109f\u1780-\u17ff\u3000-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff"

_CLOSERS = "\"')\\]\u00bb\u2019\u201d\u300d\u300f"
_SENTENCE_END = re.compile(
    rf"[.!?\u2026\u061f\u06d4\u0964\u1362][{_CLOSERS}]* |[\u3002\uff01\uff1f](?![\u3002\uff01\uff1f])[{_CLOSERS}]* ?"
)
_ABBREVIATION = re.compile(r"(?:^|[ .])(\w|\d\d|[A-Z][a-z]|Mrs|Prof)\.$")  # J., 24., Dr.
_PLACES_TO_CUT = [re.compile(r"[,;:.!?\u060c] |[\u3001\uff0c\uff1b]"), re.compile(" "), re.compile(".")]
_GAP_IN_UNSPACED = re.compile(f"(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[{UNSPACED}])")


def split_line(line: str, fits: Callable[[str], bool], by_sentence: bool = False) -> list[str]:
    """Return a line whole if it fits, and else as its sentences. One that is still too long is halved.

    With `by_sentence`, a line of several is split though it fits. Two stay together, as test sets have such lines.
    """
    if not fits(line):
        return [part for sentence in _split_sentences(line) for part in _halve(sentence, fits)]
    sentences = list(_split_sentences(line)) if by_sentence else []
    is_paragraph = sum(not sentence[0].islower() for sentence in sentences) > 2
    return sentences if is_paragraph else [line]


def join_parts(parts: Iterable[str]) -> str:
    """Join translated parts with spaces, except in scripts that use none."""
    return " ".join(_GAP_IN_UNSPACED.sub("", "\n".join(part.strip() for part in parts)).split())


def _split_sentences(line: str) -> Iterator[str]:
    start = 0
    for end in _SENTENCE_END.finditer(line):
        is_abbreviation = _ABBREVIATION.search(line, max(0, end.start() - 5), end.start() + 1)
        if not is_abbreviation:
            yield line[start : end.end()].strip()
            start = end.end()
    if rest := line[start:].strip():
        yield rest


def _halve(text: str, fits: Callable[[str], bool]) -> list[str]:
    """Halve a text until its parts fit: after a clause if there is one, or else between words, or else anywhere."""
    if len(text) < 2 or fits(text):
        return [text]
    margin = max(1, len(text) // 4)
    places = ([found.end() for found in kind.finditer(text, margin - 1, len(text) - margin)] for kind in _PLACES_TO_CUT)
    cut = min(next(filter(None, places)), key=lambda place: abs(2 * place - len(text)))
    return [*_halve(text[:cut].strip(), fits), *_halve(text[cut:].strip(), fits)]
