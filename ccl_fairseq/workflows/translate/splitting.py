"""Cutting a line into sentences that fit the model, and joining their translations."""

import re
import unicodedata
from collections.abc import Callable, Iterable

import sentencex

from ...data.verbatim import UNSPACED, find_verbatim
from .spelling import is_in_capitals

_INSIDE, _TAG, _END_TAG = "\ue000", "\ue001", "\ue002"
_QUOTES = '"()\u201c\u201d\u201e\u00ab\u00bb\u300c\u300d'
_AS_SPACES = str.maketrans(dict.fromkeys(_QUOTES + _TAG + _END_TAG, " "))
_CLOSING = re.compile(rf"[^\s\w{_INSIDE}{_TAG}(\u300c]*(?: [\u00bb{_END_TAG}]+)?")
_NEXT_IN_LIST = re.compile(r"(?<=[.?!] )\d\d?\.$")
_PLACES_TO_CUT = [r"[,;:.!?\u060c] |[\u3001\uff0c\uff1b]", " ", f"[^{_INSIDE}{_TAG}{_END_TAG}]", "."]
_GAP_IN_UNSPACED = re.compile(f"(?<=[\u3000-\u9fff\uff00-\uffef])\n(?=[{UNSPACED}])")


def split_sentences(line: str, language: str) -> list[str]:
    """Return a line's sentences, also those within a quotation. Each keeps the quotes and tags that close it."""
    masked, cuts, end = _mask(line), [0], 0
    for found in sentencex.segment(language, plain := masked.translate(_AS_SPACES).replace(_INSIDE, "X"))[:-1]:
        end = plain.index(found.strip(), end) + len(found.strip())
        goes_on = plain[end:].lstrip()[:1]
        has_words = any(map(str.isalpha, plain[cuts[-1] : end]))  # and is not the "1." of a list
        cut = next(_CLOSING.finditer(masked, end)).end()
        # Without capitals, nothing tells '"Why?" he asked.' from two sentences.
        is_quoted = (
            cut > end
            and goes_on.isalpha()
            and line[end - 1] in "?!"
            and not is_in_capitals(goes_on * 2)
            and goes_on < "\u3000"
        )
        if has_words and goes_on not in ",;" and not is_quoted and (not goes_on.islower() or line.islower()):
            cuts.append(cut - len(number[0]) if (number := _NEXT_IN_LIST.search(line, max(0, cut - 5), cut)) else cut)
    return [text for start, end in zip(cuts, [*cuts[1:], None], strict=True) if (text := line[start:end].strip())]


def halve(text: str, fits: Callable[[str], object]) -> list[str]:
    """Halve a text until its parts fit: after a clause if there is one, or else between words, or else anywhere."""
    if len(text) < 2 or fits(text):
        return [text]
    masked = _mask(text)[:-1]
    places = ([found.end() for found in re.finditer(kind, masked)] for kind in _PLACES_TO_CUT)
    clauses = [place for place in next(places) if abs(2 * place - len(text)) <= len(text) // 2]
    cut = min(clauses or next(filter(None, places)), key=lambda place: abs(2 * place - len(text)))
    return [*halve(text[:cut].strip(), fits), *halve(text[cut:].strip(), fits)]


def join_parts(parts: Iterable[str]) -> str:
    """Join translated parts with spaces, except in scripts that use none."""
    text = _GAP_IN_UNSPACED.sub("", "\n".join(part.strip() for part in parts))
    return unicodedata.normalize("NFC", " ".join(text.split()))


def _mask(text: str) -> str:
    """Return a text of the same length, in which no address, placeholder or tag offers a place to cut."""
    characters = list(text)
    for found in find_verbatim(text):
        if found.lastgroup != "number" or " " in found[0]:
            mask = _INSIDE if found.lastgroup != "markup" else _END_TAG if found[0][1] == "/" else _TAG
            characters[found.start() : found.end()] = mask * len(found[0])
    return "".join(characters)
