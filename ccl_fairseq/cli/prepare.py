"""`ccl prepare`: text, multi30k and iwslt14 for text, and mustc and speech for audio."""

import argparse
import functools
import sys
from pathlib import Path
from typing import Any

from ..core.settings import flag, from_mapping
from ..data.options import Layout, SpeechOptions, TextOptions
from ..data.prepared_folder import FILTERED_LINES, TOKENIZER_FILE, read_manifest, subword_model_in
from ..data.speech.clip import Split
from ..data.speech.clip_lists import TableLayout, table_clips
from ..errors import CCLError, note, require_fairseq
from .corpora import CORPUS_HELP, add_encoding, add_layout, layout_of
from .parser import Parser, add_options, values_given

_FAIRSEQ_MAX_POSITIONS, _FAIRSEQ_MAX_SOURCE_POSITIONS = 1024, 6_000  # its defaults, for text and for speech
_CHARACTERS_SHOWN = 10
_SPLITS = ("train", "valid", "test")
# Each says where the subwords come from. Only the last two, which are SentencePiece's, go together.
_SUBWORD_FLAGS = ("vocabulary_from", "tokenizer", "bpe_merges", "vocab_size", "character_coverage")


def _add_output_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER", help="the folder to write")
    parser.add_argument("--overwrite", action="store_true", help="replace a folder that ccl prepare made before")


def _print_filter_counts(reasons: dict[str, int], out: Path) -> None:
    for reason, count in reasons.items():
        print(f"  filtered {count:,}: {reason}; see {out / FILTERED_LINES}")


def add_flags(parser: Parser) -> None:
    kinds = parser.add_subparsers(required=True, metavar="KIND")
    _add_text_parsers(kinds)
    _add_speech_parsers(kinds)


def _add_text_parsers(kinds: Any) -> None:
    """Add `ccl prepare text`, `multi30k` and `iwslt14`."""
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
    _add_text_options(text)
    text.join_repeats(*_SPLITS)
    text.set_defaults(run=_run_prepare_text)

    multi30k = kinds.add_parser(
        "multi30k",
        help="the Multi30K repository",
        description="As ccl prepare text, with each sentence's image. "
        "The splits are train, valid, test (2016), test2017, mscoco and test2018.",
    )
    add = multi30k.add_argument
    add("root", type=Path, metavar="ROOT", help="a clone of multi30k/dataset, or its data/task1")
    add("-s", "--source-lang", metavar="SOURCE", help="the language to translate from (default: %(default)s)")
    add("-t", "--target-lang", metavar="TARGET", help="the language to translate into (default: %(default)s)")
    add("--tokenised", action="store_true", help="read the lower-cased, tokenised text, which suits --bpe-merges")
    _add_text_options(multi30k)
    multi30k.set_defaults(run=_run_prepare_multi30k, source_lang="en", target_lang="de")

    iwslt14 = kinds.add_parser(
        "iwslt14",
        help="the IWSLT14 German-English release",
        description="Write the standard splits as lower-cased Moses text, ready for ccl prepare text.",
    )
    iwslt14.add_argument("release", type=Path, metavar="RELEASE", help="de-en.tgz, or the folder it unpacks to")
    _add_output_flags(iwslt14)
    iwslt14.set_defaults(run=_run_prepare_iwslt14)


def _add_text_options(parser: Parser) -> None:
    _add_output_flags(parser)
    add_options(parser, TextOptions)
    parser.refuse_repeats("out", "tokenizer", "vocabulary_from", "cipher_keys")


def _run_prepare_text(args: argparse.Namespace) -> None:
    _prepare_text(args, {split: names for split in _SPLITS if (names := values_given(args, split))}, layout_of(args))


def _run_prepare_multi30k(args: argparse.Namespace) -> None:
    from ..data.text.multi30k import find_multi30k

    found = find_multi30k(args.root, (args.source_lang, args.target_lang), args.tokenised)
    _prepare_text(args, found.prefixes, Layout(), found.image_lists)
    if found.absent:
        print(f"{args.root} has no {args.source_lang}-{args.target_lang} text for {', '.join(found.absent)}.")


def _prepare_text(args: argparse.Namespace, prefixes: dict[str, Any], layout: Layout, image_lists: Any = None) -> None:
    """Prepare the text, and print what became of each split."""
    given = [name for name in _SUBWORD_FLAGS if values_given(args, name)]
    if given[1:] and given[0] != "vocab_size":
        raise CCLError(f"{flag(given[0])} would ignore {flag(given[1])}; drop one.")
    require_fairseq()
    from ..data.text.prepare import prepare_text

    options = from_mapping(TextOptions, vars(args))
    for split, report in prepare_text(prefixes, args.out, options, image_lists, layout=layout).items():
        images = " with their images" * report.has_images
        print(f"{split}: kept {report.kept:,} of {report.lines:,} pairs{images}, {report.subwords:,} subwords")
        _print_filter_counts(report.filtered, args.out)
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


