"""From parallel text to a folder that stock fairseq reads."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...files.lines import read_lines
from ...limits import MAX_TEXT_CHARACTERS
from ..augment.cipher import Cipher, choose_alphabet, describe_views, source_names
from ..images.image_lists import image_list, read_image_names
from ..options import Layout, TextOptions
from ..pairs.corpus import Corpus, find_file
from ..prepared_folder import (
    FILTERED_LINES,
    KEPT_LINES,
    SUBWORD_MODEL,
    check_destination,
    describe_references,
    keep_references,
    write_manifest,
)
from ..subwords import END_ID, FIRST_ID, UNKNOWN_ID, Subwords
from ..subwords.bpe import learn_bpe_subwords
from ..subwords.sentence_pieces import learn_sentence_pieces
from ..subwords.t5 import read_t5_subwords, translation_prefix
from .earlier_vocabulary import EarlierVocabulary

_BATCH_PAIRS = 2_000

Row = tuple[list[int], ...]  # the source, the target, and then each enciphered source


@dataclass
class SplitReport:
    """What became of one split's lines. The manifest stores it."""

    lines: int
    kept: int = 0
    filtered: dict[str, int] = field(default_factory=dict)
    with_empty_side: int = 0
    longest: int = 0
    subwords: int = 0
    unknown: int = 0
    has_images: bool = False
    lacking: dict[str, int] = field(default_factory=dict)  # characters, under --vocabulary-from


def prepare_text(
    prefixes: Mapping[str, str | Path | Sequence[str | Path]],
    out: Path,
    options: TextOptions,
    image_lists: dict[str, Path] | None = None,
    *,
    layout: Layout | None = None,
    tags: Sequence[str] = (),
    may_shrink: bool = False,
) -> dict[str, SplitReport]:
    """Write a prepared folder, and return each split's counts. Only `train` is filtered.

    `prefixes` maps each split's name to a prefix or a file of pairs, or to several.
    `image_lists` takes the place of the PREFIX.images files. `tags` are words that start the sources, and each
    becomes one subword. With `may_shrink`, a text that is too small for the vocabulary's size gets a smaller one.
    """
    options.check()
    earlier = EarlierVocabulary(Path(options.vocabulary_from)) if options.vocabulary_from else None
    langs = (options.source_lang, options.target_lang)
    names = {split: [each] if isinstance(each, str | os.PathLike) else each for split, each in prefixes.items()}
    endings = ["", *(f".{each}{packed}" for each in (*langs, "images") for packed in ("", ".gz"))]
    inputs = (Path(f"{name}{ending}") for each in names.values() for name in each for ending in endings)
    check_destination(out, options.overwrite, filter(Path.is_file, inputs))
    corpora = {split: Corpus(each, langs, layout) for split, each in names.items()}
    image_lists = _find_image_lists(names) if image_lists is None else image_lists
    for split, path in image_lists.items():
        deque(read_image_names(path, corpora[split].lines), maxlen=0)  # so that a fault shows at once
    if options.tokenizer and options.source_prefix is None:
        options = replace(options, source_prefix=translation_prefix(options.tokenizer, *langs))
    if earlier:
        options = replace(options, source_prefix=earlier.source_prefix(options))
    choose = earlier.alphabet if earlier else choose_alphabet
    alphabet = choose(options, corpora["train"].source_characters()) if options.cipher_keys else None
    ciphers = [] if alphabet is None else [Cipher(alphabet, key) for key in options.cipher_keys]

    with atomic_folder(out) as folder:
        subwords = earlier.subwords if earlier else _new_subwords(corpora["train"], ciphers, options, tags, may_shrink)
        (folder / subwords.file_name).write_bytes(subwords.model)
        reports = {split: SplitReport(corpus.lines) for split, corpus in corpora.items()}
        for split, corpus in corpora.items():
            texts = _with_ciphertexts(corpus, ciphers, f"Writing {split}")
            if earlier:
                texts = earlier.counting_lacks(texts, reports[split].lacking)
            rows = _encode(texts if split == "train" else keep_references(texts, folder, split, langs), subwords)
            if split == "train":
                rows = _filter(rows, corpus, folder, options, reports[split])
            if options.source_prefix:
                rows = _prefixed(rows, subwords.encode([options.source_prefix])[0])
            source, *views = source_names(split, *langs, options.cipher_keys)
            stems = [folder / name for name in (source, f"{split}.{'-'.join(langs)}.{options.target_lang}", *views)]
            counts = _binarize(rows, stems, FIRST_ID + len(subwords.pieces), reports[split])
            if split == "train":
                _write_dictionaries(folder, langs, subwords, counts)
            if split in image_lists:
                _write_image_list(image_lists[split], folder, split, reports[split])
        manifest = {name: value for name, value in asdict(options).items() if name != "overwrite"}
        manifest["splits"] = {split: asdict(report) for split, report in reports.items()}
        held_out = (split for split in corpora if split != "train")
        manifest["references"] = {split: describe_references(folder, split, langs) for split in held_out}
        if earlier.is_private if earlier else subwords.file_name == SUBWORD_MODEL:
            manifest["private_subwords"] = True  # so an export need not look for revealing pieces
        if tags:
            manifest["tags"] = list(tags)
        if alphabet is not None:
            manifest["cipher"] = describe_views(folder, list(corpora), options, alphabet)
        write_manifest(folder, manifest)
    return reports


