"""`ccl train`, which prepares sentence pairs, trains a translator on them, and scores it."""

import argparse
import shlex
import time
from collections.abc import Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

from ..core.settings import flag
from ..errors import CCLError
from ..workflows.train.choices import CHOICE_METADATA, FAIRSEQ_CHOICES, Choices, Overrides, gather_overrides
from .corpora import CORPUS_HELP, add_layout, add_start, layout_of, read_input
from .parser import Parser, values_given


def add_flags(parser: Parser) -> None:
    parser.description = f"Prepare, train, score and report. Run the same command again to resume. {CORPUS_HELP}"
    parser.allow_abbrev = False
    add_corpus_flags(parser)
    add = parser.add_argument
    add("--out", required=True, type=Path, metavar="FOLDER", help="the model's folder")
    add("--overwrite", action="store_true", help="start anew in a folder that holds another run")
    add_start(parser)
    add_training_choice_flags(parser)
    parser.refuse_repeats("out")


def add_corpus_flags(parser: Parser) -> None:
    """Add the flags that name the files of pairs and their languages."""
    add = parser.add_argument
    add("corpora", nargs="*", default=[], metavar="CORPUS", help="the training pairs")
    add("--train", metavar="CORPUS", help="the same; repeatable")
    add("--valid", metavar="CORPUS", help="validation pairs; repeatable (default: held out of the training pairs)")
    add("--test", metavar="CORPUS", help="test pairs; repeatable (default: held out of the training pairs)")
    add("--dictionary", metavar="CORPUS", help="words or terms with their translations, to learn from too; repeatable")
    add("--keep-all", action="store_true", help="train on duplicates and untranslated copies too")
    several = "or several with commas between"
    add("-s", "--source-lang", required=True, metavar="SOURCE", help=f"the language to translate from, {several}")
    add("-t", "--target-lang", required=True, metavar="TARGET", help=f"the language to translate into, {several}")
    add_layout(parser)
    parser.join_repeats("train", "valid", "test", "dictionary", "source_lang", "target_lang")


def corpora_of(args: argparse.Namespace) -> Any:
    """Return the `CorpusFiles` that the flags of `add_corpus_flags` name."""
    names = {split: values_given(args, split) for split in ("train", "valid", "test", "dictionary")}
    names["train"] = list(dict.fromkeys([*args.corpora, *names["train"]]))
    if not names["train"]:
        raise CCLError("There is nothing to train on; name a file of pairs, as in: ccl train pairs.tsv -s en -t de ...")
    sources, targets = (
        list(dict.fromkeys(lang.strip() for given in values_given(args, side) for lang in given.split(",")))
        for side in ("source_lang", "target_lang")
    )
    layout = layout_of(args)
    from ..workflows.train.corpus_files import CorpusFiles

    given = {split: files for split, files in names.items() if files}
    return CorpusFiles(given, sources, targets, layout, args.keep_all)


def add_training_choice_flags(parser: Parser, without: Collection[str] = ()) -> None:
    group = parser.add_argument_group("choices", "Each is chosen from the corpus and the hardware, unless you give it.")
    group.add_argument("--config", type=Path, metavar="FILE", help="a YAML file of choices, which the flags override")
    for choice in (choice for choice in fields(Choices) if choice.name not in without):
        about = choice.metadata
        metavar = {int: "N", float: "X", str: None if about.get("words") else "TEXT"}[about["kind"]]
        description = f"{about['help']} (default: chosen)"
        group.add_argument(flag(choice.name), choices=about.get("words") or None, metavar=metavar, help=description)
    parser.refuse_repeats("config")


def overrides_of(args: argparse.Namespace) -> Overrides:
    """Return the choices that the user made, by flag or in the --config file."""
    flags = {name: getattr(args, name) for name in CHOICE_METADATA if values_given(args, name)}
    if "add_language" in flags:
        flags["add_language"] = ",".join(values_given(args, "add_language"))
    return gather_overrides(flags, args.config, CHOICE_METADATA if "start" in args else FAIRSEQ_CHOICES)


def run(args: argparse.Namespace) -> None:
    started, overrides = time.time(), overrides_of(args)
    backend, splits = read_input(args, corpora_of(args))
    from ..workflows.model.folder import ModelFolder
    from ..workflows.train.pipeline import TrainingJob

    folder = ModelFolder(args.out)
    monolingual = values_given(args, "monolingual")
    record = TrainingJob(splits, folder, overrides, backend, monolingual, args.overwrite, started).run()
    languages = " -s {} -t {}".format(*record["pairs"][0]) if record["tagged"] or record["pairs"][1:] else ""
    print(f"Done in {(time.time() - started) / 60:.1f} minutes. The report is {folder.report}.")
    print(f"To translate: ccl translate {shlex.quote(str(args.out))} FILE{languages}")
