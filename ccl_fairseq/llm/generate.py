"""`ccl generate`: a model's answers to prompts, and its translations."""

import logging
from pathlib import Path
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from tqdm.auto import tqdm

from ..errors import CCLError
from ..evaluation.scores.hypotheses import listed
from ..files import read_lines
from .models import check_token_ids, context_length, load_for_inference
from .options import DecodingOptions
from .provenance import warn_of_other_tasks
from .records.encoding import Encoder
from .records.prompts import choose_template
from .records.reading import Conversation, Direction, Example, Translation, blaming, read_examples

logger = logging.getLogger(__name__)


def read_inputs(path: Path, direction: Direction | None) -> list[Example]:
    """Records from a .json or .jsonl file; from any other, a prompt or a sentence a line."""
    if Path(path.name.lower().removesuffix(".gz")).suffix in (".json", ".jsonl"):
        return read_examples(path, direction, for_training=False)
    lines = list(read_lines(path))
    if not lines:
        raise CCLError(f"{path} is empty.")
    if lines[0].lstrip().startswith(('{"', '[{"')):
        raise CCLError(f"{path} seems to hold JSON, and would be read as plain text; name it .json or .jsonl.")
    return from_texts(lines, direction)


def from_texts(texts: list[str], direction: Direction | None) -> list[Example]:
    return [
        Translation(number, *direction, text)
        if direction
        else Conversation(number, [{"role": "user", "content": text}])
        for number, text in enumerate(texts, 1)
    ]


def generate(name: str, examples: list[Example], source: Path | str, options: DecodingOptions) -> list[str]:
    """An answer for each example, in their order. An empty input keeps its place, with an empty answer."""
    model, tokenizer = load_for_inference(name, options.dtype)
    warn_of_other_tasks(name, examples)
    if options.temperature is None and options.seed != DecodingOptions.seed:
        logger.warning("--seed has no effect without --temperature, which turns sampling on.")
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
    torch.manual_seed(options.seed)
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
    if unfinished:
        logger.warning(
            "%d of %d answers were cut off at --max_new_tokens %d (input %s).",
            *(len(unfinished), len(examples), options.max_new_tokens, listed(sorted(unfinished))),
        )
    return answers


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


def _is_empty(example: Example) -> bool:
    if isinstance(example, Translation):
        return not example.source.strip()
    return not any(message["content"].strip() or "input" in message for message in example.unanswered().messages)
