"""`ccl generate`, which answers prompts or translates with a language model or a pretrained translator."""

import argparse
import json
import unicodedata
from pathlib import Path

from ..core.settings import from_mapping
from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError
from ..huggingface import require_extra
from ..llm.options import DecodingOptions
from .parser import Parser, add_options
from .translate import check_output, write_lines


def add_flags(parser: Parser) -> None:
    parser.description = "Give a line for each input, in order, which ccl score reads. The prompts are ccl finetune's."
    parser.underscores = True
    add = parser.add_argument
    add("--model", required=True, help="a model's name on the Hugging Face hub, its folder, or a checkpoint")
    inputs = parser.add_mutually_exclusive_group(required=True)
    kinds = "records (.json, .jsonl), or an input a line; - is standard input. For Whisper, a table of clips or audio"
    inputs.add_argument("--data", type=Path, help=kinds)
    inputs.add_argument("--prompt", action="append", metavar="TEXT", help="an input; repeat it for several")
    add("-l", "--language-pair", metavar="SRC-TGT", help="translate, such as en-zh")
    add("--out", type=Path, metavar="FILE", help="write the answers here (default: standard output)")
    add("--references", type=Path, metavar="FILE", help="also write the records' own responses, for ccl score --ref")
    add("--json", action="store_true", help='write {"output": ...} lines, which keep the line breaks in an answer')
    add_options(parser, DecodingOptions)
    add_options(parser, TableLayout, without=["transcript_column"])


def run(args: argparse.Namespace) -> None:
    options = from_mapping(DecodingOptions, vars(args))
    require_extra("ccl generate", "llm")
    from ..llm.records.record_files import Speech
    from ..workflows.generate import generate, read_inputs
    from ..workflows.model.finding import as_pretrained

    files = [path.resolve() for path in (args.data, args.out, args.references) if path]
    if len(set(files)) < len(files):
        raise CCLError("--data, --out and --references must be different files.")
    model = as_pretrained(args.model)
    source = args.data or [unicodedata.normalize("NFC", prompt) for prompt in args.prompt]
    inputs = read_inputs(model.name, source, args.language_pair, from_mapping(TableLayout, vars(args)))
    recordings = [each.source.audio for each in inputs if isinstance(each, Speech)]
    for out in (args.out, args.references):
        check_output(out, [Path(args.model), *model.folders(), *filter(None, [args.data]), *recordings])
    lacking = [each.record for each in inputs if each.response is None]
    if args.references and lacking:
        raise CCLError(f"--references writes each record's own response, and input {lacking[0]} has none.")

    answers = generate(model.name, inputs, args.data or "--prompt", args.language_pair, options)
    if args.references:
        write_lines(args.references, (_join_into_one_line(each.response or "") for each in inputs))
    as_json = (json.dumps({"output": answer}, ensure_ascii=False) for answer in answers)
    write_lines(args.out, as_json if args.json else map(_join_into_one_line, answers))


def _join_into_one_line(text: str) -> str:
    return " ".join(filter(None, text.splitlines()))
