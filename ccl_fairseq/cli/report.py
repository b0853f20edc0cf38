"""`ccl report`, which draws runs and tables of difficulty on one web page."""

import argparse
import sys
from dataclasses import fields
from pathlib import Path

from ..core.settings import flag, from_mapping
from ..errors import CCLError, note
from ..evaluation.options import ReportOptions, ScoreOptions
from .parser import Parser, add_options


def add_flags(parser: Parser) -> None:
    parser.description = "Show how runs train and what their curriculum does. They may still be running."
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN", help="a model's or a save folder, or what fairseq-train printed")
    add("--out", required=True, type=Path, metavar="FILE.html", help="the web page to write, which needs no network")
    add("--pdf", type=Path, metavar="FOLDER", help="also write each figure there, for a paper")
    add_options(parser, ReportOptions)
    add_options(parser, ScoreOptions, required=False)


def run(args: argparse.Namespace) -> None:
    if args.out.suffix.lower() not in (".html", ".htm") or args.out.is_dir():
        raise CCLError(f"--out names the page, such as report.html, not {args.out}; for PDF figures add --pdf FOLDER.")
    if args.pdf is not None and (args.pdf.is_file() or args.pdf.suffix.lower() == ".pdf"):
        raise CCLError(f"--pdf takes a folder, since each figure is a file of its own, not {args.pdf}.")
    if args.sentences < 1:
        raise CCLError(f"--sentences must be at least 1, not {args.sentences}.")
    given = [bool(args.hyp or args.stages), bool(args.ref), bool(args.language_pair)]
    if any(given) and not all(given):
        raise CCLError("Scores by difficulty need all of --hyp or --stages, --ref and -l.")
    for name in (option.name for option in fields(ScoreOptions)):
        if not args.ref and getattr(args, name) != getattr(ScoreOptions, name, None):
            raise CCLError(f"{flag(name)} is for scoring translations; give those as --hyp or --stages, or drop it.")
    from ..evaluation.report.build import build_report
    from ..evaluation.report.page import check_replaceable, write_page, write_pdfs
    from ..workflows.model.folder import ModelFolder
    from ..workflows.train.summary import model_section

    check_replaceable(args.out)
    models = {path: folder for path in (*args.runs, args.vanilla) if path and (folder := ModelFolder(path)).exists()}
    opening = [model_section(folder) for folder in models.values() if "scores" in folder.read_record()]
    *args.runs, args.vanilla = (models[path].run if path in models else path for path in (*args.runs, args.vanilla))
    scoring = from_mapping(ScoreOptions, vars(args)) if args.ref else None
    sections = build_report(from_mapping(ReportOptions, vars(args)), scoring, opening)
    if args.sentences != ReportOptions.sentences and not any(section.lists for section in sections):
        note("--sentences is not used, since there is no table from ccl difficulty to list them from.")
    write_page(sections, args.out)
    for section in sections:
        for warning in section.warnings:
            print(f"ccl: warning: {section.title}: {warning}", file=sys.stderr)
    print(f"Wrote {args.out}.")
    if args.pdf is not None:
        write_pdfs(sections, args.pdf)
        print(f"Wrote {sum(len(section.plots) for section in sections)} figures into {args.pdf}.")
