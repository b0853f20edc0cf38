"""Items: spans of a sentence for which a given text must stand in its translation.

While a sentence is translated, each of its items is one private character, its mark, on both sides.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import regex

from ...data.verbatim import CAPITAL, LETTER, WORD, find_capitalised, find_verbatim, starts_sentence
from .spelling import capitalise, respell_readably
from .words import Words

FIRST_MARK = 0xF0000
MARK = regex.compile("[\U000f0000-\U000fffff]")

_SYMBOL = r"\p{Extended_Pictographic}(?:[\p{M}\p{Emoji_Modifier}\U000e0020-\U000e007f]|\u200d.)*"
_UNIT = regex.compile(rf"(?!{MARK.pattern})(?:{_SYMBOL}|{LETTER}+|\S)", regex.V1)
_NAME_PART = rf"{CAPITAL}{LETTER}+(?:['\u2019]s)?"
_LONG_NAME = regex.compile(
    rf"(?<!{LETTER})(?!The ){_NAME_PART}(?: {_NAME_PART}){{2,}}", regex.V1
)  # National Water Fund
_MARKDOWN = regex.compile(r"\[(?=[^\[\]]+\]\([^()\s]+\))|\]\([^()\s]+\)|\*\*(?=\w)|(?<=\S)\*\*")
# A bullet or a list's number, a closing ellipsis, and brackets or quotes around the whole sentence.
_OPEN, _CLOSE, _PLAIN = '[("\u201c]', '[)"\u201d]', '[^()"\u201c\u201d]+'
_EDGES = regex.compile(
    rf"^(?:[-\u2013\u2014\u2022*>#]+|\d\d?[.)])(?= \p{{Lu}})|(?:\.\.\.|\u2026)$"
    rf"|^{_OPEN}(?={_PLAIN}{_CLOSE}$)|{_CLOSE}$(?<=^{_OPEN}{_PLAIN}.)"
)
_QUOTE = regex.compile('["\u201c\u201d\u201e\u00ab\u00bb]')
_SIGNS_BEFORE = regex.compile(r"(?r)(?:(?<![^\s(])[-+\u2212])?(?:\b[A-Z]{1,3})?\p{Sc}?")
_SIGNS_AFTER = regex.compile(r"[\p{Sc}\p{No}°]+|[A-Z]{1,3}\b|[-\u2013]\p{Sc}[\d.,]*\d|")  # also the end of $2-$3


class Item(NamedTuple):
    """The span from `start` to `end` of a sentence, for which `text` stands in the translation."""

    start: int
    end: int
    text: str
    kind: str = "term"  # or address, placeholder, markup, number, name, looked up, word or symbol
    reading: str = ""  # what the model is first given for it, and should copy. Without one, something stands in


Finder = Callable[[str], Iterable[Item]]  # takes a sentence, in which earlier items are marks


def find_codes(text: str) -> Iterator[Item]:
    """Yield the addresses, placeholders and markup. Neighbours with no space between, as in %s/%s, are one item."""
    yield from (Item(each.start(), each.end(), each[0], kind="markup") for each in _MARKDOWN.finditer(text))
    found = [Item(*each.span(), each[0], kind=str(each.lastgroup)) for each in find_verbatim(text)]
    for item in _joined((each for each in found if each.kind != "number"), text, r"[^\w\s]*"):
        start, end = item.start - 1, item.end + 1  # a small model would lose one of two quotes around it
        is_quoted = item.kind != "markup" and text[start : item.start] + text[item.end : end] in ('""', "''", "[]")
        yield item._replace(start=start, end=end, text=text[start:end]) if is_quoted else item
    quotes = list(_QUOTE.finditer(text))  # a lone one belongs to a quotation of several sentences
    for each in [*MARK.finditer(text), *_EDGES.finditer(text), *(quotes if len(quotes) == 1 else ())]:
        yield Item(each.start(), each.end(), each[0], kind="symbol")


def find_numbers(text: str, knows: Callable[[str], bool]) -> Iterator[Item]:
    """Yield the numbers, each with the signs that a model would drop, as in -$5, N500, 10€ or 12B."""
    for found in (each for each in find_verbatim(text) if each.lastgroup == "number"):
        start, end = next(_SIGNS_BEFORE.finditer(text, 0, found.start())).start(), found.end()
        end += text.startswith("%", end) and not knows("%")  # which some languages write in words
        number = text[start : (end := next(_SIGNS_AFTER.finditer(text, end)).end())]
        yield Item(start, end, number, kind="number", reading=number if number == found[0] and knows(number) else "")


def is_title(text: str) -> bool:
    return not any(word.islower() and len(word) > 3 for word in WORD.findall(text)) and text[-1:] not in ".?!"


def find_names(text: str, words: Words, knows: Callable[[str], bool]) -> Iterator[Item]:
    """Yield the runs of capitalised words that should keep their spelling."""
    in_title = is_title(text)
    runs = () if in_title else _LONG_NAME.finditer(text)
    long = [run for run in runs if all(map(words.is_ever_copied, WORD.findall(run[0])))]
    names: list[Item] = []
    for found in reversed(find_capitalised(text)):
        leads_name = bool(names) and names[-1].start == found.end() + 1
        needs_capital = in_title or starts_sentence(text, found.start())
        if words.is_name(found[0], needs_capital, leads_name):
            names.append(Item(*found.span(), found[0], kind="name"))
    translated = [name for name in names if words.other_form(name.text)]  # which is checked word by word
    whole = (Item(run.start(), run.end(), run[0], kind="name") for run in long)
    for name in [
        *whole,
        *translated,
        *_joined((each for each in reversed(names) if each not in translated), text, "[ -]"),
    ]:
        yield name._replace(reading=name.text if knows(name.text) else "")


def find_lone_word(text: str, words: Words) -> Iterator[Item]:
    """Yield a text's only word with its translation in the training pairs, as a small model would add to it."""
    if len(found := list(WORD.finditer(text))) == 1 and (word := words.look_up(words.usual_form(found[0][0]))):
        yield Item(*found[0].span(), capitalise(word) if found[0][0].istitle() else word, kind="looked up")


def find_unreadable(text: str, knows: Callable[[str], bool]) -> list[Item]:
    """Return the words and symbols for which the model has no near characters."""
    units = (each for each in unknown_units(text, knows) if respell_readably(each[0], knows) is None)
    items = (Item(*each.span(), each[0], kind="word" if each[0][0].isalpha() else "symbol") for each in units)
    return _joined(items, text, " ?")


def unknown_units(text: str, knows: Callable[[str], bool]) -> list[regex.Match[str]]:
    """Return the words, emoji and other characters that the model cannot read as they are."""
    return [each for each in _UNIT.finditer(text) if not knows(each[0])]


def _joined(items: Iterable[Item], text: str, gap: str) -> list[Item]:
    """Join the neighbours of one kind between which there is only what the pattern `gap` matches. Tags stay apart."""
    joined: list[Item] = []
    for item in items:
        last = joined[-1] if joined else None
        if last and last.kind == item.kind != "markup" and regex.fullmatch(gap, text[last.end : item.start]):
            item = joined.pop()._replace(end=item.end, text=text[last.start : item.end])
        joined.append(item)
    return joined
