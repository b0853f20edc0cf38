"""`ccl generate`: a model's answers to prompts, and its translations."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..data.speech.clip_lists import TableLayout
from ..errors import CCLError
from ..evaluation.scores.text import listed
from ..files.lines import read_lines
from .families.examples import as_sentence, check_layout_is_used, choose_direction, read_pairs
from .families.family import Family
from .families.published import family_for, find_family, load_family, unless_prompted
from .families.search import Output, Search
from .models import check_token_ids, context_length, load_for_inference
from .options import DecodingOptions
from .provenance import warn_of_other_tasks
from .records.encoding import Encoder
from .records.prompts import choose_template
from .records.reading import (
    Conversation,
    Direction,
    Example,
    Speech,
    Translation,
    blaming,
    parse_direction,
    read_examples,
)

logger = logging.getLogger(__name__)


def read_inputs(path: Path, direction: Direction | None) -> list[Example]:
    """Records from a .json or .jsonl file; from any other, a prompt or a sentence a line."""
    if _holds_records(path):
        return read_examples(path, direction, for_training=False)
    lines = list(read_lines(path))
    if not lines:
        raise CCLError(f"{path} is empty.")
    if lines[0].lstrip().startswith(('{"', '[{"')):
        raise CCLError(f"{path} seems to hold JSON, and would be read as plain text; name it .json or .jsonl.")
    return from_texts(lines, direction)


def inputs_for(
    name: str, source: Path | list[str], pair: str | None, layout: TableLayout
) -> Sequence[Example | Speech]:
    """From a file or from texts, with the languages as this model names them."""
    family = unless_prompted(load_family(name))
    check_layout_is_used(family, layout)
    if family is None:
        direction = parse_direction(pair)
    elif isinstance(source, Path) and (family.reads_speech or _holds_records(source)):
        return read_pairs(family, source, pair, for_training=False, layout=layout)
    else:
        direction = choose_direction(family, pair, for_training=False)
        if direction is None and (family.tuned or not family.takes_prompts):
            raise CCLError(f"{name} translates in several directions; choose one with -l, such as -l de-en.")
    return read_inputs(source, direction) if isinstance(source, Path) else from_texts(source, direction)


def from_texts(texts: list[str], direction: Direction | None) -> list[Example]:
    return [
        Translation(number, *direction, text)
        if direction
        else Conversation(number, [{"role": "user", "content": text}])
        for number, text in enumerate(texts, 1)
    ]


def generate(
    name: str, examples: Sequence[Example | Speech], source: Path | str, options: DecodingOptions
) -> list[str]:
    """An answer for each example, in their order. An empty input keeps its place, with an empty answer."""
    return Answerer(name, options)(examples, source)


class Answerer:
    """`generate`, with the model loaded once."""

    def __init__(self, name: str, options: DecodingOptions) -> None:
        self._name, self._options = name, options
        self._model, self._tokenizer = load_for_inference(name, options.dtype)
        self.family = unless_prompted(find_family(name, self._model.config, self._tokenizer))
        if options.temperature is None and options.seed != DecodingOptions.seed:
            logger.warning("--seed has no effect without --temperature, which turns sampling on.")

    def __call__(self, examples: Sequence[Any], source: Path | str) -> list[str]:
        family, options = family_for(examples, self.family), self._options
        reads_speech = family is not None and family.reads_speech
        if any(isinstance(example, Speech) != reads_speech for example in examples):
            wanted = "speech; give it a table of clips or an audio file" if reads_speech else "text, and not speech"
            raise CCLError(f"{self._name} reads {wanted}.")
        examples = _in_own_codes(examples, family) if family else examples
        warn_of_other_tasks(self._name, examples)
        torch.manual_seed(options.seed)
        if family:
            answers, unfinished = Search(self._model, family, options)(examples, source)
        else:
            answers, unfinished = _answer_prompts(self._name, self._model, self._tokenizer, examples, source, options)
        if unfinished:
            logger.warning(
                "%d of %d answers were cut off at --max_new_tokens %d (input %s).",
                *(len(unfinished), len(examples), options.max_new_tokens, listed(unfinished)),
            )
        return answers


def _in_own_codes(pairs: Sequence[Any], family: Family) -> list[Any]:
    """A program may have named the languages in English, as `read_inputs` does."""
    with as_sentence():
        own = {each: family.direction(*each) for each in {pair[1:3] for pair in pairs}}
    return [type(pair)(pair.record, *own[pair[1:3]], *pair[3:]) for pair in pairs]


def _answer_prompts(
    name: str, model: Any, tokenizer: Any, examples: Sequence[Example], source: Path | str, options: DecodingOptions
) -> Output:
    choose_template(tokenizer, "auto")
    causal = not model.config.is_encoder_decoder
    encoder, limit = Encoder(tokenizer, causal), context_length(model.config)
    prompts: dict[int, list[int]] = {}
    for index, example in enumerate(examples):
        if _is_empty(example):
            continue
        with blaming(source, example.record):
            prompts[index] = encoder.prompt(example)
            lengths = (len(prompts[index]), options.max_new_tokens)
            if limit is not None and (sum(lengths) if causal else max(lengths)) > limit:
                raise CCLError(
                    f"its {len(prompts[index])} tokens leave no room for --max_new_tokens {options.max_new_tokens} "
                    f"in the model's {limit} positions; lower that, or shorten it"
                )

    check_token_ids(max((max(prompt, default=0) for prompt in prompts.values()), default=0), model.config, name)
    stops = encoder.prompter.stop_tokens(model.generation_config)
    order = sorted(prompts, key=lambda index: -len(prompts[index]))  # little padding, and the largest batch first
    answers, unfinished = [""] * len(examples), []
    for start in tqdm(range(0, len(order), options.batch_size), "Generating", leave=False, disable=None):
        batch = order[start : start + options.batch_size]
        for index, tokens in zip(
            batch, _continue(model, [prompts[each] for each in batch], stops, options), strict=True
        ):
            end = next((place for place, token in enumerate(tokens) if token in stops), None)
            answers[index] = tokenizer.decode(tokens[:end], skip_special_tokens=True).strip()
            if isinstance(examples[index], Translation) and "\n" in answers[index]:
                answers[index] = answers[index].partition("\n")[0].strip()  # as ALMA does
            elif end is None:
                unfinished.append(examples[index].record)
    return Output(answers, sorted(unfinished))


def _continue(model: Any, prompts: list[list[int]], stops: list[int], options: DecodingOptions) -> list[list[int]]:
    causal, rows = not model.config.is_encoder_decoder, [torch.tensor(prompt) for prompt in prompts]
    side = "left" if causal else "right"
    tokens = pad_sequence(rows, batch_first=True, padding_value=stops[0], padding_side=side)
    mask = pad_sequence([torch.ones_like(row) for row in rows], batch_first=True, padding_side=side)
    sampling = {"temperature": options.temperature, "top_k": 0} if options.temperature else {}
    output = model.generate(
        input_ids=tokens.to(model.device),
        attention_mask=mask.to(model.device),
        max_new_tokens=options.max_new_tokens,
        num_beams=options.beam,
        do_sample=bool(sampling),
        eos_token_id=stops,
        pad_token_id=stops[0],
        **sampling,
    )
    return output[:, tokens.shape[1] if causal else 1 :].tolist()


def _holds_records(path: Path) -> bool:
    return Path(path.name.lower().removesuffix(".gz")).suffix in (".json", ".jsonl")


def _is_empty(example: Example) -> bool:
    if isinstance(example, Translation):
        return not example.source.strip()
    return not any(message["content"].strip() or "input" in message for message in example.unanswered().messages)