def _find_image_lists(names: Mapping[str, Sequence[str | Path]]) -> dict[str, Path]:
    """Return the PREFIX.images file of each split that has one."""
    found = {}
    for split, prefixes in names.items():
        for path in (path for prefix in prefixes if (path := find_file(prefix, "images")) and not path.is_dir()):
            if len(prefixes) > 1:
                raise CCLError(f"{path} names the images of only one of the corpora for {split}; join their files.")
            found[split] = path
    return found


def _with_ciphertexts(corpus: Corpus, ciphers: Sequence[Cipher], activity: str) -> Iterator[tuple[str, ...]]:
    """Yield each source and target, followed by the source under each cipher."""
    return ((source, target, *(cipher(source) for cipher in ciphers)) for source, target in corpus.pairs(activity))


def _new_subwords(
    train: Corpus, ciphers: Sequence[Cipher], options: TextOptions, tags: Sequence[str], may_shrink: bool
) -> Subwords:
    if options.tokenizer:
        return read_t5_subwords(options.tokenizer)
    rows = _with_ciphertexts(train, ciphers, "Learning subwords")
    if options.bpe_merges:
        return learn_bpe_subwords(itertools.chain.from_iterable(rows), options.bpe_merges)
    characters = train.characters * (2 + len(ciphers)) // 2  # a view is about as long as a side
    return learn_sentence_pieces(
        rows, characters, options.vocab_size, options.character_coverage, tags=tags, may_shrink=may_shrink
    )


def _encode(texts: Iterator[tuple[str, ...]], subwords: Subwords) -> Iterator[Row]:
    while batch := list(_next_batch(texts)):
        yield from zip(*map(subwords.encode, zip(*batch, strict=True)), strict=True)


def _next_batch(texts: Iterator[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Yield the next batch's rows, fewer after long lines, since a subword takes far more memory than its letters."""
    characters = 0
    for row in itertools.islice(texts, _BATCH_PAIRS):
        yield row
        characters += sum(map(len, row))
        if characters > 2 * MAX_TEXT_CHARACTERS:
            return


def _filter(
    rows: Iterator[Row], corpus: Corpus, folder: Path, options: TextOptions, report: SplitReport
) -> Iterator[Row]:
    """Yield the training rows to keep, and write the lists of kept and filtered lines."""
    reasons: Counter[str] = Counter()
    # In a table, or in a second corpus, a pair's number is not its line in a file.
    places = itertools.repeat("") if corpus.is_one_prefix else (f"\t{place}" for place in corpus.places())
    with (
        (folder / KEPT_LINES).open("w") as kept,
        (folder / FILTERED_LINES).open("w", encoding="utf-8", errors="replace") as filtered,
    ):
        filtered.write("line\treason\n" if corpus.is_one_prefix else "line\treason\tplace\n")
        for number, (row, place) in enumerate(zip(rows, places, strict=False), 1):
            if reason := options.reason_to_filter(len(row[0]), len(row[1])):
                reasons[reason] += 1
                filtered.write(f"{number}\t{reason}{place}\n")
            else:
                kept.write(f"{number}\n")
                yield row
    report.filtered = dict(reasons)
    if reasons.total() == report.lines:
        raise CCLError(f"Every training pair was filtered out ({'; '.join(reasons)}); check the files and the limits.")


def _prefixed(rows: Iterator[Row], prefix: list[int]) -> Iterator[Row]:
    """Put the prefix before each source and view. It is not enciphered, and no filter counts it."""
    return ((prefix + source, target, *(prefix + view for view in views)) for source, target, *views in rows)


def _binarize(rows: Iterator[Row], stems: Sequence[Path], types: int, report: SplitReport) -> Counter[int]:
    """Write each column in fairseq's mmap format, and count the subwords of the source and the target."""
    from fairseq.data import indexed_dataset  # takes seconds, so not before the input has been checked

    counts: Counter[int] = Counter()
    with ExitStack() as stack:
        builders = []
        for stem in stems:
            stem.parent.mkdir(exist_ok=True)
            builders.append(indexed_dataset.make_builder(f"{stem}.bin", "mmap", types))
            stack.callback(builders[-1].finalize, f"{stem}.idx")
        for row in rows:
            report.kept += 1
            report.with_empty_side += not all(row)
            report.longest = max(report.longest, *map(len, row))
            counts.update(row[0] + row[1])
            for builder, ids in zip(builders, row, strict=True):
                builder.add_item(torch.from_numpy(np.array([*ids, END_ID])))
    report.subwords, report.unknown = counts.total(), counts[UNKNOWN_ID]
    return counts


def _write_image_list(source: Path, folder: Path, split: str, report: SplitReport) -> None:
    """Copy a split's image names into the folder, without those of filtered pairs."""
    is_kept = np.full(report.lines, split != "train")
    if split == "train":
        is_kept[np.fromiter(map(int, read_lines(folder / KEPT_LINES)), np.int64) - 1] = True
    with image_list(folder, split).open("w", encoding="utf-8") as file:
        file.writelines(f"{name}\n" for name in itertools.compress(read_image_names(source, report.lines), is_kept))
    report.has_images = True


def _write_dictionaries(folder: Path, langs: tuple[str, str], subwords: Subwords, counts: Counter[int]) -> None:
    entries = "".join(f"{piece} {counts[index]}\n" for index, piece in enumerate(subwords.pieces, FIRST_ID))
    for lang in langs:
        (folder / f"dict.{lang}.txt").write_text(entries, encoding="utf-8")
