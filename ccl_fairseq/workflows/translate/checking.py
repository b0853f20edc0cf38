"""Checking what a model wrote for a sentence, and completing it."""

import functools
import math
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import regex

from ...data.slots import SLOTS
from ...data.verbatim import LETTER, WORD, find_capitalised, find_verbatim, number_key
from .backend import Hypothesis
from .items import MARK
from .placing import enclose, likeness, put_back
from .sentence import STOPS, Reading, Sentence
from .spelling import UNWRITTEN, capitalise, fill_unwritten, width

_Span = tuple[int, int]
_ENDING = regex.compile(rf"[{LETTER}\d]*", regex.V1)
_STOP = regex.compile(rf"[.?!](?=(?:{MARK.pattern}|[\"\u201d)])*$)")
_STUTTER = regex.compile(r"(?i)\b(\w+) \1 \1\b")
_GROUPED = regex.compile(r"\d+(?:[.,\s]\d+)+")
_FILLED_IN_ORDER = regex.compile(r"%[-+#\d.*]*[a-z@]|\{\}")
_IN_LETTERS = ("name", "number", "looked up", "word")
_LEAST_LIKENESS, _ECHO, _SPARE_LETTERS = 0.4, 0.7, 12


class Draft(NamedTuple):
    """A hypothesis with a mark for each item that was found in it."""

    faults: float  # from 1 on, it is worth searching again
    text: str
    lost: list[str]  # the marks of the items that the model dropped or altered
    forms: dict[str, str]  # by its mark, a number or a name as the model wrote it
    hypothesis: Hypothesis


def check(sentence: Sentence, reading: Reading, hypothesis: Hypothesis) -> Draft:
    """Find the items in a hypothesis, mend those that are only misspelled or doubled, and count the faults."""
    backend, items = sentence.backend, sentence.items
    text = fill_unwritten(" ".join(MARK.sub("", hypothesis.text).split()), backend.words.target, backend.knows)
    faults: float = UNWRITTEN in text
    if sentence.is_label:
        faults += _as_label(sentence, text) != text.rstrip(STOPS)
    faults += 0.5 * (bool(_STUTTER.search(text)) > bool(_STUTTER.search(reading.text)))
    lost, forms, shown = [], {}, sorted(reading.shown.items(), key=lambda each: -len(each[1]))
    for mark, expected in shown:
        if span := next(_occurrences(sentence, mark, expected, text), None):
            written, text = text[slice(*span)], text[: span[0]] + mark + text[span[1] :]
            is_regrouped = _GROUPED.fullmatch(written) and _GROUPED.fullmatch(expected)
            if expected == items[mark].reading and (is_regrouped or written.isalpha()):
                forms[mark] = written
        else:
            lost.append(mark)
    for mark, expected in shown:
        untouched = len(text)
        for start, end in sorted(_occurrences(sentence, mark, expected, text), reverse=True):
            if end > untouched:  # places may overlap, and a cut moves all that follows it
                continue
            if expected != items[mark].reading or not text[start].isalpha():  # a real word may have other uses
                text = text[:start].rstrip() + text[end:]
            faults, untouched = faults + 0.5 * (reading.text.count(expected) == 1), min(start, len(text))
    for mark in lost:
        spans = _near_misses(reading, mark, text)
        for span in sorted(spans, reverse=True):
            text = text[: span[0]] + mark * (span == spans[0]) + text[span[1] :]
        faults += 0.4 if spans and items[mark].kind != "number" else 1
    text = text.translate(dict.fromkeys(map(ord, (*SLOTS, UNWRITTEN))))
    return Draft(faults, text, lost, forms, hypothesis)


def _occurrences(sentence: Sentence, mark: str, expected: str, text: str) -> Iterator[_Span]:
    """Yield the places where a text has what the model was shown for an item."""
    words, is_own = sentence.backend.words, expected == sentence.items[mark].reading
    if is_own and (other := words.other_form(expected)):
        yield from (each.span() for each in WORD.finditer(text) if each[0] == other)
    if expected[0].isdecimal():
        yield from (each.span() for each in _numbers(text) if number_key(each[0]) == number_key(expected))
        return
    start = -1
    while (start := text.find(expected, start + 1)) >= 0:
        end = start + len(expected)
        ending = next(_ENDING.finditer(text, end))[0]
        if expected in SLOTS:
            yield start, end
        elif not _ENDING.findall(text[start - 1 : start])[0] and not ending[:1].isdecimal():
            if not is_own:
                yield start, end + len(ending)
            elif words.is_pretrained or not ending:  # only a large model's endings are grammar
                yield start, end


