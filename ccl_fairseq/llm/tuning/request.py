"""What a `ccl finetune` command asks for: the Trainer's arguments, the examples, and the form to give them in."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...errors import CCLError
from ..models import holds_model, load_config, load_tokenizer
from ..options import FinetuneOptions
from ..provenance import was_tuned_on_prompts
from ..records.reading import parse_direction, read_examples
from ..trainer.checkpoints import last_checkpoint
from ..translators.family import Family
from ..translators.reading import add_languages_to, check_layout_is_used, read_pairs
from ..translators.recognition import family_for, find_family, unless_prompted
from .arguments import earlier_runs, parse_training_flags
from .forms import Form, OwnForm, Prompts, translator_defaults


class Request(NamedTuple):
    args: Any
    form: Form
    examples: Sequence[Any]
    valid: Sequence[Any] | None


def read_request(options: FinetuneOptions, flags: Sequence[str]) -> Request:
    config, tokenizer = load_config(options.model), load_tokenizer(options.model)
    family = unless_prompted(find_family(options.model, config, tokenizer))
    if any(map(_began_on_prompts, earlier_runs(flags))) and not (family and family.reads_speech):
        family = None
    check_layout_is_used(family, options.layout)
    examples, valid = _read(options, family)
    family = family_for([*examples, *(valid or ())], family)
    if family and options.template != "auto":
        if not family.takes_prompts:
            raise CCLError(
                f"{options.model} is told its languages in its own way, and not by a prompt; drop --template."
            )
        family = None
    if family is None:
        if options.add_language or options.dropout is not None:
            raise CCLError("--add_language and --dropout are for a translator, and this run is on prompts; drop them.")
        args = parse_training_flags(flags, options.single_view)
        return Request(args, Prompts(config, tokenizer, options.template), examples, valid)
    # The first release tuned T5 soundly, so there the flags keep its defaults.
    args = parse_training_flags(flags, options.single_view, {} if family.takes_prompts else translator_defaults(family))
    return Request(args, OwnForm(family), examples, valid)


def _read(options: FinetuneOptions, family: Family | None) -> tuple[Sequence[Any], Sequence[Any] | None]:
    def read(path: Path) -> Sequence[Any]:
        if family is None:
            return read_examples(path, parse_direction(options.language_pair), for_training=True)
        return read_pairs(family, path, options.language_pair, for_training=True, layout=options.layout)

    if family is not None:
        add_languages_to(family, options.add_language or ())
    return read(options.data), None if options.valid is None else read(options.valid)


def _began_on_prompts(run: Path) -> bool:
    """Such a run goes on with them."""
    return was_tuned_on_prompts(run) and (holds_model(run) or last_checkpoint(run) is not None)
