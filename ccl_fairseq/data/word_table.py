"""The word table, which gives each word of a source its gloss: its likeliest translation in the training pairs.

A small model learns to copy and to inflect long before it has learned a few thousand rare words by heart.
"""

import bisect
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import regex

from ..errors import CCLError
from ..files.records import read_record, write_record
from .alignment import Links, align_words, joined
from .slots import GLOSS_MARK
from .verbatim import LETTER, UNSPACED, commonest_script, is_copyable

WORD_TABLE, _FORMAT = "word_table.json", 1

_PART = rf"(?:{LETTER}|[\d+])+"  # some alphabets have + as a letter
_WORD = regex.compile(rf"{_PART}(?:(?:['\u2019-]|(?<=\d)[.,](?=\d)){_PART})*", regex.V1)
_WORD_OR_SIGN = regex.compile(rf"{_WORD.pattern}|[\p{{P}}\p{{S}}{UNSPACED}]", regex.V1)
_GLOSS = regex.compile(rf"{GLOSS_MARK}(?: {_WORD.pattern})?", regex.V1)
_MOST_WORDS = 200  # on a side of a pair that is learned from
_STEM, _LEAST_SHARE_OF_STEM = 5, 0.6  # two words are forms of one if they start with so many of the same letters
_CANDIDATES, _LEAST_SUPPORT, _EXCLUSIVENESS = 6, 0.07, 0.2
# The model learns the commonest words by itself, and their glosses would only lengthen each source.
_COMMON_COUNT, _COMMON_SHARE = 300, 0.003
_LEAST_LINK, _LEAST_SHARE_OF_COMPANION = 0.2, 0.3
_REMEMBERED_WORDS = 100_000


class WordTable:
    """Glosses source sentences. `glosses` has a table for each target language's tag, or for "" if there is one.

    A table's keys are in lower case. A gloss is "" where a word is better left to the model.

    Example:
        >>> table = WordTable({"": {"the": "", "horse": "Pferd", "sleeps": "schläft"}})
        >>> table.gloss("The horses met Ada.").replace(GLOSS_MARK, ":")
        'The horses: Pferd met: met Ada: Ada.'
    """

    def __init__(self, glosses: dict[str, dict[str, str]]) -> None:
        self._glosses = glosses
        self._sorted = {tag: sorted(filter(table.__getitem__, table)) for tag, table in glosses.items()}
        self._scripts = {tag: [*map(commonest_script, (each, each.values()))] for tag, each in glosses.items()}
        self._look_up = functools.lru_cache(_REMEMBERED_WORDS)(self._find_gloss)

    @classmethod
    def learn(cls, pairs: Iterable[Sequence[Any]], tags: Sequence[str], earlier: "WordTable | None") -> "WordTable":
        """Learn from pairs whose sources start with one of the tags, if there are any. Earlier entries are kept."""
        by_tag = defaultdict(list)
        for source, target, *_ in pairs:
            tag = _tag_of(source, tags)
            sides = [np.array(_WORD_OR_SIGN.findall(side), object) for side in (source[len(tag) :], target)]
            if all(0 < len(side) <= _MOST_WORDS for side in sides):
                by_tag[tag].append(sides)
        known = earlier._glosses if earlier else {}
        return cls(known | {tag: _choose_glosses(rows) | known.get(tag, {}) for tag, rows in by_tag.items()})

    @classmethod
    def read(cls, folder: Path) -> "WordTable":
        if not (path := folder / WORD_TABLE).is_file():
            raise CCLError(f"{folder} has lost its {WORD_TABLE}; restore it.")
        try:
            return cls(read_record(path, _FORMAT)["glosses"])
        except (KeyError, AttributeError, TypeError):
            raise CCLError(f"{path} is not as ccl wrote it; restore it.") from None

    def write(self, folder: Path) -> None:
        write_record(folder / WORD_TABLE, {"glosses": self._glosses}, _FORMAT)

    def gloss(self, source: str) -> str:
        """Return a source with each word followed by the words of its gloss, each after GLOSS_MARK and a space."""
        tag = _tag_of(source, self._glosses)
        text = source[len(tag) :].replace(GLOSS_MARK, "")

        def with_gloss(found: regex.Match[str]) -> str:
            starts_sentence = found.start() < 3 and not any(map(str.isalnum, text[: found.start()]))
            gloss = self._look_up(tag, found[0], starts_sentence)
            return f"{GLOSS_MARK} ".join([found[0], *gloss.split()])

        return tag + _WORD.sub(with_gloss, text) if tag in self._glosses else source

    def _find_gloss(self, tag: str, word: str, starts_sentence: bool) -> str:
        """Return a word's gloss. One that training lacked takes that of another form of it, or else is its own."""
        table, key, has_capital = self._glosses[tag], word.lower(), word[0].isupper()
        if any(map(str.isdigit, word)):
            return word
        can_copy = is_copyable(word, self._scripts[tag])
        if key not in table and not (has_capital and not starts_sentence and can_copy):  # a name stays
            key = self._other_form(tag, key)
        if key not in table or table[key].lower() == key:
            return word if can_copy or key in table else ""
        return table[key][:1].title() + table[key][1:] if has_capital and starts_sentence else table[key]

    def _other_form(self, tag: str, word: str) -> str:
        """Return the known word that is a word without its elided start, or that shares its stem, or else the word."""
        known, last_part = self._sorted[tag], regex.split("['\u2019]", word)[-1]
        if len(last_part) > 2 and last_part in self._glosses[tag]:
            return last_part
        place = bisect.bisect(known, word)
        near = ((_shared_start(word, each), -len(each), each) for each in known[max(0, place - 3) : place + 3])
        shared, _, other = max(near, default=(0, 0, ""))
        return other if shared >= max(_STEM, _LEAST_SHARE_OF_STEM * max(len(word), len(other))) else word


