"""`ccl finetune`, which tunes a language model or a pretrained translator with CCL."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..core.settings import flag, from_mapping
from ..data.speech.clip_lists import TableLayout
from ..huggingface import require_extra
from ..llm.options import DEFAULT_MAX_LENGTH, DTYPES, FinetuneOptions


def add_parser(commands: Any) -> None:
    parser = commands.add_parser(
        "finetune",
        help="tune a language model or a pretrained translator with CCL",
        description="Tune a transformers model on instructions, chats, translations or speech. Run it again to resume.",
        epilog="Any flag of transformers' TrainingArguments may follow (--num_train_epochs, --learning_rate, --bf16, "
        "...), and any --ccl_* flag (--ccl_schedule, --ccl_t_max, --ccl_alpha, --ccl_view, ...).",
        allow_abbrev=False,
    )
    add = either_spelling(parser)
    add("model", required=True, help="a model's name on the Hugging Face hub, or its folder")
    add(
        "data",
        required=True,
        type=Path,
        help="Alpaca records, chat messages or ALMA's pairs: a JSON array or lines. For Whisper, a table of clips",
    )
    add("output_dir", required=True, help="for the checkpoints, the history and the tuned model")
    add("valid", type=Path, help="validation records (default: a tenth of --data is held out)")
    add("language_pair", "-l", metavar="SRC-TGT", help="train translation pairs in this direction (default: both)")
    add("template", choices=("auto", "alpaca", "chat"), default="auto", help="auto is the model's own, else Alpaca's")
    add("max_length", type=int, metavar="N", help=f"truncate an example to N tokens (default: {DEFAULT_MAX_LENGTH})")
    add(
        "dtype",
        choices=("float32", "bfloat16"),
        default="float32",
        help="precision of the weights (default: %(default)s)",
    )
    add("save_dtype", choices=DTYPES, help="precision of the saved model, but not of checkpoints (default: --dtype)")
    add("single_view", action="store_true", help="plain tuning, for a baseline: no second view and no curriculum")
    add("lora_rank", type=int, metavar="R", help="tune LoRA adapters on all linear layers, and merge them at the end")
    add("lora_alpha", type=float, metavar="A", help="the adapters' scale (default: twice the rank)")
    add("lora_dropout", type=float, metavar="P", help="the adapters' dropout (default: 0.05)")
    add(
        "add_language",
        action="append",
        metavar="CODE[=LIKE]",
        help="teach a translator a language that it lacks, starting from the related language LIKE; may be repeated",
    )
    add("dropout", type=float, metavar="P", help="a translator's dropout (default: the model's own)")
    add_table_flags(add)
    parser.set_defaults(run=_run_finetune, trainer_flags=[])


def add_table_flags(add: Callable[..., Any]) -> None:
    """Add the flags that describe a table of clips, as `ccl prepare speech` has them."""
    for name, content in (("audio_column", "file names"), ("text_column", "translations")):
        description = f"a speech table's column of {content} (default: %(default)s)"
        add(name, default=getattr(TableLayout, name), metavar="NAME", help=description)
    add("audio_root", type=Path, metavar="FOLDER", help="where its file names start from (default: the table's folder)")
    add("literal_quotes", action="store_true", help="its quotation marks are text, as in CoVoST's tables")


def either_spelling(parser: argparse.ArgumentParser) -> Callable[..., Any]:
    """Return a function that adds a flag both as --max_length, for transformers' users, and as --max-length."""

    def add(name: str, *short: str, **options: Any) -> Any:
        return parser.add_argument(*short, *dict.fromkeys([f"--{name}", flag(name)]), **options)

    return add


def _run_finetune(args: argparse.Namespace) -> None:
    options = from_mapping(FinetuneOptions, {**vars(args), "layout": from_mapping(TableLayout, vars(args))})
    require_extra("ccl finetune", "llm")
    from ..llm.tuning.finetune import finetune

    finetune(options, [*args.trainer_flags, "--output_dir", args.output_dir])
