"""`ccl translate`, which translates text, documents or recordings with a trained model."""

import argparse
import functools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data.speech.clip import Clip
from ..errors import CCLError
from ..files.atomic import atomic_file, naming_write_errors, protect_inputs
from ..files.lines import STANDARD_INPUT, read_entries, read_lines
from ..llm.options import AUDIO_SUFFIXES
from .corpora import add_layout, layout_of
from .parser import Parser, values_given

if TYPE_CHECKING:
    from ..workflows.translate.translator import Translator

_MOST_LINES_AHEAD = 5_000  # that are read from a pipe before they are translated
# What a model's or a prepared folder may hold. Another file at its top level is the user's, such as a translation.
_OF_A_MODEL = re.compile(
    r".*\.(pt|bin|idx|zip|h5|safetensors|model|spm|json|jinja|yaml|tsv|html|md|log|sh|ref(\..*)?)"
    r"|(ccl_|dict\.|spm_|merges\.|vocab\.|kept_lines).*|bpecodes"
)


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Give one line for each line of text, or for each audio file, in order. In a document (.srt, "
        ".vtt, .po, .xliff, .html or .docx), translate the text and keep all else."
    )
    add = parser.add_argument
    add_translator(parser)
    add(
        "inputs",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="text, one document, a table of captions and photographs, or for speech audio files or a list or a table "
        "of them (default: standard input)",
    )
    add(
        "--out",
        type=Path,
        metavar="FILE",
        help="where to write; .srt and .vtt make subtitles of speech (default: standard output)",
    )
    add("--doubts", type=Path, metavar="FILE", help="write each line's confidence and flags to this table")
    # argparse leaves over the files that follow a flag, as in MODEL -t de FILE.
    parser.set_defaults(later_inputs=[])


def add_translator(parser: Parser) -> None:
    """Add MODEL and the flags that `open_translator` reads."""
    add = parser.add_argument
    add_model(
        parser, "a folder of ccl train or ccl export, a fairseq checkpoint or save folder, or a pretrained translator"
    )
    add("-s", "--source-lang", metavar="LANG", help="the language to translate from (default: the model's)")
    add("-t", "--target-lang", metavar="LANG", help="the language to translate into (default: the model's only one)")
    add("--beam", type=int, default=5, metavar="N", help="search with N beams; 1 is greedy (default: %(default)s)")
    add(
        "--length-penalty",
        type=float,
        metavar="X",
        help="a higher one gives longer translations (default: the one that ccl train chose, or else 1)",
    )
    add(
        "--no-repeat",
        type=int,
        metavar="N",
        help="no translation repeats a run of N subwords, or with 0 any may (default: as ccl train chose, or else 0)",
    )
    add(
        "--clause-words",
        type=int,
        metavar="N",
        help="translate a clause of N words or more by itself; 0 is never (default: as ccl train chose, or else 0)",
    )
    add("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--glossary", type=Path, metavar="FILE", help="a table of terms and their translations, to be used as written")
    add("--memory", type=Path, metavar="CORPUS", help="pairs whose translations are used in place of the model's")
    add_layout(parser)
    parser.join_repeats("glossary", "memory")