def _run_prepare_iwslt14(args: argparse.Namespace) -> None:
    from ..data.text.iwslt14 import prepare_iwslt14

    sizes, filtered = prepare_iwslt14(args.release, args.out, args.overwrite)
    for split, count in sizes.items():
        print(f"{split}: {count:,} pairs")
        if split == "train":
            _print_filter_counts(filtered, args.out)
    if "train" not in sizes:
        print(f"{args.release} has no train.tags.de-en files, so there is no training or validation text.")
    print(f"Wrote {args.out}.")


def _add_speech_parsers(kinds: Any) -> None:
    """Add `ccl prepare mustc` and `speech`."""
    mustc = kinds.add_parser("mustc", help="speech in MuST-C's layout")
    add = mustc.add_argument
    add("root", type=Path, metavar="ROOT", help="the folder that holds en-de/data; or en-de, or data itself")
    add("-s", "--source-lang", default="en", metavar="SOURCE", help="the spoken language (default: %(default)s)")
    add("-t", "--target-lang", required=True, metavar="TARGET", help="the translations' ending, such as de")
    _add_speech_options(mustc)
    mustc.set_defaults(run=_run_prepare_mustc)

    speech = kinds.add_parser(
        "speech",
        help="speech from your own tables",
        description="TABLE is a TSV or CSV file with a header. Besides the audio and its translation it may have the "
        "columns offset and duration or start and end (seconds), id, speaker and src_text.",
    )
    add = speech.add_argument
    add("--train", type=Path, metavar="TABLE", help="the training table; becomes train_st, and is filtered")
    add("--valid", "--dev", type=Path, metavar="TABLE", help="the validation table; becomes dev_st, never filtered")
    add("--test", type=Path, metavar="TABLE", help="the test table; becomes test_st, never filtered")
    add_options(speech, TableLayout)
    _add_speech_options(speech)
    speech.set_defaults(run=functools.partial(_run_prepare_speech, speech))


def _add_speech_options(parser: Parser) -> None:
    _add_output_flags(parser)
    add_options(parser, SpeechOptions)
    add_encoding(parser)


def _run_prepare_mustc(args: argparse.Namespace) -> None:
    from ..data.speech.mustc import mustc_splits

    _prepare_speech(mustc_splits(args.root, args.source_lang, args.target_lang), args)


def _run_prepare_speech(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    tables = {name: path for name, path in (("train", args.train), ("dev", args.valid), ("test", args.test)) if path}
    if not tables:
        parser.error("give --train, --valid or --test")
    layout = from_mapping(TableLayout, vars(args))
    _prepare_speech({name: functools.partial(table_clips, path, layout) for name, path in tables.items()}, args)


def _prepare_speech(splits: dict[str, Split], args: argparse.Namespace) -> None:
    """Prepare the clips, and print what became of each split."""
    from ..data.speech.filterbanks import has_torchaudio
    from ..data.speech.prepare import CONFIG_FILE, prepare_speech

    if args.max_frames != SpeechOptions.max_frames and not any(name.startswith("train") for name in splits):
        note("--max-frames is not used, since it filters training clips and there are none.")
    reports = prepare_speech(splits, args.out, from_mapping(SpeechOptions, vars(args)))
    if not has_torchaudio():
        print("No torchaudio imports beside this torch, so kaldi-native-fbank and SciPy did its work.", file=sys.stderr)
    for name, report in reports.items():
        print(f"{name}_st: kept {report.kept:,} of {report.lines:,} clips, {report.seconds / 3600:.2f} hours")
        _print_filter_counts(report.filtered, args.out)
        if report.padded:
            print(f"  {report.padded:,} too short for a model, kept and padded with silence")
        if report.untranslated:
            print(f"  {report.untranslated:,} with an empty translation, kept in place")
    print(f"Wrote {args.out}. Give fairseq --config-yaml {CONFIG_FILE}.")
    if (longest := max(report.longest for report in reports.values())) > _FAIRSEQ_MAX_SOURCE_POSITIONS:
        unit = "samples" if args.waveforms else "frames"
        print(f"The longest clip has {longest} {unit}: set --max-source-positions and --max-tokens no lower.")
