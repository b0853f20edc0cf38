"""`ccl translate`, which translates text or recordings with a trained model."""

import argparse
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ..data.speech.clip import Clip
from ..errors import CCLError
from ..files.atomic import naming_write_errors, protect_inputs, write_text_atomically
from ..files.lines import STANDARD_INPUT, read_entries, read_lines
from ..llm.options import AUDIO_SUFFIXES

# What a model's or a prepared folder may hold. Another file at its top level is the user's, such as a translation.
_OF_A_MODEL = re.compile(
    r".*\.(pt|bin|idx|zip|safetensors|model|spm|json|jinja|yaml|tsv|html|md|log|sh|ref(\..*)?)"
    r"|(ccl_|dict\.|spm_|merges\.|vocab\.|kept_lines).*|bpecodes"
)


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "translate",
        help="translate text or recordings with a trained model",
        description="Give one line for each line of text, or for each audio file, in order.",
    )
    add = parser.add_argument
    add_model(
        parser, "a folder of ccl train or ccl export, a fairseq checkpoint or save folder, or a pretrained translator"
    )
    add(
        "inputs",
        type=Path,
        nargs="*",
        metavar="FILE",
        help="text; for a speech model, audio files, or a list or a table of them (default: standard input)",
    )
    add("--out", type=Path, metavar="FILE", help="write the translations here (default: standard output)")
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
    add("--device", default="auto", metavar="NAME", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    # argparse leaves over the files that follow a flag, as in MODEL -t de FILE.
    parser.set_defaults(run=_run_translate, later_inputs=[])


def add_model(parser: argparse.ArgumentParser, kinds: str) -> None:
    """Add the argument MODEL, with `kinds` as its help, and the flags that a checkpoint may need."""
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=kinds)
    add("--data", type=Path, metavar="DIR", help="the checkpoint's prepared folder (default: the one that it names)")
    add("--user-dir", type=Path, metavar="DIR", help="your own fairseq plugin, if the model needs one")


def _run_translate(args: argparse.Namespace) -> None:
    from ..workflows.translate.translator import Translator

    inputs = [*args.inputs, *map(Path, args.later_inputs)] or [STANDARD_INPUT]
    check_output(args.out, [args.model, *inputs])
    flags = {key: getattr(args, key) for key in ("data", "user_dir", "beam", "length_penalty", "no_repeat", "device")}
    translator = Translator(args.model, source=args.source_lang, target=args.target_lang, **flags)
    lines = (line for path in inputs for line in _read_lines_or_clips(path, translator.takes_audio))
    if inputs == [STANDARD_INPUT] and not args.out and sys.stdin.isatty():
        for line in lines:
            print(*translator.translate([line]), flush=True)
        return
    given = list(lines)
    recordings = (line.audio if isinstance(line, Clip) else Path(line) for line in given if line)
    check_output(args.out, [*translator.model_paths, *(recordings if translator.takes_audio else ())])
    write_lines(args.out, translator.translate(given, progress=True))


def _read_lines_or_clips(path: Path, takes_audio: bool) -> Iterator[str | Clip]:
    if takes_audio and path.suffix.lower() in (".tsv", ".csv"):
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
    text = "".join(f"{line}\n" for line in lines)
    if out:
        write_text_atomically(out, text)
    else:
        with naming_write_errors(Path("standard output")):
            print(text, end="", flush=True)
