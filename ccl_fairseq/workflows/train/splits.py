"""From the pairs that were read to training, validation and test sets. No pair is lost without a finding."""

import hashlib
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ...data.images.captions import photograph_id
from ...data.images.image_lists import Caption
from ...data.options import Layout
from ...data.pairs.corpus import Pair, read_pairs, sentence_key
from ...data.pairs.sides import Direction
from ...data.provenance import digest_of_texts
from ...data.speech.clip import Clip
from ...errors import CCLError
from ...limits import MAX_PAIRS_IN_MEMORY
from .defaults import held_out_pairs

HELD_OUT, DICTIONARY = ("valid", "test"), "dictionary"
EMPTY, DUPLICATE, COPY = "a side is empty", "a duplicate", "an untranslated copy"
IN_TRAINING = ("its source is also in training", "its target is also in training")
_NEXT_TO_HELD_OUT = "it shares a sentence with a held-out pair"
# Sets that a run may add: an earlier model's validation pairs, and the part of "valid" that is translated.
EARLIER, SAMPLE = "earlier", "sample"
_SMALL_GROUP = 3  # pairs in one direction; larger groups would crowd the other sentences out
_FEWEST_IN_SAMPLE = 16  # for each direction


class Finding(NamedTuple):
    """A line that was left out or is doubtful, for findings.tsv."""

    pair: Pair
    split: str
    what: str
    is_left_out: bool
    other: Pair | None = None  # the training pair that it repeats


@dataclass
class Splits:
    """The training, validation and test pairs, and what was found among them."""

    pairs: dict[str, list[Pair]]
    findings: list[Finding] = field(default_factory=list)
    held_out: tuple[str, ...] = ()  # the splits that were taken from the training pairs
    clips: dict[str, Clip] = field(default_factory=dict)  # for speech, by the name that stands as a pair's source
    pool: Sequence[Pair] = ()  # the pairs that the held-out splits were taken from
    seen: Collection[str] = ()  # the digests of the sentences that the model of --from was trained on
    photographs: dict[Pair, Path] = field(default_factory=dict)
    image_model: str = ""  # which makes their features
    back_translated: int = 0  # how many of the training pairs, of which they are the last

    @property
    def directions(self) -> list[Direction]:
        # The training pairs of a prepared folder are not read.
        return sorted({pair.direction for pair in self.pairs["train"] or self.pairs["valid"]})

    @property
    def media(self) -> str | None:
        return "speech" if self.clips else "images" if self.photographs else None

    def source_of(self, pair: Pair) -> str | Clip | Caption:
        """Return what a `Translator` is given for a pair."""
        if self.photographs:
            return Caption(pair.source, self.photographs[pair])
        return self.clips.get(pair.source, pair.source)

    def digest(self) -> str:
        """Return a digest of the content alone, so that the files may move."""
        rows = ((split, *pair.direction, *pair[:2]) for split, pairs in self.pairs.items() for pair in pairs)
        images = (photograph_id(path) + self.image_model for path in self.photographs.values())
        return digest_of_texts(itertools.chain(map("\t".join, rows), images))

    def scored(self, split: str) -> list[Pair]:
        """Return the pairs of a set that are translated and scored, which for "valid" may be its sample."""
        return (split == "valid" and self.pairs.get(SAMPLE)) or self.pairs.get(split, [])

    def only(self, split: str) -> "Splits":
        """Return the splits with every set but this one empty."""
        pairs = {name: list[Pair]() for name in self.pairs} | {split: self.scored(split)}
        return Splits(pairs, clips=self.clips, photographs=self.photographs)

    def with_sample(self, characters: float) -> "Splits":
        """Add a sample of the validation set, if its targets have more than so many characters."""
        valid, sample = self.pairs["valid"], set[Pair]()
        if (size := count_characters(valid)) <= characters:
            return self
        for direction in self.directions:
            own = in_random_order([pair for pair in valid if pair.direction == direction])
            sample.update(own[: max(_FEWEST_IN_SAMPLE, round(len(own) * characters / size))])
        return replace(self, pairs=self.pairs | {SAMPLE: [pair for pair in valid if pair in sample]})


def count_characters(pairs: Iterable[Pair]) -> int:
    """Return the length of the targets, which the time to translate goes by."""
    return sum(len(pair.target) for pair in pairs)


def keys_of(pairs: Iterable[Pair]) -> set[str]:
    """Return the `sentence_key` of every source and target."""
    return {sentence_key(text) for pair in pairs for text in pair[:2]}


def sentence_digest(key: str) -> str:
    """Return a short hash of a sentence, which serves as its fingerprint and as its place in a random order."""
    return hashlib.md5(key.encode(), usedforsecurity=False).hexdigest()[:16]


