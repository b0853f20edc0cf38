"""From a pair to the model's inputs and labels."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ...errors import CCLError
from ..records.encoding import Array, Encoded, unknown_token
from ..records.prompts import special_tokens
from ..records.reading import Speech, Translation
from ..trainer.batches import IGNORED, TEXT_MASK
from .family import SOURCE, TARGET, Family

Pair = Translation | Speech


class PairEncoder:
    """A long text loses its end, and never its frame."""

    def __init__(self, family: Family) -> None:
        self._family = family
        self.unknown_token = unknown_token(family.tokenizer)
        self._marks = {*special_tokens(family.tokenizer), *family.language_ids.values()}

    def source(self, pair: Translation, max_length: int | None = None) -> tuple[dict[str, Array], int]:
        """Its columns, and the number of tokens that were cut."""
        frame = self._family.frame(pair.source_language, pair.target_language)
        ids = self._ids(frame.prefix + pair.source, SOURCE)
        words = len(self._ids(frame.prefix.rstrip(), SOURCE)) if frame.prefix else 0
        before, after = [*frame.before_source, *ids[:words]], frame.after_source
        text = _cut(ids[words:], len(before) + len(after), max_length)
        is_text = np.repeat([False, True, False], [len(before), len(text), len(after)])
        columns = {"input_ids": np.array([*before, *text, *after], np.int32), TEXT_MASK: is_text}
        return columns, len(ids) - words - len(text)

    def for_training(self, pair: Pair, max_length: int) -> Encoded:
        """A clip's features are not among the columns, since each takes a megabyte."""
        frame = self._family.frame(pair.source_language, pair.target_language)
        ids = self._ids(pair.response or "", TARGET)
        text = _cut(ids, len(frame.before_target) + len(frame.after_target), max_length)
        shifted = np.array([frame.decoder_start, *frame.before_target, *text, *frame.after_target], np.int32)
        columns, cut = self.source(pair, max_length) if isinstance(pair, Translation) else ({}, 0)
        return Encoded({**columns, "labels": shifted[1:], "decoder_input_ids": shifted[:-1]}, cut, len(ids) - len(text))

    def _ids(self, text: str, side: int) -> list[int]:
        """A special token's name is text like any other. Some tokenisers have no way to spell it."""
        ids, unknown = self._family.tokenize(text, side), self.unknown_token
        return ids if unknown is None else [unknown if token in self._marks else token for token in ids]


def pad_pairs(examples: Sequence[dict[str, Any]], padding: int) -> dict[str, Tensor]:
    batch = {}
    for key in (key for key in examples[0] if key != TEXT_MASK):
        rows = [torch.from_numpy(example[key]) for example in examples]
        values = pad_sequence(rows, batch_first=True, padding_value=IGNORED if key == "labels" else padding)
        batch[key] = values if values.is_floating_point() else values.long()
        if key == "input_ids":
            batch["attention_mask"] = pad_sequence([torch.ones(len(row)) for row in rows], batch_first=True).long()
    return batch


def _cut(text: list[int], frame_length: int, max_length: int | None) -> list[int]:
    if max_length is None:
        return text
    if max_length <= frame_length:
        raise CCLError(f"the model's own marks alone fill --max_length {max_length}; raise that")
    return text[: max_length - frame_length]
