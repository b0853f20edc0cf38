"""From parallel text to a folder that stock fairseq reads."""

import itertools
import os
from collections import Counter, deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch

from ...errors import CCLError
from ...files.atomic import atomic_folder
from ...limits import MAX_PAIRS_OF_WORD_TABLE, MAX_TEXT_CHARACTERS
from ..augment.cipher import Cipher, choose_alphabet, describe_views, source_names
from ..images.image_lists import image_list, read_image_names
from ..options import Layout, TextOptions
from ..pairs.corpus import Corpus, Pair, files_of, find_file
from ..prepared_folder import (
    FILTERED_LINES,
    KEPT_LINES,
    SUBWORD_MODEL,
    check_destination,
    describe_references,
    reference_file,
    write_kept_lines,
    write_manifest,
)
from ..slots import GLOSS_MARK, SLOTS
from ..subwords import END_ID, FIRST_ID, UNKNOWN_ID, Subwords
from ..subwords.bpe import learn_bpe_subwords
from ..subwords.sentence_pieces import learn_sentence_pieces
from ..subwords.t5 import read_t5_subwords, translation_prefix
from ..word_table import WordTable
from .earlier_vocabulary import EarlierVocabulary

_BATCH_PAIRS = 2_000

Row = tuple[list[int], ...]  # the subwords of the source, the target, and then each enciphered source


