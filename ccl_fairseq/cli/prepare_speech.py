"""`ccl prepare mustc` and `ccl prepare speech`."""

import argparse
import functools
import sys
from pathlib import Path
from typing import Any

from ..core.settings import from_mapping
from ..data.speech.clip import Split
from ..data.speech.options import SpeechOptions
from ..data.speech.table import TableLayout, table_clips
from ..errors import note
from .prepare import add_output, print_filtered

_FAIRSEQ_MAX_SOURCE_POSITIONS = 6_000


def add_parsers(kinds: Any) -> None:
    mustc = kinds.add_parser("mustc", help="speech in MuST-C's layout")
    add = mustc.add_argument
    add("root", type=Path, metavar="ROOT", help="the folder that holds en-de/data; or en-de, or data itself")
    add("-s", "--source-lang", default="en", metavar="SOURCE", help="the spoken language (default: %(default)s)")
    add("-t", "--target-lang", required=True, metavar="TARGET", help="the translations' ending, such as de")
    _add_options(mustc)
    mustc.set_defaults(run=_run_mustc)

    speech = kinds.add_parser(
        "speech",
        help="speech from your own tables",
        description="TABLE is a TSV or CSV file with a header. Besides the audio and its translation it may have the "
        "columns offset and duration or start and end (seconds), id, speaker and src_text.",
    )
    add = speech.add_argument
    add(
        "--train",
        type=Path,
        metavar="TABLE",
        help="the training table, which becomes train_st; untranslated, tiny and overlong clips are left out",
    )
    add("--valid", "--dev", type=Path, metavar="TABLE", help="the validation table; becomes dev_st, never filtered")
    add("--test", type=Path, metavar="TABLE", help="the test table; becomes test_st, never filtered")
    add("--audio-column", metavar="NAME", help="the column of file names (default: %(default)s)")
    add("--text-column", metavar="NAME", help="the column of translations (default: %(default)s)")
    add("--transcript-column", metavar="NAME", help="the column of transcripts (default: src_text, if it is there)")
    add(
        "--audio-root",
        type=Path,
        metavar="FOLDER",
        help="the folder that the table's file names are relative to (default: the table's folder)",
    )
    add("--literal-quotes", action="store_true", help="quotation marks are text, as in CoVoST's and fairseq's tables")
    _add_options(speech)
    speech.set_defaults(run=functools.partial(_run_tables, speech), **vars(TableLayout()))


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_output(parser)
    add("--vocab-size", type=int, metavar="N", help="subwords to learn from the translations (default: %(default)s)")
    add("--subword-model", type=Path, metavar="FILE", help="use this SentencePiece model, and learn none")
    add(
        "--dictionary",
        type=Path,
        metavar="FILE",
        help="the fairseq dictionary of --subword-model, if a pretrained checkpoint needs its order",
    )
    add("--waveforms", action="store_true", help="store 16 kHz waveforms in place of filterbanks")
    add("--max-frames", type=int, metavar="N", help="leave out training clips over N x 10 ms (default: %(default)s)")
    add("--workers", type=int, metavar="N", help="processes that decode audio (default: one for each core)")
    parser.set_defaults(**vars(SpeechOptions()))


def _run_mustc(args: argparse.Namespace) -> None:
    from ..data.speech.mustc import mustc_splits

    _prepare(mustc_splits(args.root, args.source_lang, args.target_lang), args)


def _run_tables(parser: argparse.ArgumentParser, args: argparse.Namespace) -> None:
    tables = {name: path for name, path in (("train", args.train), ("dev", args.valid), ("test", args.test)) if path}
    if not tables:
        parser.error("give --train, --valid or --test")
    layout = from_mapping(TableLayout, vars(args))
    _prepare({name: functools.partial(table_clips, path, layout) for name, path in tables.items()}, args)


def _prepare(splits: dict[str, Split], args: argparse.Namespace) -> None:
    from ..data.speech.config import CONFIG_FILE
    from ..data.speech.features import has_torchaudio
    from ..data.speech.prepare import prepare_speech

    if args.max_frames != SpeechOptions.max_frames and not any(name.startswith("train") for name in splits):
        note("--max-frames is not used, since it filters training clips and there are none.")
    reports = prepare_speech(splits, args.out, from_mapping(SpeechOptions, vars(args)))
    if not has_torchaudio():
        print("No torchaudio imports beside this torch, so kaldi-native-fbank and SciPy did its work.", file=sys.stderr)
    for name, report in reports.items():
        print(f"{name}_st: kept {report.kept:,} of {report.lines:,} clips, {report.seconds / 3600:.2f} hours")
        print_filtered(report.filtered, args.out)
        if report.padded:
            print(f"  {report.padded:,} too short for a model, kept and padded with silence")
        if report.untranslated:
            print(f"  {report.untranslated:,} with an empty translation, kept in place")
    print(f"Wrote {args.out}. Give fairseq --config-yaml {CONFIG_FILE}.")
    if (longest := max(report.longest for report in reports.values())) > _FAIRSEQ_MAX_SOURCE_POSITIONS:
        unit = "samples" if args.waveforms else "frames"
        print(f"The longest clip has {longest} {unit}: set --max-source-positions and --max-tokens no lower.")