def _numbers(text: str) -> list[regex.Match[str]]:
    return [each for each in find_verbatim(text) if each.lastgroup == "number"]


def _near_misses(reading: Reading, mark: str, text: str) -> list[_Span]:
    """Return the places of the stray name, or the stray numbers, that are like an item. The likest comes first."""
    expected = reading.shown[mark]
    if is_number := expected[0].isdecimal():
        spans = [each.span() for each in _numbers(text)]
    else:
        words = [each for each in find_capitalised(text) if each[0] in expected or each[0] not in reading.text]
        size = len(WORD.findall(expected))
        runs = ((one.start(), other.end()) for at, one in enumerate(words) for other in words[at : at + size])
        spans = [run for run in runs if text.count(" ", *run) < size and not MARK.search(text, *run)]
    found = sorted(((likeness(expected, text[slice(*span)]), span) for span in spans), reverse=True)
    return [span for alike, span in found[: None if is_number else 1] if alike > _LEAST_LIKENESS * (not is_number)]


def complete(sentence: Sentence, draft: Draft | None, enclosed: Mapping[str, str]) -> str:
    """Return the finished translation, with every item once. `enclosed` translates the text between paired tags."""
    if draft is None and all(each.kind not in ("term", "looked up") for each in sentence.items.values()):
        return sentence.typed
    source, text = sentence.text, draft.text if draft else sentence.text
    texts = {mark: item.text for mark, item in sentence.items.items()} | (draft.forms if draft else {})
    if sentence.is_label:
        text = _as_label(sentence, text)
    elif (stop := _STOP.search(source)) and (_ENDING.findall(text[-1:])[0] or MARK.match(text[-1:])):
        text += stop[0]  # or it would run into the next sentence
    text = capitalise(text) if sentence.typed[:1].isupper() and (sentence.is_label or source[:1].islower()) else text
    if sentence.spellings:  # a short word is likely to be alike by chance
        text = WORD.sub(lambda word: sentence.spellings.get(word[0], word[0]) if len(word[0]) > 2 else word[0], text)
    for mark in MARK.findall(source):
        if sentence.items[mark].kind in ("placeholder", "address") and not regex.search(rf"{mark}\w", source):
            text = regex.sub(rf"{mark}(?={LETTER})", f"{mark} ", text, flags=regex.V1)  # %d and "gs" are not %dgs
        if mark not in text and not any(mark in pair for pair in sentence.pairs):
            text = put_back(source, text, mark, sentence.is_word(mark), sentence.is_break(mark))

    def fit(inner: str, words: str) -> float:
        return max(likeness(words.translate(str.maketrans(texts)), each) for each in (inner, enclosed[inner]))

    for index, pair in enumerate(sentence.pairs if draft else ()):
        text = enclose(source, text, pair, sentence.pairs[:index], functools.partial(fit, sentence.enclosed(pair)))
    if sentence.in_capitals:
        text = (text.replace("i", "İ") if sentence.backend.words.target in ("tr", "az") else text).upper()
        words = (mark for mark, item in sentence.items.items() if item.kind in _IN_LETTERS)
        texts |= {mark: texts[mark].upper() for mark in words}
    placeholders = (mark for mark, item in sentence.items.items() if item.kind == "placeholder")
    in_order = [mark for mark in placeholders if _FILLED_IN_ORDER.search(texts[mark])]
    texts |= dict(zip(sorted(in_order, key=text.index), [texts[mark] for mark in in_order], strict=True))
    return text.translate(str.maketrans(texts))


def _as_label(sentence: Sentence, text: str) -> str:
    """Return a label's translation without a full stop or echoes, and without the sentence that a small model adds."""
    words, given = text.rstrip(f"{STOPS} ").split(), sentence.typed.split()
    if len(given) == 1 and not sentence.backend.words.is_pretrained:  # one that it copies, it puts among others
        words = [word for word in words if word.lower() == given[0].lower()] or words
    if not any(_echoes(given, index) for index in range(len(given))):
        words = [word for index, word in enumerate(words) if MARK.search(word) or not _echoes(words, index)]
    longest = math.inf if sentence.backend.words.is_pretrained else 2 * width(sentence.typed) + _SPARE_LETTERS
    while len(words) > 2 * len(given) and len(" ".join(words)) > longest:
        words.pop()
    return " ".join(words).rstrip(",") or text


def _echoes(words: list[str], index: int) -> bool:
    """Return whether a word is nearly the one before it, or repeats an earlier one that is longer than "de"."""
    *earlier, word = (each.strip(",.").lower() for each in words[: index + 1])
    return bool(earlier) and (likeness(earlier[-1], word) >= _ECHO or (len(word) > 3 and word in earlier))