@dataclass
class SplitReport:
    """What became of one split's lines. The manifest stores it."""

    lines: int
    kept: int = 0
    filtered: dict[str, int] = field(default_factory=dict)
    with_empty_side: int = 0
    longest: int = 0
    subwords: int = 0
    in_longer_sides: int = 0  # subwords; fairseq measures a batch by those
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
    synthetic: int = 0,
) -> dict[str, SplitReport]:
    """Write a prepared folder, and return each split's counts. Only `train` is filtered.

    `prefixes` maps each split's name to a prefix or a file of pairs, or to several.
    `image_lists` takes the place of the PREFIX.images files. `tags` are words that start the sources, and each
    becomes one subword. With `may_shrink`, a text that is too small for the vocabulary's size gets a smaller one.
    The last `synthetic` training pairs are kept out of the word table, which would learn their mistakes.
    """
    options.check()
    earlier = EarlierVocabulary(Path(options.vocabulary_from)) if options.vocabulary_from else None
    langs = (options.source_lang, options.target_lang)
    names = {split: [each] if isinstance(each, str | os.PathLike) else each for split, each in prefixes.items()}
    check_destination(out, options.overwrite, files_of(itertools.chain(*names.values()), (*langs, "images")))
    corpora = {split: Corpus(each, langs, layout) for split, each in names.items()}
    train = corpora["train"]
    image_lists = _find_image_lists(names) if image_lists is None else image_lists
    for split, path in image_lists.items():
        deque(read_image_names(path, corpora[split].lines), maxlen=0)  # so that a fault shows at once
    if options.tokenizer and options.source_prefix is None:
        options = replace(options, source_prefix=translation_prefix(options.tokenizer, *langs))
    if earlier:
        options = replace(options, source_prefix=earlier.source_prefix(options))
        if options.word_table and not earlier.word_table:
            raise CCLError(
                f"{options.vocabulary_from} has no word table, so its models cannot read glosses; drop --word-table."
            )
        (options := replace(options, word_table=bool(earlier.word_table))).check()
    if options.cipher_keys:
        letters = Counter(itertools.chain.from_iterable(pair.source for pair in train.read("Counting letters")))
        alphabet = earlier.alphabet(options, letters) if earlier else choose_alphabet(options, letters)
    ciphers = [Cipher(alphabet, key) for key in options.cipher_keys]

    with atomic_folder(out) as folder:
        subwords = earlier.subwords if earlier else _learn_or_load_subwords(train, ciphers, options, tags, may_shrink)
        (folder / subwords.file_name).write_bytes(subwords.model)
        table = None
        if options.word_table:
            real = train.lines - synthetic
            some = itertools.islice(train.read("Learning the word table"), 0, real, 1 + real // MAX_PAIRS_OF_WORD_TABLE)
            known = earlier.word_table if earlier and earlier.target_lang == options.target_lang else None
            (table := WordTable.learn(some, tags, known)).write(folder)
        reports = {split: SplitReport(each.lines, has_images=split in image_lists) for split, each in corpora.items()}
        for split, corpus in corpora.items():
            report, left_out = reports[split], dict[int, tuple[str, str]]()
            pairs, ahead = itertools.tee(corpus.read(f"Writing {split}"))  # encoding reads a batch ahead
            texts = _append_ciphertexts(ahead, ciphers)
            texts = earlier.counting_lacks(texts, report.lacking) if earlier else texts
            encoded = _encode_rows_to_ids(texts, subwords, table)
            if split == "train":
                rows = _filter(pairs, encoded, options, left_out)
            else:
                rows = _keep_references(pairs, encoded, [reference_file(folder, split, lang) for lang in langs])
            counts = _binarize(rows, folder, split, subwords, options, report)
            if split == "train":
                _list_lines(folder, corpus, left_out, report)
                entries = "".join(f"{piece} {counts[index]}\n" for index, piece in enumerate(subwords.pieces, FIRST_ID))
                for lang in langs:
                    (folder / f"dict.{lang}.txt").write_text(entries, encoding="utf-8")
            if split in image_lists:
                with image_list(folder, split).open("w", encoding="utf-8") as file:
                    numbered = enumerate(read_image_names(image_lists[split], corpus.lines), 1)
                    file.writelines(f"{name}\n" for number, name in numbered if number not in left_out)
        manifest = {name: value for name, value in asdict(options).items() if name != "overwrite"}
        manifest["splits"] = {split: asdict(report) for split, report in reports.items()}
        held_out = (split for split in corpora if split != "train")
        manifest["references"] = {split: describe_references(folder, split, langs) for split in held_out}
        if earlier.is_private if earlier else subwords.file_name == SUBWORD_MODEL:
            manifest["private_subwords"] = True  # so an export need not look for revealing pieces
        if tags:
            manifest["tags"] = list(tags)
        if ciphers:
            manifest["cipher"] = describe_views(folder, list(corpora), options, alphabet)
        write_manifest(folder, manifest)
    return reports


def _find_image_lists(names: Mapping[str, Sequence[str | Path]]) -> dict[str, Path]:
    found = {}
    for split, prefixes in names.items():
        for path in (path for prefix in prefixes if (path := find_file(prefix, "images")) and not path.is_dir()):
            if len(prefixes) > 1:
                raise CCLError(f"{path} names the images of only one of the corpora for {split}; join their files.")
            found[split] = path
    return found


def _append_ciphertexts(pairs: Iterable[Pair], ciphers: Sequence[Cipher]) -> Iterator[tuple[str, ...]]:
    return ((*pair[:2], *[cipher(pair.source) for cipher in ciphers]) if ciphers else pair[:2] for pair in pairs)


def _learn_or_load_subwords(
    train: Corpus, ciphers: Sequence[Cipher], options: TextOptions, tags: Sequence[str], may_shrink: bool
) -> Subwords:
    if options.tokenizer:
        return read_t5_subwords(options.tokenizer)
    rows = _append_ciphertexts(train.read("Learning subwords"), ciphers)
    if options.bpe_merges:
        return learn_bpe_subwords(itertools.chain.from_iterable(rows), options.bpe_merges)
    characters = train.characters * (2 + len(ciphers)) // 2  # a view is about as long as a side
    symbols = [*tags, *SLOTS, GLOSS_MARK] if options.word_table else tags
    return learn_sentence_pieces(
        rows, characters, options.vocab_size, options.character_coverage, tags=symbols, may_shrink=may_shrink
    )


def _encode_rows_to_ids(
    texts: Iterator[tuple[str, ...]], subwords: Subwords, table: WordTable | None
) -> Iterator[tuple[int, Row]]:
    """Yield each row's subwords, and before them how many its source has without glosses."""
    while batch := list(_next_batch(texts)):
        columns = list(map(subwords.encode, zip(*batch, strict=True)))
        sources = subwords.encode([table.gloss(row[0]) for row in batch]) if table else columns[0]
        yield from zip(map(len, columns[0]), zip(sources, *columns[1:], strict=True), strict=True)


def _next_batch(texts: Iterator[tuple[str, ...]]) -> Iterator[tuple[str, ...]]:
    """Yield the next batch's rows, fewer after long lines, since a subword takes far more memory than its letters."""
    characters = 0
    for row in itertools.islice(texts, _BATCH_PAIRS):
        yield row
        characters += sum(map(len, row))
        if characters > 2 * MAX_TEXT_CHARACTERS:
            return


def _filter(
    pairs: Iterator[Pair], rows: Iterator[tuple[int, Row]], options: TextOptions, left_out: dict[int, tuple[str, str]]
) -> Iterator[Row]:
    """Yield the training rows to keep, and put each other pair's reason and place into `left_out`, by its number."""
    for number, (pair, (plain_length, row)) in enumerate(zip(pairs, rows, strict=True), 1):
        if reason := options.reason_to_filter(plain_length, len(row[1]), len(row[0])):
            left_out[number] = reason, pair.place
        else:
            yield row


def _keep_references(pairs: Iterator[Pair], rows: Iterator[tuple[int, Row]], paths: list[Path]) -> Iterator[Row]:
    """Yield the rows, and write the text of their sources and targets to the two files."""
    with paths[0].open("w", encoding="utf-8") as sources, paths[1].open("w", encoding="utf-8") as targets:
        for pair, (_, row) in zip(pairs, rows, strict=True):
            sources.write(f"{pair.source}\n")
            targets.write(f"{pair.target}\n")
            yield row


def _binarize(
    rows: Iterator[Row], folder: Path, split: str, subwords: Subwords, options: TextOptions, report: SplitReport
) -> Counter[int]:
    """Write each column in fairseq's mmap format, and count the subwords of the source and the target."""
    from fairseq.data import indexed_dataset  # takes seconds, so not before the input has been checked

    if options.source_prefix:  # it is not enciphered, and no filter counts it
        prefix = subwords.encode([options.source_prefix])[0]
        rows = ((prefix + source, target, *(prefix + view for view in views)) for source, target, *views in rows)
    source, *views = source_names(split, options.source_lang, options.target_lang, options.cipher_keys)
    target = source.removesuffix(options.source_lang) + options.target_lang
    builders, counts = [], Counter[int]()
    with ExitStack() as stack:
        for stem in (folder / name for name in (source, target, *views)):
            stem.parent.mkdir(exist_ok=True)
            builders.append(indexed_dataset.make_builder(f"{stem}.bin", "mmap", FIRST_ID + len(subwords.pieces)))
            stack.callback(builders[-1].finalize, f"{stem}.idx")
        for row in rows:
            report.kept += 1
            report.with_empty_side += not all(row)
            report.longest = max(report.longest, *map(len, row))
            report.in_longer_sides += max(map(len, row[:2]))
            counts.update(row[0] + row[1])
            for builder, ids in zip(builders, row, strict=True):
                builder.add_item(torch.from_numpy(np.array([*ids, END_ID], np.int32)))
    report.subwords, report.unknown = counts.total(), counts[UNKNOWN_ID]
    return counts


def _list_lines(folder: Path, train: Corpus, left_out: dict[int, tuple[str, str]], report: SplitReport) -> None:
    """Write the lists of the kept and the filtered training pairs, and refuse a corpus of which none is kept."""
    report.filtered = dict(Counter(reason for reason, _ in left_out.values()))
    if not report.kept:
        reasons = "; ".join(report.filtered)
        raise CCLError(f"Every training pair was filtered out ({reasons}); check the files and the limits.")
    write_kept_lines(folder / KEPT_LINES, train.lines, left_out)
    columns = 2 if train.is_one_prefix else 3  # in a table, or in a second corpus, a pair's number is not its line
    rows = [("line", "reason", "place"), *((str(number), *why) for number, why in left_out.items())]
    (folder / FILTERED_LINES).write_text("".join("\t".join(row[:columns]) + "\n" for row in rows), "utf-8", "replace")
