"""`ccl generate`: reading its inputs, answering the prompts among them, and handing the rest to `Translator`."""

import logging
from collections.abc import Sequence
from pathlib import Path

from ..data.languages import split_pair
from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError
from ..evaluation.scores.text import listed
from ..files.lines import read_lines
from ..llm.answering import Answerer
from ..llm.families.examples import check_layout_is_used, choose_direction, read_pairs
from ..llm.families.published import family_for, load_family, unless_prompted
from ..llm.options import DecodingOptions
from ..llm.records.record_files import Conversation, Example, Speech, Translation
from ..llm.tuning_record import warn_of_other_tasks
from .translate.translator import Translator

logger = logging.getLogger(__name__)

Inputs = Sequence[Example | Speech]


def read_inputs(name: str, source: Path | list[str], pair: str | None, layout: TableLayout) -> Inputs:
    """Return a model's inputs: the records of a JSON file, the clips of a table, or one for each line or text."""
    family = unless_prompted(load_family(name))
    check_layout_is_used(family, layout)
    direction = choose_direction(family, pair, for_training=False)
    reads_speech = family is not None and family.reads_speech
    if isinstance(source, Path) and (reads_speech or _has_json_suffix(source)):
        inputs = read_pairs(family, source, pair, for_training=False, layout=layout)
        family_for(inputs, family)  # refuses instructions that it cannot take
        return inputs
    if reads_speech:
        raise CCLError(f"{name} reads speech; give it a table of clips or an audio file.")
    if family and direction is None and (family.tuned or not family.takes_prompts):
        raise CCLError(f"{name} translates in several directions; choose one with -l, such as -l de-en.")
    texts = enumerate(_read_plain_text_lines(source) if isinstance(source, Path) else source, 1)
    if direction:
        return [Translation(number, *direction, text) for number, text in texts]
    return [Conversation(number, [{"role": "user", "content": text}]) for number, text in texts]


def generate(name: str, inputs: Inputs, origin: Path | str, pair: str | None, options: DecodingOptions) -> list[str]:
    """Return an answer or a translation for each input, in order. An empty input gets an empty one."""
    if options.temperature is None and options.seed != DecodingOptions.seed:
        logger.warning("--seed has no effect without --temperature, which turns sampling on.")
    outputs = [""] * len(inputs)
    if not all(isinstance(each, Conversation) for each in inputs):
        source, target = split_pair(pair) if pair else (None, None)
        sources = ("" if isinstance(each, Conversation) else each.source for each in inputs)
        outputs = Translator(name, source=source, target=target, options=options).translate(sources, progress=True)
    prompts = {index: each for index, each in enumerate(inputs) if isinstance(each, Conversation) and _has_prompt(each)}
    if prompts:
        warn_of_other_tasks(name, prompts.values())
        answers, cut_off = Answerer(name, options).answer(list(prompts.values()), origin), []
        for index, (text, has_ended, _) in zip(prompts, answers, strict=True):
            outputs[index] = text
            cut_off += [] if has_ended else [inputs[index].record]
        if cut_off:
            told = len(cut_off), len(inputs), options.max_new_tokens, listed(cut_off)
            logger.warning("%d of %d answers were cut off at --max_new_tokens %d (input %s).", *told)
    return outputs


def _read_plain_text_lines(path: Path) -> list[str]:
    lines = list(read_lines(path))
    if not lines:
        raise CCLError(f"{path} is empty.")
    if lines[0].lstrip().startswith(('{"', '[{"')):
        raise CCLError(f"{path} seems to hold JSON, and would be read as plain text; name it .json or .jsonl.")
    return lines


def _has_json_suffix(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in (".json", ".jsonl")


def _has_prompt(conversation: Conversation) -> bool:
    """Return whether a conversation has any text to answer."""
    return any(message["content"].strip() or "input" in message for message in conversation.without_response().messages)
