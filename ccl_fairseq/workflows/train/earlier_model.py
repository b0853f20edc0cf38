"""What a run takes from the text in an earlier folder of `ccl train`: sentences to avoid, and pairs to replay."""

from dataclasses import replace

from ...data.pairs.corpus import Pair, sentence_key
from ...data.prepared_folder import read_manifest
from ...errors import note
from ...files.lines import read_lines
from ..model.folder import ModelFolder, language_tag
from .defaults import MOST_HELD_OUT
from .preparing import SEEN, SEVERAL, prepared_file, read_prepared
from .splits import EARLIER, HELD_OUT, Splits, in_random_order, keys_of, sentence_digest


def read_set(model: ModelFolder, split: str) -> list[Pair]:
    """Return one of a folder's sets of pairs, which is empty if its files are not there."""
    if (path := prepared_file(model, split)).is_file():
        rows = [(*pair, direction) for direction, pairs in read_prepared(model, split).items() for pair in pairs]
    else:
        manifest = read_manifest(model.data) or {}
        langs = SEVERAL if "max_frames" in manifest else map(manifest.get, ("source_lang", "target_lang"))
        path, other = (model.corpus / f"{split}.{lang}" for lang in langs)
        if not path.is_file() or not other.is_file():
            return []
        # A tag names only the target, so several sources for one target count as the first.
        directions = {language_tag(pair[1]): tuple(pair) for pair in reversed(model.read_record()["pairs"])}
        rows = []
        for source, target in zip(read_lines(path), read_lines(other), strict=False):
            tag, _, text = source.partition(" ") if manifest.get("tags") else (next(iter(directions)), "", source)
            rows += [(text, target, directions[tag])] if tag in directions else []
    return [Pair(*row, str(path), line) for line, row in enumerate(rows, 1)]


def seen_by(model: ModelFolder) -> set[str]:
    """Return the digests of the sentences that the model, or any that it went on from, was trained on."""
    if not (pairs := read_set(model, "train")):
        note(f"The training text of {model.path} is gone, so the held-out pairs may be ones that it was trained on.")
    inherited = read_lines(path) if (path := model.corpus / SEEN).is_file() else ()
    return {*map(sentence_digest, keys_of(pairs)), *inherited}


def with_replay(splits: Splits, model: ModelFolder, ratio: float) -> Splits:
    """Add `ratio` of the model's training pairs for each new one, and its validation pairs as the set "earlier"."""
    directions, new = splits.directions, splits.pairs["train"]
    if dropped := [pair for pair in model.read_record()["pairs"] if tuple(pair) not in directions]:
        note(f"The new model will not translate {'-'.join(dropped[0])}; to keep that, name its corpus and languages.")
    held_out = keys_of(pair for split in HELD_OUT for pair in splits.pairs[split])

    def sample(pairs: list[Pair], avoided: set[str], most: int) -> list[Pair]:
        fitting = (pair for pair in pairs if pair.direction in directions and avoided.isdisjoint(keys_of([pair])))
        return in_random_order(list(fitting))[:most]

    validation = read_set(model, "valid") + read_set(model, EARLIER)
    earlier = sample(validation, held_out | keys_of(new), MOST_HELD_OUT["valid"])
    # The new translation of a sentence takes the place of the old one.
    avoided = held_out | keys_of(earlier) | {sentence_key(pair.source) for pair in new}
    replayed = sample(read_set(model, "train"), avoided, round(ratio * len(new)))
    return replace(splits, pairs=splits.pairs | {"train": new + replayed, EARLIER: earlier})


def as_held_out_in(folder: ModelFolder, splits: Splits) -> Splits:
    """Return the splits with the sets that the folder's run holds out, if it is a run on the same pairs.

    Earlier releases grouped the pairs by their sources alone, and their folders must resume with their own sets.
    """
    wanted = folder.read_record().get("request", {}).get("the pairs")
    if not splits.held_out or wanted == splits.digest():
        return splits
    places = {pair.source: split for split in splits.held_out for pair in read_set(folder, split)}
    others = "train"
    if not places and (reverse := ModelFolder(folder.reverse)).exists():  # it stopped before it back-translated
        places = {pair.target: split for split in ("valid", "train") for pair in read_set(reverse, split)}
        others = "test"
    pairs: dict[str, list[Pair]] = {split: [] for split in ("train", *splits.held_out)}
    for pair in splits.pool:
        pairs.get(places.get(pair.source, others), pairs["train"]).append(pair)
    restored = replace(splits, pairs=splits.pairs | pairs)
    return restored if restored.digest() == wanted else splits
