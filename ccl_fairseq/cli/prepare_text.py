"""`ccl prepare text`, `ccl prepare multi30k` and `ccl prepare iwslt14`."""

import argparse
from pathlib import Path
from typing import Any

from ..core.settings import flag, from_mapping
from ..data.cipher import ALPHABETS
from ..data.folder import TOKENIZER_FILE, read_manifest, subword_model_in
from ..data.options import Layout, TextOptions
from ..errors import CCLError, require_fairseq
from .corpora import CORPUS_HELP, add_layout, layout_of
from .parser import Parser, values_given
from .prepare import add_output, print_filtered

_FAIRSEQ_MAX_POSITIONS = 1024
_CHARACTERS_SHOWN = 10
_SPLITS = ("train", "valid", "test")
_GIVEN_ONCE = ("out", "tokenizer", "vocabulary_from", "cipher_keys")
_OF_SENTENCEPIECE = ("vocab_size", "character_coverage")


def add_parsers(kinds: Any) -> None:
    _add_text(kinds)
    _add_multi30k(kinds)
    _add_iwslt14(kinds)


def _add_text(kinds: Any) -> None:
    text = kinds.add_parser(
        "text",
        help="parallel text",
        description="Learn a joint subword model and write a folder that stock fairseq reads. "
        f"{CORPUS_HELP} Repeat a flag to join several. "
        "PREFIX.images, if it is there, names each sentence's image.",
    )
    add = text.add_argument
    add("--train", required=True, metavar="CORPUS", help="training text; empty and overlong pairs are filtered")
    add("--valid", required=True, metavar="CORPUS", help="validation text; never filtered")
    add("--test", metavar="CORPUS", help="test text; never filtered")
    add("-s", "--source-lang", required=True, metavar="SOURCE", help="the language to translate from, such as en")
    add("-t", "--target-lang", required=True, metavar="TARGET", help="the language to translate into, such as de")
    add_layout(text)
    _add_options(text)
    text.join_repeats(*_SPLITS)
    text.set_defaults(run=_run_text)


def _add_multi30k(kinds: Any) -> None:
    parser = kinds.add_parser(
        "multi30k",
        help="the Multi30K repository",
        description="As ccl prepare text, with each sentence's image. "
        "The splits are train, valid, test (2016), test2017, mscoco and test2018.",
    )
    add = parser.add_argument
    add("root", type=Path, metavar="ROOT", help="a clone of multi30k/dataset, or its data/task1")
    add("-s", "--source-lang", metavar="SOURCE", help="the language to translate from (default: %(default)s)")
    add("-t", "--target-lang", metavar="TARGET", help="the language to translate into (default: %(default)s)")
    add(
        "--tokenised",
        action="store_true",
        help="read the release's lower-cased, tokenised text, which suits --bpe-merges",
    )
    _add_options(parser)
    parser.set_defaults(run=_run_multi30k, source_lang="en", target_lang="de")


def _add_options(parser: Parser) -> None:
    add = parser.add_argument
    add_output(parser)
    add(
        "--vocab-size",
        type=int,
        metavar="N",
        help="subwords to learn for both languages together (default: %(default)s)",
    )
    add(
        "--character-coverage",
        type=float,
        metavar="SHARE",
        help="the share of the text's characters that get a subword; rarer ones become <unk> (default: %(default)s)",
    )
    add(
        "--max-length",
        type=int,
        metavar="N",
        help="leave out training pairs with over N subwords on a side (default: %(default)s)",
    )
    add("--max-ratio", type=float, metavar="R", help="leave out training pairs with one side over R times the other")
    add(
        "--bpe-merges",
        type=int,
        metavar="N",
        help="for tokenised text: learn N merges of subword-nmt's BPE in place of SentencePiece",
    )
    add("--tokenizer", metavar="NAME", help="for vl_t5: use this Hugging Face T5's subwords, and learn none")
    add(
        "--source-prefix",
        metavar="TEXT",
        help="text to put before each source, for a T5 (default: that model's own, if it has one)",
    )
    add(
        "--vocabulary-from",
        metavar="FOLDER",
        help="reuse this prepared folder's subwords, so that its models can read the new text",
    )
    add(
        "--cipher-keys",
        type=int,
        nargs="+",
        metavar="K",
        help="for ccl_cipherdaug: add a copy of the source with its letters shifted by each K",
    )
    add(
        "--cipher-alphabet",
        choices=ALPHABETS,
        help="the letters to shift: latin is a to z, and corpus is the training source's (default: corpus)",
    )
    parser.refuse_repeats(*_GIVEN_ONCE)
    parser.set_defaults(**vars(TextOptions("", "")))


