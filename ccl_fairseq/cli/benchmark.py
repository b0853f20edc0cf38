"""`ccl benchmark`, which scores a language model on the benchmarks of the paper's Table 1."""

import argparse
import json
from pathlib import Path

from ..core.settings import flag, from_mapping
from ..errors import note
from ..llm.benchmarks.catalogue import BenchmarkOptions
from .parser import Parser, add_options


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Score a language model with lm-evaluation-harness. After an interruption, run it again to go on."
    )
    add = parser.add_argument
    add("model", metavar="MODEL", help="a Hugging Face model, its folder, or a LoRA checkpoint")
    add("--out", type=Path, metavar="FOLDER", help="where results are kept (default: benchmarks/ and MODEL's name)")
    add_options(parser, BenchmarkOptions)
    add("--judged", type=Path, metavar="FILE", help="run nothing, and add AE from alpaca_eval's annotations.json")
    add("--json", action="store_true", help="print the results file in place of the table")


def run(args: argparse.Namespace) -> None:
    from ..llm.benchmarks.job import add_judgement, run_benchmarks

    out = args.out or Path("benchmarks", Path(args.model).resolve().name)
    if args.judged:
        for name, default in vars(BenchmarkOptions()).items():
            if getattr(args, name) != default:
                note(f"{flag(name)} has no effect beside --judged, which runs nothing.")
        results = add_judgement(args.model, args.judged, out)
    else:
        results = run_benchmarks(args.model, out, from_mapping(BenchmarkOptions, vars(args)))
    print(json.dumps(results.as_record(), indent=2) if args.json else results.as_table())