def add_model(parser: argparse.ArgumentParser, kinds: str) -> None:
    """Add the argument MODEL, with `kinds` as its help, and the flags that a checkpoint may need."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=kinds)
    add("--data", type=Path, metavar="DIR", help="the checkpoint's prepared folder (default: the one that it names)")
    add("--user-dir", type=Path, metavar="DIR", help="your own fairseq plugin, if the model needs one")


def open_translator(args: argparse.Namespace) -> "Translator":
    """Return the model that the flags of `add_translator` ask for, with its glossary and memory."""
    from ..workflows.model.folder import SEARCH_SETTINGS
    from ..workflows.translate.translator import Translator

    flags = {key: getattr(args, key) for key in ("data", "user_dir", "beam", *SEARCH_SETTINGS, "device")}
    translator = Translator(args.model, source=args.source_lang, target=args.target_lang, **flags)
    translator.add_glossary(*values_given(args, "glossary"), layout=layout_of(args))
    translator.add_memory(*values_given(args, "memory"), layout=layout_of(args))
    return translator


def run(args: argparse.Namespace) -> None:
    from ..workflows.documents.formats import format_of, translate_document
    from ..workflows.translate.doubts import note_doubts, write_doubts

    inputs = [*args.inputs, *map(Path, args.later_inputs)] or [STANDARD_INPUT]
    for out in (args.out, args.doubts):
        check_output(out, [args.model, *inputs])
    if args.out and args.doubts and args.out.resolve() == args.doubts.resolve():
        raise CCLError("--out and --doubts name the same file; change one.")
    kind = next(filter(None, map(format_of, inputs)), None)
    if kind and (inputs[1:] or (format_of(args.out) not in (None, kind) if args.out else kind == "Word")):
        raise CCLError(f"Give a document by itself, and with --out a file of the same format, here {kind}.")
    translator = open_translator(args)
    translate = functools.partial(translator.translate_in_detail, progress=True)
    lines = (line for path in inputs for line in _read_inputs(path, translator))
    is_stream = inputs == [STANDARD_INPUT] and not args.out and (sys.stdin.isatty() or not sys.stdin.seekable())
    given: Any = [] if kind or is_stream else list(lines)
    recordings = [
        line.audio if isinstance(line, Clip) else Path(line) for line in given if line and translator.takes_audio
    ]
    photographs = [line.photograph for line in given if translator.takes_photographs]
    for out in (args.out, args.doubts):
        check_output(out, [*translator.model_paths, *recordings, *photographs])
    if kind and translator.takes_audio:
        raise CCLError(f"{inputs[0]} is a document, and this model translates speech; give a text model.")
    if translator.takes_audio and args.out and args.out.suffix.lower() in (".srt", ".vtt"):
        if args.doubts:
            raise CCLError("--doubts has a row for each line, and subtitles are cut by time; drop it.")
        _write_subtitles(args.out, translator, list(filter(None, given)))
        return
    if kind:
        data, given, found = translate_document(inputs[0], translate, translator.direction)
        _write(args.out, data)
    elif is_stream:
        given, found = _answer_as_they_arrive(translator, lines)
    else:
        found = translate(given)
        write_lines(args.out, (each.text for each in found))
    note_doubts(found)
    if args.doubts:
        write_doubts(args.doubts, [line.text for line in given] if photographs else given, found)


def _answer_as_they_arrive(translator: "Translator", lines: Iterable[Any]) -> tuple[list[Any], list[Any]]:
    """Print each line's translation without waiting for the next line. Return the lines and their translations."""
    from ..workflows.translate.batching import Batcher

    def answer(batch: list[Any]) -> list[Any]:
        found = translator.translate_in_detail(batch)
        write_lines(None, (each.text for each in found))
        return found

    batcher, given, found, waiting = Batcher(answer), [], [], deque[Any]()
    ahead = 0 if translator.takes_audio else _MOST_LINES_AHEAD  # a recording may be missing, which must show at once
    for line in lines:
        given.append(line)
        waiting.append(batcher.submit([line]))
        while waiting and (waiting[0].done() or len(waiting) > ahead):
            found += waiting.popleft().result()
    return given, found + [each.result()[0] for each in waiting]


def _write_subtitles(out: Path, translator: "Translator", clips: list[Any]) -> None:
    from ..workflows.translate.recordings import as_subtitles

    is_table = all(isinstance(each, Clip) for each in clips)
    if (count := len({clip.audio for clip in clips}) if is_table else len(clips)) != 1:
        raise CCLError(f"Subtitles belong to one recording, and {count:,} are given; translate one at a time.")
    cues = translator.subtitles(clips if is_table else clips[0])
    _write(out, as_subtitles(cues, out.suffix.lower() == ".vtt").encode())


def _read_inputs(path: Path, translator: "Translator") -> Iterator[Any]:
    takes_audio = translator.takes_audio
    if translator.takes_photographs:
        from ..data.images.captions import read_captions

        yield from (caption for _, caption, _ in read_captions(path, translator.direction, needs_translations=False))
    elif takes_audio and path.suffix.lower() in (".tsv", ".csv"):
        from ..data.speech.clip_lists import TableLayout, clips_to_translate

        yield from clips_to_translate(path, TableLayout())
    elif path.suffix.lower() not in AUDIO_SUFFIXES:
        yield from read_entries(path) if takes_audio else read_lines(path)
    elif takes_audio:
        yield str(path)
    else:
        raise CCLError(f"{path} is audio, and this model translates text; give a speech model.")


def check_output(out: Path | None, inputs: Iterable[Path]) -> None:
    """Fail early if an output file cannot be written, or would replace an input or a file of a model."""
    if out and ((out.exists() and not out.is_file()) or not out.parent.is_dir()):
        raise CCLError(f"Cannot write {out}; name a file in a folder that exists.")
    if out and out.exists():
        for path in inputs:
            inside = (each for each in path.glob("*") if each.is_dir() or _OF_A_MODEL.fullmatch(each.name))
            protect_inputs(out, inside if path.is_dir() else [path])


def write_lines(out: Path | None, lines: Iterable[str]) -> None:
    """Write lines to a file, whole or not at all, or else to standard output."""
    _write(out, "".join(f"{line}\n" for line in lines).encode(errors="surrogateescape"))


def _write(out: Path | None, data: bytes) -> None:
    if out:
        with atomic_file(out) as draft:
            draft.write_bytes(data)
    else:
        with naming_write_errors(Path("standard output")):
            print(data.decode(errors="surrogateescape"), end="", flush=True)
