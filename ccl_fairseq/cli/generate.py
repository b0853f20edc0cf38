"""`ccl generate`."""

import argparse
import json
import unicodedata
from pathlib import Path
from typing import Any

from ..core.settings import from_mapping
from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError
from ..files.atomic import write_text_atomically
from ..huggingface import require_extra
from ..llm.options import DTYPE_HELP, DTYPES, DecodingOptions
from .finetune import add_table_flags, either_spelling


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "generate",
        help="answer prompts or translate with a language model or a pretrained translator",
        description="Give a line for each input, in order, which ccl score reads. The prompts are ccl finetune's.",
    )
    add, defaults = either_spelling(parser), DecodingOptions()
    add("model", required=True, help="a model's name on the Hugging Face hub, its folder, or a checkpoint")
    inputs = parser.add_mutually_exclusive_group(required=True)
    inputs.add_argument(
        "--data",
        type=Path,
        help="records (.json, .jsonl), or an input a line; - is standard input. For Whisper, a table of "
        "clips or an audio file",
    )
    inputs.add_argument("--prompt", action="append", metavar="TEXT", help="an input; repeat it for several")
    add("language_pair", "-l", metavar="SRC-TGT", help="translate, such as en-zh")
    add("out", type=Path, metavar="FILE", help="write the answers here (default: standard output)")
    add("references", type=Path, metavar="FILE", help="also write the records' own responses, for ccl score --ref")
    add("json", action="store_true", help='write {"output": ...} lines, which keep the line breaks in an answer')
    add(
        "beam",
        type=int,
        default=defaults.beam,
        metavar="N",
        help="search with N beams; 1 is greedy (default: %(default)s)",
    )
    add("temperature", type=float, metavar="T", help="sample at this temperature (default: no sampling)")
    add(
        "max_new_tokens",
        type=int,
        default=defaults.max_new_tokens,
        metavar="N",
        help="cut every answer at N tokens (default: %(default)s)",
    )
    add(
        "batch_size",
        type=int,
        default=defaults.batch_size,
        metavar="N",
        help="inputs to answer at a time (default: %(default)s)",
    )
    add("seed", type=int, default=defaults.seed, help="the seed of sampling (default: %(default)s)")
    add("dtype", choices=DTYPES, help=DTYPE_HELP)
    add_table_flags(add)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> None:
    options = from_mapping(DecodingOptions, vars(args))
    require_extra("ccl generate", "llm")
    from ..llm.generate import generate, inputs_for

    _check_outputs(args)
    source = args.data or [unicodedata.normalize("NFC", prompt) for prompt in args.prompt]
    examples = inputs_for(args.model, source, args.language_pair, from_mapping(TableLayout, vars(args)))
    lacking = [example.record for example in examples if example.response is None]
    if args.references and lacking:
        raise CCLError(f"--references writes each record's own response, and input {lacking[0]} has none.")

    answers = generate(args.model, examples, args.data or "--prompt", options)
    if args.references:
        write_text_atomically(args.references, _as_lines([example.response or "" for example in examples]))
    text = _as_lines(answers)
    if args.json:
        text = "".join(json.dumps({"output": answer}, ensure_ascii=False) + "\n" for answer in answers)
    if args.out:
        write_text_atomically(args.out, text)
    else:
        print(text, end="")


def _check_outputs(args: argparse.Namespace) -> None:
    """Before the long work."""
    files = [path.resolve() for path in (args.data, args.out, args.references) if path]
    if len(set(files)) < len(files):
        raise CCLError("--data, --out and --references must be different files.")
    for path in filter(None, (args.out, args.references)):
        if path.is_dir() or not path.parent.is_dir():
            raise CCLError(f"Cannot write {path}; name a file in a folder that exists.")


def _as_lines(texts: list[str]) -> str:
    return "".join(" ".join(filter(None, text.splitlines())) + "\n" for text in texts)
