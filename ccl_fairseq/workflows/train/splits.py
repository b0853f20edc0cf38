"""From the pairs that were read to training, validation and test sets. No pair is lost without a finding."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...data.options import Layout
from ...data.pairs.reading import Pair, read_pairs, sentence_key
from ...data.pairs.sides import Direction
from ...data.provenance import digest_of_texts
from ...data.speech.clip import Clip
from ...errors import CCLError
from ...limits import MAX_PAIRS_IN_MEMORY
from .defaults import held_out_pairs

HELD_OUT = ("valid", "test")
EMPTY, DUPLICATE, COPY = "a side is empty", "a duplicate", "an untranslated copy"
IN_TRAINING = "its source is also in training"


class Finding(NamedTuple):
    pair: Pair
    split: str
    what: str
    is_left_out: bool
    other: Pair | None = None  # the training pair that it repeats


@dataclass
class Splits:
    pairs: dict[str, list[Pair]]
    findings: list[Finding] = field(default_factory=list)
    held_out: tuple[str, ...] = ()  # the splits that were taken from the training pairs
    clips: dict[str, Clip] = field(default_factory=dict)  # for speech, by the name that stands as a pair's source

    @property
    def directions(self) -> list[Direction]:
        return sorted({pair.direction for pair in self.pairs["train"]})

    def digest(self) -> str:
        """Of the text alone, so the files may move."""
        rows = ((split, *pair.direction, *pair[:2]) for split, pairs in self.pairs.items() for pair in pairs)
        return digest_of_texts(map("\t".join, rows))


def read_corpora(names: Iterable[str | Path], directions: Sequence[Direction], layout: Layout) -> list[Pair]:
    pairs: list[Pair] = []
    for name in names:
        for pair in tqdm(read_pairs(name, directions, layout), f"Reading {name}", unit=" pairs", delay=2):
            pairs.append(pair)
            if len(pairs) > MAX_PAIRS_IN_MEMORY:
                raise CCLError(
                    f"With {name} there are over {MAX_PAIRS_IN_MEMORY:,} pairs, the limit; "
                    "for so many, use ccl prepare text and fairseq-train, which do not hold them in memory."
                )
    return pairs


def make_splits(given: Mapping[str, list[Pair]], *, keep_all: bool = False, seen: Collection[str] = ()) -> Splits:
    """A split that is not given is held out of `train`. `seen` are the keys of sources that may not be held out."""
    training, findings = sift(given["train"], keep_all)
    if not training:
        raise CCLError(
            "Every training pair has an empty side or the same text on both; check -s, -t and --columns, "
            "or give --keep-all if copies are what the model should learn."
        )
    missing = tuple(split for split in HELD_OUT if split not in given)
    pairs = {**given, **hold_out(training, missing, seen)}
    splits = Splits({split: pairs[split] for split in ("train", *HELD_OUT)}, findings, missing)
    directions = splits.directions
    for split in (split for split in HELD_OUT if split in given):
        if stray := next((pair for pair in given[split] if pair.direction not in directions), None):
            raise CCLError(f"{stray.file} is in {'-'.join(stray.direction)}, and no training pair is; leave it out.")
        findings += _also_in_training(given[split], split, pairs["train"])
    return splits


def sift(pairs: Iterable[Pair], keep_all: bool = False) -> tuple[list[Pair], list[Finding]]:
    """The pairs that are fit to train on, and the findings."""
    kept, findings = [], []
    firsts: dict[tuple[str, str, Direction], Pair] = {}
    for pair in pairs:
        first = firsts.setdefault(pair[:3], pair)
        if not pair.source or not pair.target:
            findings.append(Finding(pair, "train", EMPTY, True))
            continue
        if pair.source.casefold() == pair.target.casefold():
            findings.append(Finding(pair, "train", COPY, not keep_all))
        elif first is not pair:
            findings.append(Finding(pair, "train", DUPLICATE, not keep_all, first))
        if keep_all or not findings or findings[-1].pair is not pair:
            kept.append(pair)
    return kept, findings


def hold_out(pairs: Sequence[Pair], splits: Sequence[str], seen: Collection[str] = ()) -> dict[str, list[Pair]]:
    """`train` and each of the splits, in the corpus's order. The choice goes by the text, and not by its order."""
    sizes = Counter(pair.direction for pair in pairs)
    room = {(split, each): held_out_pairs(size, split) for split in splits for each, size in sizes.items()}
    places: dict[int, str] = {}
    for keys, rows in sorted(_groups(pairs), key=lambda group: hashlib.md5(min(group[0]).encode()).digest()):
        if not any(room.values()):
            break
        needs = Counter(pairs[row].direction for row in rows)
        # A few pairs with many translations would crowd the others out.
        if any(key in seen for key in keys) or max(needs.values()) > 3:
            continue
        if fitting := [split for split in splits if any(room[split, each] for each in needs)]:
            split = max(fitting, key=lambda split: min(room[split, each] for each in needs))
            places |= dict.fromkeys(rows, split)
            room |= {(split, each): max(0, room[split, each] - count) for each, count in needs.items()}
    parts: dict[str, list[Pair]] = {split: [] for split in ("train", *splits)}
    for row, pair in enumerate(pairs):
        parts[places.get(row, "train")].append(pair)
    for part in parts.values() if splits else ():
        if lacking := sorted(sizes.keys() - {pair.direction for pair in part}):
            raise CCLError(
                f"Of the {sizes[lacking[0]]:,} pairs in {'-'.join(lacking[0])}, too few have a source of their own to "
                "hold some out; give more pairs, or give --valid and --test."
            )
    return parts


def _groups(pairs: Sequence[Pair]) -> Iterator[tuple[set[str], list[int]]]:
    """The rows that must stay together, with their sources' keys.

    Those share a source. In a model of both directions, one's target may also be another's source.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    source_langs = {pair.direction[0] for pair in pairs}
    keys = [sentence_key(pair.source) for pair in pairs]
    nodes = {key: index for index, key in enumerate(dict.fromkeys(keys))}
    starts = [nodes[key] for key in keys]
    ends = [
        nodes.setdefault(sentence_key(pair.target), len(nodes)) if pair.direction[1] in source_langs else start
        for pair, start in zip(pairs, starts, strict=True)
    ]
    graph = coo_array(([True] * len(pairs), (starts, ends)), (len(nodes), len(nodes)))
    groups = defaultdict(list)
    for row, label in enumerate(connected_components(graph, directed=False)[1][starts].tolist()):
        groups[label].append(row)
    return (({keys[row] for row in rows}, rows) for rows in groups.values())


def _also_in_training(given: Sequence[Pair], split: str, training: Iterable[Pair]) -> list[Finding]:
    """The user's own sets stay as they are, so that their scores compare with other people's."""
    keys = [(sentence_key(pair.source), pair.direction) for pair in given]
    wanted, twins = set(keys), dict[tuple[str, Direction], Pair]()
    for pair in training:
        if (key := (sentence_key(pair.source), pair.direction)) in wanted:
            twins.setdefault(key, pair)
    found = zip(given, map(twins.get, keys), strict=True)
    return [Finding(pair, split, IN_TRAINING, False, twin) for pair, twin in found if twin]
