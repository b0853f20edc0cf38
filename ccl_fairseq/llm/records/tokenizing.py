"""Turning examples into a dataset of token ids, cut to a length."""

import hashlib
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from ...errors import CCLError
from ...evaluation.scores.text import listed
from .prompts import Part, Prompter, Span, special_tokens, starts_with_bos
from .record_files import Example, Speech, Translation, naming_record, turns_of

logger = logging.getLogger(__name__)

IGNORED = -100  # the label of a position that is not in the loss
TEXT_MASK = "ccl_text_mask"  # an optional column as long as input_ids: true on the user's text, false on the template

Array = NDArray[Any]


class Tokens(NamedTuple):
    ids: Array
    parts: Array  # the Part that each one belongs to

    def keep(self, which: Any) -> "Tokens":
        return Tokens(self.ids[which], self.parts[which])


class Encoded(NamedTuple):
    """One example's columns for the Trainer, and the numbers of tokens that were cut."""

    columns: dict[str, Array]
    prompt_tokens_cut: int
    response_tokens_cut: int


class Encoder:
    """Tokenises examples as prompts and responses."""

    def __init__(self, tokenizer: Any, causal: bool) -> None:
        if not getattr(tokenizer, "is_fast", False):
            raise CCLError(
                f"The tokeniser of {tokenizer.name_or_path} does not say where its tokens are in the text, so a "
                "prompt cannot be told from its response; tokenise in a script of your own, and use CCLTrainer."
            )
        self.prompter = Prompter(tokenizer)
        self.unknown_token = unknown_token(tokenizer)
        self._tokenizer, self._causal = tokenizer, causal
        self._special, self._starts_with_bos = special_tokens(tokenizer), starts_with_bos(tokenizer)

    def prompt(self, example: Example) -> list[int]:
        """Return the ids that the model generates the example's response from."""
        return self._tokenize_example(example.without_response()).ids.tolist()

    def for_training(self, example: Example, max_length: int) -> Encoded:
        """Encode an example. A long one loses its response's end, and its prompt's if that is over half the length."""
        if self._causal:
            whole = self._tokenize_example(example)
            start = int(np.argmax(whole.parts >= Part.RESPONSE))
            prompt, response = whole.keep(slice(start)), whole.keep(slice(start, None))
            short_prompt = _cut_text(prompt, max(max_length // 2, max_length - len(response.ids)))
            short_response = response.keep(slice(max(0, max_length - len(short_prompt.ids))))
            inputs = targets = Tokens(*map(np.concatenate, zip(short_prompt, short_response, strict=True)))
        else:
            prompt = self._tokenize_example(example.without_response())
            response = self._tokenize([Span(example.response or "", Part.RESPONSE)], wrap=True)
            response.parts[:] = Part.RESPONSE
            inputs = short_prompt = _cut_text(prompt, max_length)
            targets = short_response = response.keep(slice(max_length))
        if len(inputs.ids) > max_length or not len(short_response.ids):
            raise CCLError(f"its template alone fills --max_length {max_length}; raise that")
        columns = {
            "input_ids": inputs.ids,
            "labels": np.where(targets.parts >= Part.RESPONSE, targets.ids, IGNORED),
            TEXT_MASK: inputs.parts == Part.PROMPT,
        }
        cut = len(prompt.ids) + len(response.ids) - len(short_prompt.ids) - len(short_response.ids)
        # A chat's later prompts are among what follows its first response.
        cut_from_response = int((response.parts[len(short_response.ids) :] >= Part.RESPONSE).sum())
        return Encoded(columns, cut - cut_from_response, cut_from_response)

    def _tokenize_example(self, example: Example) -> Tokens:
        # A chat template writes its own BOS.
        wrap = not self._causal or (isinstance(example, Translation) and self._starts_with_bos)
        return self._tokenize(self.prompter.spans(example), wrap)

    def _tokenize(self, spans: list[Span], wrap: bool) -> Tokens:
        """Tokenise the spans as one text, as Alpaca and ALMA do. A token belongs to the span that it ends in."""
        text = "".join(span.text for span in spans)
        parts = np.repeat([span.part for span in spans], [len(span.text) for span in spans]).tolist()
        encoding = self._tokenizer(text, add_special_tokens=wrap, return_offsets_mapping=True, verbose=False)
        tokens: list[tuple[int, int]] = []
        for token, (start, end) in zip(encoding.input_ids, encoding.offset_mapping, strict=True):
            part = parts[end - 1] if end else Part.TEMPLATE
            if self._special.get(token) == text[start:end].strip() and part in (Part.PROMPT, Part.RESPONSE):
                # The user typed a special token's name, which is text like any other.
                spelled = self._tokenizer(text[start:end], add_special_tokens=False, split_special_tokens=True)
                # T5's tokeniser has no other way to spell it.
                stand_in = token if self.unknown_token is None else self.unknown_token
                tokens += [(stand_in if each == token else each, part) for each in spelled.input_ids]
            else:
                tokens.append((token, part))
        return Tokens(*np.array(tokens, np.int32).reshape(-1, 2).T.copy())


def unknown_token(tokenizer: Any) -> int | None:
    """Return the unknown token's id, or None if that is only another name for EOS, as in GPT-2."""
    return None if tokenizer.unk_token == tokenizer.eos_token else tokenizer.unk_token_id


def _cut_text(prompt: Tokens, length: int) -> Tokens:
    """Drop the last tokens of the user's text, so that the template still asks for a response."""
    excess = len(prompt.ids) - length
    kept = np.ones(len(prompt.ids), bool)
    kept[np.flatnonzero(prompt.parts == Part.PROMPT)[::-1][: max(0, excess)]] = False
    return prompt.keep(kept)


class EncodedDataset(Dataset[dict[str, Any]]):
    """Examples encoded for the Trainer. It logs their number, and those that are empty, cut or not spellable."""

    def __init__(
        self, path: Path, examples: Sequence[Example | Speech], encoder: Any, max_length: int, name: str
    ) -> None:
        self.records = [example.record for example in examples]
        self._encoded: list[Encoded] = []
        for example in examples:
            with naming_record(path, example.record):
                self._encoded.append(encoder.for_training(example, max_length))
        name = f"{name}, from {path}"
        self._log_counts(name, max_length, encoder.unknown_token)
        if empty := {example.record for example in examples if not all(map(str.strip, turns_of(example)))}:
            logger.warning("%s: an empty text is kept as it is in record %s.", name, listed(sorted(empty)))

    def __len__(self) -> int:
        return len(self._encoded)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._encoded[index].columns

    def digest(self) -> str:
        """Return a hash of all the tokens, by which a run recognises its data."""
        digest = hashlib.sha256()
        for encoded in self._encoded:
            for column in encoded.columns.values():
                digest.update(column.tobytes())
        return digest.hexdigest()

    def _log_counts(self, name: str, max_length: int, unknown: int | None) -> None:
        """Log the numbers of examples and tokens, and warn of what was cut and of what the tokeniser cannot spell."""
        columns, prompt_cuts, response_cuts = zip(*self._encoded, strict=True)
        records, targets = np.array(self.records), sum(int((each["labels"] != IGNORED).sum()) for each in columns)
        logger.info(f"{name}: {len(self)} examples of {len({*records})} records, with {targets} response tokens.")
        if cut := records[np.add(prompt_cuts, response_cuts) > 0].tolist():
            logger.warning(
                f"{name}: {len(cut)} of {len(self)} examples were truncated to --max_length {max_length} (record "
                f"{listed(sorted({*cut}))}), and lost {sum(prompt_cuts)} prompt tokens and {sum(response_cuts)} "
                "response tokens."
            )
        if unknown is None:
            return
        has_unknown = [unknown in each["labels"] or unknown in each.get("input_ids", ()) for each in columns]
        if lacking := sorted({*records[has_unknown].tolist()}):
            logger.warning(
                f"{name}: {len(lacking)} records have characters that the tokeniser lacks, which become its unknown "
                f"token (record {listed(lacking)})."
            )


def padding_token(tokenizer: Any) -> int:
    """Return the id to pad with: the tokeniser's own, or else EOS."""
    return tokenizer.eos_token_id if tokenizer.pad_token_id is None else tokenizer.pad_token_id