def in_random_order(pairs: Sequence[Pair]) -> list[Pair]:
    """Return the pairs in an order that looks random, and depends on their text alone."""
    return sorted(pairs, key=lambda pair: sentence_digest(pair.target + pair.source))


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
    """Return the three sets. One that is not given is held out of `train`, avoiding the digests in `seen`.

    The entries of a `DICTIONARY` among the given sets join the training pairs, and none of them is held out.
    """
    training, findings = _drop_faulty(given["train"], keep_all)
    if not training:
        raise CCLError(
            "Every training pair has an empty side or the same text on both; check -s, -t and --columns, "
            "or give --keep-all if copies are what the model should learn."
        )
    missing = tuple(split for split in HELD_OUT if split not in given)
    parts = _hold_out(training, missing, seen) if missing else {"train": training}
    findings += [Finding(pair, "train", _NEXT_TO_HELD_OUT, True) for pair in parts.pop("neither", ())]
    pairs = {**given, **parts}
    entries, faulty = _drop_faulty(given.get(DICTIONARY, ()), keep_all=False)
    held = keys_of(pair for split in HELD_OUT for pair in pairs[split]) if entries else set()
    findings += faulty + [Finding(each, "train", _NEXT_TO_HELD_OUT, True) for each in entries if keys_of([each]) & held]
    pairs["train"] = pairs["train"] + [each for each in entries if not keys_of([each]) & held]
    splits = Splits({split: pairs[split] for split in ("train", *HELD_OUT)}, findings, missing, {}, training, seen)
    directions = splits.directions
    for split in (split for split in HELD_OUT if split in given):
        if stray := next((pair for pair in given[split] if pair.direction not in directions), None):
            raise CCLError(f"{stray.file} is in {'-'.join(stray.direction)}, and no training pair is; leave it out.")
        findings += _also_in_training(given[split], split, pairs["train"], seen)
    return splits


def _drop_faulty(pairs: Iterable[Pair], keep_all: bool) -> tuple[list[Pair], list[Finding]]:
    """Return the pairs that are fit to train on, and findings for empty sides, copies and duplicates."""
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


def _hold_out(pairs: Sequence[Pair], splits: Sequence[str], seen: Collection[str]) -> dict[str, list[Pair]]:
    """Return "train" and each of the splits, which share no sentence, and as "neither" the pairs that linked them."""
    sizes = Counter(pair.direction for pair in pairs)
    wanted = {(split, each): held_out_pairs(size, split) for split in splits for each, size in sizes.items()}
    keys = [(sentence_key(pair.source), sentence_key(pair.target)) for pair in pairs]
    room, places = dict(wanted), dict[int, str]()

    def place(rows: list[int], most: float, unfilled: float) -> bool:
        """Hold the rows out, if they are few enough and a split still lacks more than that share of its pairs."""
        needs = Counter(pairs[row].direction for row in rows)
        fitting = [name for name in splits if any(room[name, each] > unfilled * wanted[name, each] for each in needs)]
        if not fitting or max(needs.values()) > most:
            return False
        if seen and any(sentence_digest(key) in seen for row in rows for key in keys[row]):
            return False
        split = max(fitting, key=lambda split: min(room[split, each] for each in needs))
        places.update(dict.fromkeys(rows, split))
        room.update({(split, each): max(0, room[split, each] - count) for each, count in needs.items()})
        return True

    groups = sorted(_groups(keys), key=lambda rows: sentence_digest(min(keys[row][0] for row in rows)))
    for most, unfilled in ((_SMALL_GROUP, 0), (min(sizes.values()) / 4, 0.25)):
        for rows in itertools.takewhile(lambda _: any(room.values()), groups):
            if rows[0] not in places:
                place(rows, most, unfilled)
    if any(room[each] > wanted[each] / 2 for each in room):  # nearly all is one group, so single pairs are cut out
        rows_with = defaultdict(list)
        for row, key in ((row, key) for row, both in enumerate(keys) for key in both):
            rows_with[key].append(row)
        for row in sorted(range(len(pairs)), key=lambda row: sentence_digest("\t".join(keys[row]))):
            first, second = (rows_with[key] for key in keys[row])
            is_loose = len(first) + len(second) <= 2 * _SMALL_GROUP * len(sizes)
            if is_loose and places.keys().isdisjoint(first + second) and place([row], 1, 0):
                places |= {other: "neither" for other in first + second if other != row}
    parts: dict[str, list[Pair]] = {split: [] for split in ("train", *splits, "neither")}
    for row, pair in enumerate(pairs):
        parts[places.get(row, "train")].append(pair)
    for split in ("train", *splits):
        if lacking := sorted(sizes.keys() - {pair.direction for pair in parts[split]}):
            raise CCLError(
                f"Of the {sizes[lacking[0]]:,} pairs in {'-'.join(lacking[0])}, too few have sentences "
                f"{'that are new to the model' if seen else 'of their own'} to hold some out; "
                "give more pairs, or give --valid and --test."
            )
    return parts


def _groups(keys: Sequence[tuple[str, str]]) -> Iterable[list[int]]:
    """Return the groups of rows that are linked, directly or through others, by a sentence on either side."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    nodes: dict[str, int] = {}
    starts, ends = ([nodes.setdefault(key, len(nodes)) for key in side] for side in zip(*keys, strict=True))
    graph = coo_array(([True] * len(keys), (starts, ends)), (len(nodes), len(nodes)))
    groups = defaultdict(list)
    for row, label in enumerate(connected_components(graph, directed=False)[1][starts].tolist()):
        groups[label].append(row)
    return groups.values()


def _also_in_training(given: list[Pair], split: str, training: list[Pair], seen: Collection[str]) -> Iterator[Finding]:
    """Yield the lines of a user's own set that were trained on. They stay, so that scores compare with others'."""
    wanted = keys_of(given)
    twins = {key: pair for pair in reversed(training) for key in map(sentence_key, pair[:2]) if key in wanted}
    for pair in given:
        for key, what in zip(map(sentence_key, pair[:2]), IN_TRAINING, strict=True):
            if key in twins or sentence_digest(key) in seen:
                yield Finding(pair, split, what, False, twins.get(key))
                break