def _run_text(args: argparse.Namespace) -> None:
    _prepare({split: names for split in _SPLITS if (names := values_given(args, split))}, None, args, layout_of(args))


def _run_multi30k(args: argparse.Namespace) -> None:
    from ..data.multi30k import find_multi30k

    found = find_multi30k(args.root, (args.source_lang, args.target_lang), args.tokenised)
    _prepare(found.prefixes, found.image_lists, args)
    if found.absent:
        print(f"{args.root} has no {args.source_lang}-{args.target_lang} text for {', '.join(found.absent)}.")


def _prepare(
    prefixes: dict[str, Any],
    image_lists: dict[str, Path] | None,
    args: argparse.Namespace,
    layout: Layout | None = None,
) -> None:
    require_fairseq()
    from ..data.prepare_text import prepare_text

    options = from_mapping(TextOptions, vars(args))
    options.check()
    _refuse_idle_settings(args)
    for split, report in prepare_text(prefixes, args.out, options, image_lists, layout=layout).items():
        images = " with their images" * report.has_images
        print(f"{split}: kept {report.kept:,} of {report.lines:,} pairs{images}, {report.subwords:,} subwords")
        print_filtered(report.filtered, args.out)
        if report.with_empty_side:
            print(f"  {report.with_empty_side:,} with an empty side, kept in place")
        if report.unknown:
            print(f"  {report.unknown:,} subwords are <unk>: the subword model lacks their characters")
        if report.lacking:
            shown = " ".join(list(report.lacking)[:_CHARACTERS_SHOWN])
            print(f"  the vocabulary lacks {len(report.lacking):,} characters,", end=" ")
            print(f"which occur {sum(report.lacking.values()):,} times; the commonest are {shown}")
        if report.longest >= _FAIRSEQ_MAX_POSITIONS:
            limit = report.longest + 1
            print(f"  a sentence is too long for fairseq's defaults: set --max-source-positions {limit}", end=" ")
            print(f"--max-target-positions {limit}, and --max-tokens no lower")
    model = Path(subword_model_in(args.out) or "").name
    print(f"Wrote {args.out}, with the subword model {model} inside.")
    if model == TOKENIZER_FILE:
        prefix = (read_manifest(args.out) or {})["source_prefix"]
        print(f"Each source starts with {prefix!r}." if prefix else "No prefix was added; --source-prefix gives one.")
    if options.cipher_keys:
        print(f"It has views for --criterion ccl_cipherdaug, with keys: {' '.join(map(str, options.cipher_keys))}.")
    if not (options.source_lang + options.target_lang).replace("_", "").isalnum():
        print(f"fairseq cannot infer these language codes: pass it -s {options.source_lang} -t {options.target_lang}.")


def _refuse_idle_settings(args: argparse.Namespace) -> None:
    """`TextOptions.check` cannot tell a setting that was given its default value from one that was left out."""
    for other in ("bpe_merges", "tokenizer", "vocabulary_from"):
        for name in _OF_SENTENCEPIECE:
            if getattr(args, other) and values_given(args, name):
                raise CCLError(f"{flag(other)} would ignore {flag(name)}; drop one.")


def _add_iwslt14(kinds: Any) -> None:
    parser = kinds.add_parser(
        "iwslt14",
        help="the IWSLT14 German-English release",
        description="Write the standard splits as lower-cased Moses text, ready for ccl prepare text.",
    )
    parser.add_argument("release", type=Path, metavar="RELEASE", help="de-en.tgz, or the folder it unpacks to")
    add_output(parser)
    parser.set_defaults(run=_run_iwslt14)


def _run_iwslt14(args: argparse.Namespace) -> None:
    from ..data.iwslt14 import prepare_iwslt14

    report = prepare_iwslt14(args.release, args.out, args.overwrite)
    for split, count in report.pairs.items():
        print(f"{split}: {count:,} pairs")
        if split == "train":
            print_filtered(report.filtered, args.out)
    if "train" not in report.pairs:
        print(f"{args.release} has no train.tags.de-en files, so there is no training or validation text.")
    print(f"Wrote {args.out}.")