def without_glosses(text: str) -> str:
    return _GLOSS.sub("", text)


def _shared_start(one: str, other: str) -> int:
    return sum(1 for _ in itertools.takewhile(bool, map(str.__eq__, one, other)))


def _tag_of(source: str, tags: Iterable[str]) -> str:
    return next((tag for tag in tags if tag and source.startswith(tag)), "")


def _choose_glosses(pairs: Sequence[Sequence[np.ndarray]]) -> dict[str, str]:
    """Align pairs of words, and return each source word's gloss, in the case that the targets mostly give it."""
    source, target = (joined(side) for side in zip(*pairs, strict=True))
    read, written = ([word.lower() for word in side[0]] for side in (source, target))
    counts, written_counts = Counter(filter(_WORD.match, read)), Counter(written)
    firsts = [other[0] for _, other in pairs]
    # A first word's capital says nothing, unless the source has none, as in a dictionary.
    cased = Counter(word for own, other in pairs for word in other[not own[0].islower() :])
    letters = set().union(*{*source[0], *target[0]})  # a letter that the text lacks has no subword
    usual_case = {word.lower(): word for word in firsts if not letters.issuperset(word.lower())}
    usual_case |= {word.lower(): word for word, _ in reversed(cased.most_common())}
    can_be_gloss = {word for word in written_counts if _WORD.match(word) and not any(map(str.isdigit, word))}
    linked, stems = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
    links = align_words(source, target)
    for one, other, chance in zip(*(field.tolist() for field in links), strict=True):
        if written[other] in can_be_gloss:
            linked[read[one]][written[other]] += chance
            stems[read[one][:_STEM]][written[other]] += chance
    stem_counts, common = Counter(word[:_STEM] for word in read), max(_COMMON_COUNT, _COMMON_SHARE * len(read))
    of_stem = {stem: found.most_common(_CANDIDATES) for stem, found in stems.items()}
    glosses = {}
    for word, count in counts.items():
        if len(word) >= _STEM:  # its other forms together count as one more occurrence
            linked[word].update({each: n / stem_counts[word[:_STEM]] for each, n in of_stem.get(word[:_STEM], ())})
        gloss, support = _best_supported(dict(linked[word].most_common(_CANDIDATES)), written_counts)
        is_useful = support >= _LEAST_SUPPORT * (count + 1) and count < common
        glosses[word] = gloss if is_useful else ""
    lasts = set((target[1].cumsum() - 1).tolist())
    phrases = _with_companions(glosses, links.likely(_LEAST_LINK), read, written, lasts, can_be_gloss)
    return {word: " ".join(usual_case.get(each, each) for each in phrase) for word, phrase in phrases.items()}


def _with_companions(
    glosses: Mapping[str, str], links: Links, read: list[str], written: list[str], lasts: set[int], words: set[str]
) -> dict[str, list[str]]:
    """Return each gloss with the words that often stand just before and after it, and translate no other word.

    One word of a source may need several, as "not" or "he" beside a verb. `lasts` are the places that end a target.
    """
    pairs = np.column_stack([links.source, links.target])[links.chance.argsort(kind="stable")].tolist()
    owners, counts = {other: one for one, other in pairs}, Counter[str]()  # the likeliest link comes last, and stays
    beside = defaultdict[tuple[str, int], Counter[str]](Counter)
    for one, other in pairs:
        if glosses.get(read[one]) == written[other]:
            counts[read[one]] += 1
            for place in (other - 1, other + 1):
                is_inside = place >= 0 and min(place, other) not in lasts
                if is_inside and written[place] in words and owners.get(place, one) == one:
                    beside[read[one], place - other][written[place]] += 1

    def usual(word: str, side: int) -> list[str]:
        least = _LEAST_SHARE_OF_COMPANION * (counts[word] + 1)
        return [each for each, n in beside.get((word, side), Counter()).most_common(1) if n >= least]

    return {word: [*usual(word, -1), gloss, *usual(word, 1)] for word, gloss in glosses.items()}


def _best_supported(links: Mapping[str, float], counts: Mapping[str, int]) -> tuple[str, float]:
    """Return the best of a word's translations, and its support. Forms of one word support each other."""
    runs = {word: {f" {word} "[start : start + 3] for start in range(len(word))} for word in links}
    support = {
        word: sum(n * 2 * len(own & runs[other]) / (len(own) + len(runs[other])) for other, n in links.items())
        for word, own in runs.items()
    }
    # A common word is linked to many others by chance.
    best = max(links, key=lambda word: support[word] * (links[word] / (counts[word] + 1)) ** _EXCLUSIVENESS, default="")
    return best, support.get(best, 0.0)
