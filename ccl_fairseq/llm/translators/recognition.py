"""Which family a model is of, and whether its own form of input is the one to give it."""

from collections.abc import Sequence
from typing import Any

from ...errors import CCLError
from ..models import load_config, load_tokenizer
from ..provenance import translator_directions, was_tuned_on_prompts
from ..records.reading import Conversation
from .families import FAMILIES
from .family import Family


def find_family(name: str, config: Any, tokenizer: Any) -> Family | None:
    for kind in FAMILIES:
        if config.model_type in kind.model_types and type(tokenizer).__name__.startswith(kind.tokenizer_class):
            return kind(name, config, tokenizer, translator_directions(name))
    return None


def load_family(name: str) -> Family | None:
    config = load_config(name)
    if not any(config.model_type in kind.model_types for kind in FAMILIES):
        return None
    return find_family(name, config, load_tokenizer(name))


def unless_prompted(family: Family | None) -> Family | None:
    """A model that was tuned on ALMA's or Alpaca's prompt keeps it. Such tuning leaves a chat template behind."""
    if family is None or family.reads_speech:
        return family
    return None if family.tokenizer.chat_template or was_tuned_on_prompts(family.name) else family


def family_for(examples: Sequence[Any], family: Family | None) -> Family | None:
    """None if these are to be given as prompts, as instructions and chats are."""
    prompts = sum(isinstance(example, Conversation) for example in examples)
    if family is None or not prompts:
        return family
    # A prompt has no place for a language's token, so a translation among them would get the wrong one.
    if family.takes_prompts or (prompts == len(examples) and family.tokenizer.is_fast):
        return None
    raise CCLError(f'{family.name} is a translator, and takes no instruction or chat; give "translation" records only.')
