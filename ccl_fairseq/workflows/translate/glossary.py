"""A user's own translations: a glossary of terms, and a memory of sentences."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import regex

from ...data.pairs.corpus import Pair
from ...data.verbatim import WORD
from ...errors import note, quoted
from .items import Item

_TOKEN = regex.compile(rf"{WORD.pattern}|\d+|\S", regex.V1)
_PLAIN_APOSTROPHES = str.maketrans("\u2018\u2019\u02bc`\u00b4", "'" * 5)


def by_source(pairs: Iterable[Pair]) -> dict[str, str]:
    """Return each source's translation. Of several the last counts, as the newest."""
    found: dict[str, str] = {}
    others = []
    for pair in (pair for pair in pairs if pair.source and pair.target):
        others += [pair] * (found.get(pair.source, pair.target) != pair.target)
        found[pair.source] = pair.target
    if others:
        example = f"{quoted(others[0].source)} at {others[0].place}"
        note(f"Where a source has several translations, the last is used ({len(others):,} in all, such as {example}).")
    return found


class Glossary:
    """Finds terms as whole words and in any case, but that an abbreviation such as US needs its capitals."""

    def __init__(self, terms: dict[str, str]) -> None:
        self._spellings: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
        for source, target in terms.items():
            self._spellings[_key(_TOKEN.findall(source))][source] = target
        self._lengths = sorted(set(map(len, self._spellings)), reverse=True)

    def __call__(self, sentence: str) -> Iterator[Item]:
        """Yield the terms in a sentence, the longest first."""
        tokens = list(_TOKEN.finditer(sentence))
        key = _key(token[0] for token in tokens)
        for length in self._lengths:
            for first in range(len(key) - length + 1):
                if spellings := self._spellings.get(key[first : first + length]):
                    start, end = tokens[first].start(), tokens[first + length - 1].end()
                    in_any_case = (target for source, target in spellings.items() if not source.isupper())
                    if target := spellings.get(sentence[start:end]) or next(in_any_case, ""):
                        yield Item(start, end, target)


def _key(tokens: Iterable[str]) -> tuple[str, ...]:
    return tuple(token.casefold().translate(_PLAIN_APOSTROPHES) for token in tokens)
