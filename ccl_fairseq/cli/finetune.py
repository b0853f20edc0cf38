"""`ccl finetune`, which tunes a language model or a pretrained translator with CCL."""

import argparse

from ..core.settings import from_mapping
from ..data.speech.clip_lists import TableLayout
from ..huggingface import require_extra
from ..llm.options import FinetuneOptions
from .parser import Parser, add_options


def add_flags(parser: Parser) -> None:
    parser.description = (
        "Tune a transformers model on instructions, chats, translations or speech. Run it again to resume."
    )
    parser.epilog = (
        "Any flag of transformers' TrainingArguments may follow (--num_train_epochs, --learning_rate, --bf16, "
        "...), and any --ccl_* flag (--ccl_schedule, --ccl_t_max, --ccl_alpha, --ccl_view, ...)."
    )
    parser.allow_abbrev = False
    parser.underscores = True
    parser.add_argument("--output-dir", required=True, help="for the checkpoints, the history and the tuned model")
    add_options(parser, FinetuneOptions)
    add_options(parser, TableLayout, without=["transcript_column"])
    parser.set_defaults(trainer_flags=[])


def run(args: argparse.Namespace) -> None:
    options = from_mapping(FinetuneOptions, {**vars(args), "layout": from_mapping(TableLayout, vars(args))})
    require_extra("ccl finetune", "llm")
    from ..llm.tuning.finetune import finetune

    finetune(options, [*args.trainer_flags, "--output_dir", args.output_dir])
