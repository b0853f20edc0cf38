"""Putting marks into a translation that lacks them, by aligning its words with those of the source."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from difflib import SequenceMatcher

import regex

from ...data.verbatim import LETTER
from .items import MARK

_TOKEN = regex.compile(rf"{LETTER}+(?:['\u2019-]{LETTER}+)*|\d+|\S", regex.V1)
_WORDY = regex.compile(rf"\w|{MARK.pattern}")
_TAG = regex.compile(r"[<\[](/?)([\w:.-]+)(?![^<]*/>$)")
_STEM = 4  # letters that two words must share to count as aligned
_LEAST_LIKENESS, _COST_OF_DISTANCE = 0.3, 0.3


def likeness(one: str, other: str) -> float:
    """Return the share of their pairs of letters that two texts have in common."""
    ours, theirs = ({*zip(f" {text.lower()}", f"{text.lower()} ", strict=True)} for text in (one, other))
    return 2 * len(ours & theirs) / (len(ours) + len(theirs))


def pair_tags(tags: Mapping[str, str]) -> list[tuple[str, str]]:
    """Return the marks of the tags that open and close a span, outer ones first. `tags` has their texts, in order."""
    pairs, opened = [], list[tuple[str, str]]()
    for mark, found in ((mark, _TAG.match(_as_tag(text, opened))) for mark, text in tags.items()):
        if found and not found[1]:
            opened.append((found[2], mark))
        elif found and found[2] in dict(opened):
            while (last := opened.pop())[0] != found[2]:
                continue  # such as <br>, which nothing closes
            pairs.append((last[1], mark))
    return sorted(pairs, key=lambda pair: list(tags).index(pair[0]))


def _as_tag(text: str, opened: list[tuple[str, str]]) -> str:
    """Return the tag that Markdown's sign for a link or for bold type stands for, or else the text."""
    if text == "**":
        return "</bold>" if "bold" in dict(opened) else "<bold>"
    return "<link>" if text == "[" else "</link>" if text.startswith("](") else text


def put_back(source: str, translation: str, mark: str, is_word: bool, is_break: bool) -> str:
    """Return the translation with a mark in the place that it has in the source, and spaced as it is there."""
    at, tokens = source.index(mark), list(_TOKEN.finditer(translation))
    index = _aligned_index(source, at, translation)
    neighbours = source[at - 1 : at], source[at + 1 : at + 2]
    before, after = (" " * (each == " " or (is_word and each.isalnum())) for each in neighbours)
    if not index:
        return mark + after + translation
    if before and not after and not is_word and index < len(tokens):
        return translation[: tokens[index].start()] + mark + translation[tokens[index].start() :]
    head, tail = translation[: tokens[index - 1].end()], translation[tokens[index - 1].end() :]
    is_break &= not (before or is_word) and neighbours[1].isalnum()  # as in one<br>two
    if is_word:  # never run into another word
        before, after = before or " " * bool(_WORDY.match(head[-1])), " "
    return head + before + mark + (tail.lstrip() if is_break else after * bool(_WORDY.match(tail)) + tail)


def enclose(
    source: str, translation: str, pair: tuple[str, str], placed: Sequence[tuple[str, str]], fit: Callable[[str], float]
) -> str:
    """Return the translation with a pair of tags around the words that `fit` best, nested as in the source.

    `placed` are the pairs that it has already. Where no words fit, the tags go by their places in the source.
    """
    start, end = map(source.index, pair)
    inner, tokens = source[start + 1 : end].strip(), list(_TOKEN.finditer(translation))
    first, last = (_aligned_index(source, at, translation) for at in (start, end))
    is_all = not regex.search(r"\w", source[:start] + source[end:])

    def around(text: str, at: int) -> list[tuple[str, str]]:
        return [each for each in placed if text.index(each[0]) <= at <= text.index(each[1])]

    def merit(span: tuple[int, int]) -> float:
        words = translation[tokens[span[0]].start() : tokens[span[1] - 1].end()]
        distance = (abs(span[0] - first) + abs(span[1] - last)) / len(tokens)
        odd_edges = sum(bool(_WORDY.match(words[side])) != bool(_WORDY.match(inner[side])) for side in (0, -1))
        return (0 if is_all else max(fit(words), _LEAST_LIKENESS) - odd_edges / 10) - _COST_OF_DISTANCE * distance

    parents, tags = around(source, start), {mark for each in placed for mark in each}
    free = [each[0] not in tags and around(translation, each.start()) == parents for each in tokens]
    spans = list(_free_spans(free, len(tokens) if is_all else 2 * len(_TOKEN.findall(inner)) + 2))
    if not spans:
        at = translation.index(parents[-1][0]) + 1 if parents else len(translation) * bool(first)
        return translation[:at] + "".join(pair) + translation[at:]
    first, last = max(spans, key=merit)
    start, end = tokens[first].start(), tokens[last - 1].end()
    return translation[:start] + pair[0] + translation[start:end] + pair[1] + translation[end:]


def _free_spans(free: Collection[bool], longest: int) -> Iterator[tuple[int, int]]:
    run = 0
    for end, is_free in enumerate(free, 1):
        run = run + 1 if is_free else 0
        yield from ((end - size, end) for size in range(1, min(run, longest) + 1))


def _aligned_index(source: str, at: int, translation: str) -> int:
    """Return how many of the translation's tokens stand before a place of the source.

    Marks, punctuation and words that start alike are aligned, and between those the place keeps its share of the way.
    """

    def stems(text: str) -> list[str]:
        return [each[:_STEM].lower() for each in _TOKEN.findall(text) if not MARK.match(each) or each in translation]

    before, after, written = stems(source[:at]), stems(source[at:]), stems(translation)
    if not before or not after:
        return len(written) if before else 0
    stop = 0 if _WORDY.match(written[-1] if written else "a") else 1  # no word goes after the closing punctuation
    blocks = SequenceMatcher(None, before + after, written, autojunk=False).get_opcodes()
    _, start, end, first, last = next(block for block in blocks if block[1] < len(before) <= block[2])
    return min(first + round((last - first) * (len(before) - start) / (end - start)), len(written) - stop)
