"""Synthetic pairs from a corpus's own parts: chunks strung together, and phrases that give way to others."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..alignment import Array, Sentences, joined, joined_ranges, places_in_runs
from ..slots import GLOSS_MARK, SLOTS
from .phrases import Spelling, find_phrases
from .subword_dropout import WORD_START

# A phrase pair is drawn in proportion to its count to this power, so rare ones are met far more often than they were.
_POWER = 0.3
_CHUNKS_IN_A_RUN, _SHARE_OF_LONE_RUNS = 2, 0.1  # a lone run teaches words and labels
_LITERALNESS = 8
_RARE, _SHARE_OF_COMMON = 3, 0.1  # a phrase that is neither rare nor a copy gets a stand-in so much less often
_INVENTED, _MOST_INVENTED_SUBWORDS = 10_000, 6


class Rates(NamedTuple):
    """How much of a batch to change, as in `BatchPlan`."""

    chunked: float
    swapped: float
    stand_ins: float


class Recombiner:
    """Makes synthetic pairs from a corpus of one direction, whose sides lack their end symbols and any tags.

    `symbols` are each side's dictionary. Slots and invented names need the two to be the same.
    """

    def __init__(self, sides: Sequence[Sentences], symbols: Sequence[Sequence[str]]) -> None:
        spellings = list(map(Spelling, symbols))
        places, lengths, texts, self._cuts = find_phrases(sides, spellings)
        self._summed_cuts = self._cuts.sum(0)  # the tokens of both sides before each cut
        self._first_chunk = self._summed_cuts.searchsorted(np.append(0, (sides[0][1] + sides[1][1]).cumsum()))
        self._first_phrase = places[0].searchsorted(self._cuts[0])  # of each chunk
        self._linked = np.append(0, lengths[0].cumsum())[self._first_phrase]  # the source tokens in phrases before each
        self._has_space = np.stack(
            [each.has_space[sides[side][0][places[side]]] for side, each in enumerate(spellings)]
        )

        keys = list(zip(*texts, strict=True))
        counts, source_counts = Counter(keys), Counter(texts[0])
        is_text = {key: all(any(map(str.isalnum, text)) for text in key) for key in counts}
        weights = np.array([counts[key] ** (_POWER - 1) for key in keys])
        has_words = np.array([is_text[key] for key in keys], bool)
        is_unusual = np.array([source == target or source_counts[source] <= _RARE for source, target in keys], bool)
        self._can_swap = has_words & self._has_space.all(0)
        self._stand_in_shares = has_words * np.where(is_unusual, 1, _SHARE_OF_COMMON)
        self._weights_of_any, self._weights_of_swaps = weights.cumsum(), (weights * self._can_swap).cumsum()
        # Where little aligns, strings of chunks would crowd out the corpus with a few of its pairs.
        self.different, self._share_aligned = len(counts), min(1, 2 * len(keys) / len(sides[0][1]))

        # Stand-ins follow the corpus's own phrases, slots first, so that every change is one phrase for another.
        slots, invented = _make_stand_ins(symbols[0]) if symbols[0] == symbols[1] else ([], [])
        self._first_slot, self._slots, self._invented = len(keys), len(slots), len(invented)
        mark = [symbols[0].index(GLOSS_MARK)] if GLOSS_MARK in symbols[0] else []
        glossed = [name + mark + name if mark else name for name in invented]
        added = [joined([np.array(each, int) for each in [*slots, *names, []]]) for names in (glossed, invented)]
        self._tokens = [np.append(sides[side][0], added[side][0]) for side in (0, 1)]
        starts = [len(sides[side][0]) + sizes.cumsum() - sizes for side, (_, sizes) in enumerate(added)]
        self._places, self._lengths = np.hstack([places, starts]), np.hstack([lengths, [each[1] for each in added]])

    def make(self, ids: Array, rates: Rates, random: np.random.Generator) -> list[Sentences]:
        """Return the sources and the targets that take the place of the pairs `ids`."""
        row, first, after = self._choose_runs(ids, rates.chunked * self._share_aligned, random)
        run, number = places_in_runs(self._first_phrase[after] - self._first_phrase[first])
        old = self._first_phrase[first][run] + number
        new = self._choose_phrases(row[run], old, rates, random)
        run, old, new = run[new != old], old[new != old], new[new != old]
        is_slot, sides = (self._first_slot <= new) & (new < self._first_slot + self._slots), []
        for side, tokens in enumerate(self._tokens):
            starts, sizes = self._cuts[side, first], self._cuts[side, after] - self._cuts[side, first]
            skipped = is_slot & ~self._has_space[side, old]  # a slot's space
            at, new_sizes = (sizes.cumsum() - sizes - starts)[run] + self._places[side, old], self._lengths[side, new]
            # An old phrase's first token makes room for the new phrase, and its others go.
            copies = np.ones(sizes.sum(), np.int64)
            copies[joined_ranges(at, self._lengths[side, old])] = 0
            copies[at] = new_sizes = new_sizes - skipped
            places = joined_ranges(starts, sizes).repeat(copies)
            filled = joined_ranges((copies.cumsum() - copies)[at], new_sizes)
            places[filled] = joined_ranges(self._places[side, new] + skipped, new_sizes)
            sides.append((tokens[places], np.bincount(row.repeat(sizes), copies, len(ids)).astype(np.int64)))
        return sides

    def _choose_runs(self, ids: Array, chunked: float, random: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return each run's row, first chunk and past-the-last chunk. A pair that stays is one run, of all its chunks.

        Any other gives way to runs from all over the corpus, each around a phrase, that together are about as long.
        """
        first, after, summed = self._first_chunk[ids], self._first_chunk[ids + 1], self._summed_cuts
        is_chunked = random.random(len(ids)) < chunked
        if not is_chunked.any():
            return np.arange(len(ids)), first, after
        room = (summed[after] - summed[first]) * is_chunked * (random.random(len(ids)) >= _SHARE_OF_LONE_RUNS)
        shape = (len(ids), room.max() // 4 + 2)
        middle = self._first_phrase.searchsorted(_draw(self._weights_of_any, shape, random), "right") - 1
        pair, chunks = self._first_chunk.searchsorted(middle, "right"), random.geometric(1 / _CHUNKS_IN_A_RUN, shape)
        starts = np.maximum(middle - random.integers(chunks), self._first_chunk[pair - 1])
        ends = np.minimum(starts + chunks, self._first_chunk[pair])
        starts[~is_chunked, 0], ends[~is_chunked, 0] = first[~is_chunked], after[~is_chunked]
        # Source words that nothing translates would teach the model to leave words out.
        linked = (self._linked[ends] - self._linked[starts]) / (self._cuts[0, ends] - self._cuts[0, starts])
        is_first, is_kept = np.arange(shape[1]) == 0, random.random(shape) < linked**_LITERALNESS
        sizes = (summed[ends] - summed[starts]) * (is_first | is_kept)
        fits = is_first | (is_kept & (sizes.cumsum(1) - sizes / 2 < room[:, None]))
        return fits.nonzero()[0], starts[fits], ends[fits]

    def _choose_phrases(self, row: Array, old: Array, rates: Rates, random: np.random.Generator) -> Array:
        """Return the phrase that takes each old one's place: another of the corpus, a stand-in, or itself."""
        new, is_swapped = old.copy(), (random.random(len(old)) < rates.swapped) & self._can_swap[old]
        if is_swapped.any():
            new[is_swapped] = _draw(self._weights_of_swaps, is_swapped.sum(), random)
        is_chosen = random.random(len(old)) < rates.stand_ins * self._stand_in_shares[old]
        rows = row.max(initial=0) + 1
        is_slot = is_chosen & (random.random(rows) < 0.5 * bool(self._slots))[row]
        is_name = is_chosen & ~is_slot & self._can_swap[old] & bool(self._invented)
        new[is_name] = self._first_slot + self._slots + random.integers(max(1, self._invented), size=is_name.sum())
        places = np.flatnonzero(is_slot)
        rank = np.arange(len(places)) - row[places].searchsorted(row[places])  # no row has a slot twice
        places, rank = places[rank < self._slots], rank[rank < self._slots]
        new[places] = self._first_slot + random.random((rows, self._slots)).argsort(1)[row[places], rank]
        return new


def _draw(summed_weights: Array, shape: int | tuple[int, int], random: np.random.Generator) -> Array:
    return summed_weights.searchsorted(random.random(shape) * summed_weights[-1], "right")


def _make_stand_ins(symbols: Sequence[str]) -> tuple[list[list[int]], list[list[int]]]:
    """Return the dictionary's slots, each after a space, and names, words and numbers invented from its symbols."""
    ids, random = {symbol: index for index, symbol in enumerate(symbols)}, np.random.default_rng(0)
    slots = [[ids[WORD_START], ids[slot]] for slot in SLOTS] if {WORD_START, *SLOTS} <= ids.keys() else []
    starts = {index: symbol[1:] for symbol, index in ids.items() if symbol[0] == WORD_START and len(symbol) < 5}
    inner = {index: symbol for symbol, index in ids.items() if symbol.isalnum() and len(symbol) < 4}
    invented = []
    for can_start, can_follow, share in (
        (str.istitle, str.islower, 0.5),
        (str.islower, str.islower, 0.35),  # a word that the table lacks is its own gloss
        (str.isdigit, str.isdigit, 0.15),
    ):
        first = [index for index, text in starts.items() if can_start(text)]
        others = [index for index, text in inner.items() if can_follow(text)]
        if first and others:
            count = int(share * _INVENTED)
            rest = random.choice(others, (count, _MOST_INVENTED_SUBWORDS - 1))
            drawn = np.column_stack([random.choice(first, count), rest]).tolist()
            invented += [each[: 2 + number % rest.shape[1]] for number, each in enumerate(drawn)]
    return slots, invented
